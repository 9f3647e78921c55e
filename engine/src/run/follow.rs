//! Keeps a run up to date while its logs grow and further processes join it.

use super::MAX_TIME_NS;
use super::{Ended, Process, Run, copies, devices, family, holding_logs, log_files};
use crate::log::{LogIndex, Storage};
use memhook_format::header::FILE_EXTENSION;
use memhook_format::note::{Note, ProcessInfo};
use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

/// After a log is closed, its ending may still be marked, and an exec or a fork may open the next.
const SETTLING: Duration = Duration::from_millis(700);

/// Processes keep their positions, so one that is found late may be out of the order of start.
/// Hosts and GPUs may be numbered anew at each `refresh`. Samples are not followed.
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
        let files = || run.processes.iter().filter_map(|process| process.log.storage.own_file());
        let running = run.processes.iter().enumerate().filter(|(_, it)| it.log.is_being_written);
        Self {
            known_files: files().map(Path::to_owned).collect(),
            known_logs: run.logs().map(copies::identity).collect(),
            last_running: running.map(|(position, _)| (position, Instant::now())).collect(),
            refreshed_at: SystemTime::now(),
            run,
        }
    }

    /// Nothing runs, and nothing more is expected.
    pub fn is_over(&self) -> bool {
        self.last_running.is_empty()
    }

    pub fn is_running(&self) -> bool {
        self.run.processes.iter().any(|process| process.ended() == Ended::Running)
    }

    /// Takes in what has been written since the last call, and reads nothing else.
    pub fn refresh(&mut self) -> anyhow::Result<()> {
        self.refreshed_at = SystemTime::now();
        for (&position, last_running) in &mut self.last_running {
            let log = Arc::make_mut(&mut self.run.processes[position].log);
            log.refresh().map_err(|error| anyhow::anyhow!("{}: {error}", log.storage.name()))?;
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

    fn admit_newcomers(&mut self) {
        let Some(search) = &mut self.run.search else { return };
        search.extend(&self.run.processes, holding_logs(&search.root));
        let folders = search.chosen.clone();
        let files = folders.iter().flat_map(|folder| log_files(folder).unwrap_or_default());
        let mut newcomers = Vec::new();
        for file in files.filter(|file| file.extension().is_some_and(|it| it == FILE_EXTENSION)) {
            if self.known_files.contains(&file) {
                continue;
            }
            // A log that does not say yet whose it is gets another look next time.
            let Ok(log) = LogIndex::open(Storage::File(file.clone())) else { continue };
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
        newcomers.iter_mut().for_each(|process| process.start_ns = self.start_ns(&process.info));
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

    /// By its machine's monotonic clock if that is known already, else by the wall clock.
    fn start_ns(&self, info: &ProcessInfo) -> u64 {
        let processes = &self.run.processes;
        let is_neighbour =
            |it: &&Process| (&it.info.host, &it.info.boot_id) == (&info.host, &info.boot_id);
        let (anchor, theirs_ns, its_ns) = match processes.iter().find(is_neighbour) {
            Some(it) => (it, it.info.start_monotonic_ns, info.start_monotonic_ns),
            None => (&processes[0], processes[0].info.start_unix_ns, info.start_unix_ns),
        };
        anchor.start_ns.saturating_add(its_ns).saturating_sub(theirs_ns).min(MAX_TIME_NS)
    }
}
