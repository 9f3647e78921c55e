//! A run that has been opened.

use super::devices::{self, Device};
use super::discover::{self, Found, newest_run_folder};
use super::locks::ReadersLock;
use super::process::Process;
use super::samples::Samples;
use super::{Checkpoint, family, folders};
use crate::log::LogIndex;
use anyhow::{Result, bail};
use memhook_format::note::Note;
use memhook_format::settings::DEFAULT_PARENT_FOLDER;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub struct Run {
    /// The file or folder, for messages.
    pub name: String,
    /// In order of start. A process's position here is its id.
    pub processes: Vec<Process>,
    pub hosts: Vec<String>,
    pub devices: Vec<Device>,
    pub samples: Vec<Samples>,
    /// The symbols and source lines of a pack.
    pub packed: Arc<[Note]>,
    pub warnings: Vec<String>,
    /// Some process may be missing, as a file could not be read.
    pub has_unreadable_files: bool,
    /// Of a bounded run that has given up events.
    pub checkpoint: Option<Arc<Checkpoint>>,
    pub(super) search: Option<folders::Search>,
    /// While it is held, a follower gives up nothing that this run may still read.
    lock: Option<ReadersLock>,
}

impl Run {
    /// The processes' logs, then the samplers'.
    pub fn logs(&self) -> impl Iterator<Item = &LogIndex> {
        let of_processes = self.processes.iter().map(|process| &*process.log);
        let of_samplers = self.samples.iter().map(|samples| &samples.log);
        of_processes.filter(|log| !log.has_no_file).chain(of_samplers)
    }

    /// From when it has every event. That is 0, unless it is a bounded run.
    pub fn whole_from_ns(&self) -> u64 {
        self.checkpoint.as_ref().map_or(0, |it| it.manifest.whole_from_ns)
    }

    /// How many workers that have ended are in its answers, but not in `processes`.
    pub fn folded_count(&self) -> u64 {
        self.checkpoint.as_ref().map_or(0, |it| it.manifest.folded_count)
    }

    /// The first of those that were read.
    pub fn folder(&self) -> Option<&Path> {
        self.search.as_ref().map(|search| search.chosen[0].as_path())
    }

    /// For whoever follows it, and so must let its bound be kept between updates.
    /// Tells whether its folder is bounded.
    pub(crate) fn hold_events(&mut self, is_held: bool) -> bool {
        self.lock = self.folder().filter(|_| is_held).and_then(ReadersLock::take);
        self.lock.is_some()
    }

    /// Whether it is a dry run of `memhook fit`.
    pub fn is_simulated(&self) -> bool {
        let mark = memhook_format::settings::SIMULATED;
        self.processes.iter().any(|process| process.info.environment.contains_key(mark))
    }

    /// Opens a file or a folder; with none, the newest run under the default folder.
    pub fn open(path: Option<&Path>) -> Result<Self> {
        if path.is_none() {
            newest_run_folder()?;
        }
        let path = path.unwrap_or(Path::new(DEFAULT_PARENT_FOLDER));
        let found = discover::open(path)?;
        let name = match found.search.as_ref().map(|search| &search.chosen[..]) {
            Some([only]) => only,
            _ => path,
        };
        let name = name.to_owned();
        Self::of_found(name.display().to_string(), found, None)
    }

    /// Opens the run in `folder` that a process tree belongs to, even if it is not the newest.
    pub fn open_tree(folder: &Path, tree: &str) -> Result<Self> {
        let found = discover::open(folder)?;
        let found = Found { unreadable: Vec::new(), warnings: Vec::new(), ..found };
        Self::of_found(folder.display().to_string(), found, Some(tree))
    }

    /// For the follower that bounds it.
    pub(crate) fn open_to_keep(folder: &Path, tree: Option<&str>) -> Result<Self> {
        Self::of_found(folder.display().to_string(), discover::open_alone(folder)?, tree)
    }

    /// The image that a process went on as, after any `exec`.
    pub fn last_image(&self, process: usize) -> &Process {
        let images = std::iter::successors(Some(process), |&image| self.processes[image].successor);
        &self.processes[images.last().unwrap_or(process)]
    }

    /// For a position in `devices`, which may change as the run goes on.
    pub(crate) fn gpu_identity(&self, gpu: usize) -> String {
        format!(
            "{} {}",
            self.hosts[self.devices[gpu].host],
            devices::identity(&self.devices[gpu].info)
        )
    }

    /// The host's name and a space, if the run has several.
    pub fn host_prefix(&self, host: usize) -> String {
        if self.hosts.len() > 1 { format!("{} ", self.hosts[host]) } else { String::new() }
    }

    pub fn from_logs(name: String, logs: Vec<LogIndex>, tree: Option<&str>) -> Result<Self> {
        Self::of_found(name, Found { logs, ..Found::default() }, tree)
    }

    fn of_found(name: String, found: Found, tree: Option<&str>) -> Result<Self> {
        let Found { mut logs, checkpoints, lock, search, .. } = found;
        logs.extend(checkpoints.iter().flat_map(Checkpoint::logs_without_files));
        let (mut processes, mut samplers, mut packed, mut warnings) =
            (Vec::new(), Vec::new(), Vec::new(), Vec::new());
        let mut unreadable = Vec::new();
        for mut log in logs {
            let (file, damage) = (log.storage.name(), log.damage());
            match log.notes.first() {
                Some(Note::Process(info)) => {
                    processes.push(Process::new((**info).clone(), log));
                    continue;
                }
                Some(Note::Sampler(info)) => samplers.push((info.clone(), log)),
                Some(Note::Pack { .. }) => packed.append(&mut log.notes),
                _ => {
                    let cause =
                        damage.unwrap_or("ends before it says which process it is of".into());
                    unreadable.push(format!("{file} {cause}; nothing in it can be read"));
                    continue;
                }
            }
            warnings.extend(damage.map(|damage| format!("{file} {damage}")));
        }
        if processes.is_empty() {
            bail!(unreadable.pop().unwrap_or(format!(
                "{name} holds no process's log; give the folder of the whole run"
            )));
        }
        processes = choose_run(processes, tree, &checkpoints, &mut warnings);
        if processes.is_empty() {
            bail!("{name} holds no log of this run");
        }
        let is_of_run = |it: &Checkpoint| {
            processes.iter().any(|one| it.manifest.trees.contains(&one.info.tree))
        };
        let checkpoint = checkpoints.into_iter().find(is_of_run);
        match &checkpoint {
            Some(checkpoint) => processes = checkpoint.manifest.place(processes)?,
            None => family::place_in_time(&mut processes),
        }
        family::link(&mut processes);
        let (hosts, devices) = devices::merge(&mut processes);
        let samples = samplers
            .into_iter()
            .filter_map(|(info, log)| {
                let is_known = checkpoint.as_ref().is_some_and(|it| it.manifest.goes_on_in(&log));
                Samples::place(info, log, &processes, is_known)
            })
            .collect();
        let has_unreadable_files = !(unreadable.is_empty() && found.unreadable.is_empty());
        warnings.extend([unreadable, found.unreadable, found.warnings].concat());
        Ok(Self {
            name,
            processes,
            hosts,
            devices,
            samples,
            packed: packed.into(),
            warnings,
            has_unreadable_files,
            checkpoint: checkpoint.map(Arc::new),
            search,
            lock,
        })
    }
}

/// Keeps each folder's newest run, or that of `tree`. A pack or a trace is one run already.
fn choose_run(
    processes: Vec<Process>,
    tree: Option<&str>,
    checkpoints: &[Checkpoint],
    warnings: &mut Vec<String>,
) -> Vec<Process> {
    let mut by_folder: BTreeMap<Option<PathBuf>, Vec<Process>> = BTreeMap::new();
    for process in processes {
        by_folder
            .entry(process.log.storage.folder().map(Path::to_owned))
            .or_default()
            .push(process);
    }
    let (mut chosen, mut is_told) = (by_folder.remove(&None).unwrap_or_default(), tree.is_some());
    for (folder, processes) in by_folder {
        let runs = family::split_runs(processes, checkpoints);
        if runs.len() > 1 && !std::mem::replace(&mut is_told, true) {
            let (folder, count) = (folder.unwrap_or_default(), runs.len());
            warnings.push(format!("{} holds {count} runs; this is the newest", folder.display()));
        }
        let is_wanted =
            |run: &Vec<Process>| tree.is_none_or(|id| run.iter().any(|it| it.info.tree == id));
        chosen.extend(runs.into_iter().rfind(is_wanted).into_iter().flatten());
    }
    chosen
}
