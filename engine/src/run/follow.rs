//! Keeps a run up to date while its logs grow and further processes join it.

use super::{Ended, Process, Run, Samples, copies, devices, family, holding_logs, log_files};
use crate::log::{LogError, LogIndex, Storage};
use anyhow::anyhow;
use memhook_common::Renumbering;
use memhook_format::header::{FILE_EXTENSION, SAMPLES_EXTENSION};
use memhook_format::note::{Note, ProcessInfo};
use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

/// After a log is closed, its ending may still be marked, and an exec or a fork may open the next.
const SETTLING: Duration = Duration::from_millis(700);

/// Processes keep their positions, so one that is found late may be out of the order of start.
/// Hosts and GPUs may be numbered anew at each `refresh`.
pub struct Follower {
    pub run: Run,
    /// `run` holds all that had been logged by then.
    pub refreshed_at: SystemTime,
    known_files: HashSet<PathBuf>,
    known_logs: HashSet<Option<copies::Identity>>,
    /// When each process that is not yet settled was last seen running.
    last_running: BTreeMap<usize, Instant>,
}

impl Follower {
    pub fn new(run: Run) -> Self {
        let files = || run.logs().filter_map(|log| log.storage.own_file());
        let running = run.processes.iter().enumerate().filter(|(_, it)| it.log.is_being_written);
        Self {
            known_files: files().map(Path::to_owned).collect(),
            known_logs: run.processes.iter().map(|it| copies::identity(&it.log)).collect(),
            last_running: running.map(|(position, _)| (position, Instant::now())).collect(),
            refreshed_at: SystemTime::now(),
            run,
        }
    }

    /// Nothing runs, and nothing more is expected.
    pub fn is_over(&self) -> bool {
        self.last_running.is_empty()
    }

    /// The time of the last `refresh` in the run, by the wall clock, since an idle program logs nothing.
    pub fn present_ns(&self) -> u64 {
        let first = &self.run.processes[0];
        let refreshed =
            self.refreshed_at.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
        first.start_ns + (refreshed.as_nanos() as u64).saturating_sub(first.info.start_unix_ns)
    }

    pub fn is_running(&self) -> bool {
        self.run.processes.iter().any(|process| process.ended() == Ended::Running)
    }

    /// Takes in what has been written since the last call, and reads nothing else.
    pub fn refresh(&mut self) -> anyhow::Result<()> {
        self.refreshed_at = SystemTime::now();
        for (&position, last_running) in &mut self.last_running {
            let log = Arc::make_mut(&mut self.run.processes[position].log);
            match log.refresh() {
                _ if log.has_no_file => {}
                Err(LogError::Io(error))
                    if error.kind() == ErrorKind::NotFound && !log.is_being_written => {}
                result => result.map_err(|error| anyhow!("{}: {error}", log.storage.name()))?,
            }
            if log.is_being_written {
                *last_running = Instant::now();
            }
        }
        let processes = &self.run.processes;
        self.last_running.retain(|&position, last_running| {
            processes[position].log.is_being_written || last_running.elapsed() < SETTLING
        });
        self.admit_newcomers();
        let processes = &mut self.run.processes;
        processes.iter_mut().for_each(|process| process.gpus.clear());
        (self.run.hosts, self.run.devices) = devices::merge(processes);
        Ok(())
    }

    /// As `refresh`, with the samples too.
    pub(crate) fn refresh_with_samples(&mut self) -> anyhow::Result<()> {
        // They come first, so that each process that they name is known.
        let mut logs: Vec<_> = self.run.samples.drain(..).map(|it| (it.log, true)).collect();
        logs.iter_mut().filter(|it| it.0.is_being_written).try_for_each(|it| it.0.refresh())?;
        for file in self.run.folder().and_then(|it| log_files(it).ok()).unwrap_or_default() {
            if file.extension().is_some_and(|it| it == SAMPLES_EXTENSION)
                && !self.known_files.contains(&file)
                && let Ok(log) = LogIndex::open_if_whole(Storage::File(file))
            {
                logs.push((log, false));
            }
        }
        self.refresh()?;
        for (log, is_known) in logs {
            let Some(Note::Sampler(info)) = log.notes.first().cloned() else { continue };
            let (file, has_ended) =
                (log.storage.own_file().map(Path::to_owned), !log.is_being_written);
            let placed = Samples::place(info, log, &self.run.processes, is_known);
            self.known_files.extend(file.filter(|_| has_ended || placed.is_some()));
            self.run.samples.extend(placed);
        }
        Ok(())
    }

    /// Takes out the processes that have no new position.
    pub(crate) fn renumber_processes(&mut self, new: &Renumbering) {
        new.retain(&mut self.run.processes);
        new.rekey(&mut self.last_running);
        self.known_logs = self.run.processes.iter().map(|it| copies::identity(&it.log)).collect();
        for process in &mut self.run.processes {
            process.successor = None;
        }
        family::link(&mut self.run.processes);
    }

    pub(crate) fn pass_over(&mut self, path: &Path) {
        self.known_files.insert(path.into());
    }

    /// Its name may be another log's from now on.
    pub(crate) fn forget_file(&mut self, path: &Path) {
        self.known_files.remove(path);
    }

    fn admit_newcomers(&mut self) {
        let Some(search) = &mut self.run.search else { return };
        if !search.is_closed {
            search.extend(&self.run.processes, holding_logs(&search.root));
        }
        let folders = search.chosen.clone();
        let files = folders.iter().flat_map(|folder| log_files(folder).unwrap_or_default());
        let (files, mut newcomers) = (BTreeSet::from_iter(files), Vec::new());
        // The name of a log that was given up may come again.
        self.known_files.retain(|known| files.contains(known));
        for file in
            files.into_iter().filter(|file| file.extension().is_some_and(|it| it == FILE_EXTENSION))
        {
            if self.known_files.contains(&file) {
                continue;
            }
            // A log that does not say yet whose it is gets another look next time.
            let storage = Storage::File(file.clone());
            let Ok(log) = LogIndex::open_if_whole(storage) else { continue };
            // The follower of a bounded run has yet to delete it.
            if self.run.checkpoint.as_ref().is_some_and(|it| it.manifest.has_spent(&log)) {
                continue;
            }
            let Some(first_note) = log.notes.first() else { continue };
            self.known_files.insert(file);
            if let Note::Process(info) = first_note
                && (log.is_being_written || self.is_of_this_run(info))
                && self.known_logs.insert(copies::identity(&log))
            {
                newcomers.push(Process::new((**info).clone(), log));
            }
        }
        if newcomers.is_empty() {
            return;
        }
        for process in &mut newcomers {
            process.start_ns = family::start_ns_beside(&self.run.processes, &process.info);
        }
        newcomers.sort_by_key(|process| (process.start_ns, process.info.pid));
        for process in newcomers {
            // It may have been caught half made when the run was opened.
            let file = process.log.storage.name();
            self.run.warnings.retain(|warning| !warning.starts_with(&file));
            self.last_running.insert(self.run.processes.len(), Instant::now());
            self.run.processes.push(process);
        }
        family::link(&mut self.run.processes);
    }

    fn is_of_this_run(&self, info: &ProcessInfo) -> bool {
        let processes = &self.run.processes;
        info.start_unix_ns >= processes[0].info.start_unix_ns
            || processes.iter().any(|process| process.info.tree == info.tree)
    }
}
