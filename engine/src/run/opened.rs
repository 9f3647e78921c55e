//! A run that has been opened.

use super::devices::{self, Device};
use super::discover::{self, newest_run_folder};
use super::process::Process;
use super::samples::Samples;
use super::{family, folders};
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
    pub(super) search: Option<folders::Search>,
}

impl Run {
    /// The processes' logs, then the samplers'.
    pub fn logs(&self) -> impl Iterator<Item = &LogIndex> {
        let of_processes = self.processes.iter().map(|process| &*process.log);
        of_processes.chain(self.samples.iter().map(|samples| &samples.log))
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
        let mut run = Self::from_logs(name.display().to_string(), found.logs, None)?;
        run.has_unreadable_files |= !found.unreadable.is_empty();
        run.warnings.extend(found.unreadable.into_iter().chain(found.warnings));
        Ok(Self { search: found.search, ..run })
    }

    /// Opens the run in `folder` that a process tree belongs to, even if it is not the newest.
    pub fn open_tree(folder: &Path, tree: &str) -> Result<Self> {
        let logs = discover::open(folder)?.logs;
        Self::from_logs(folder.display().to_string(), logs, Some(tree))
    }

    /// The image that a process went on as, after any `exec`.
    pub fn last_image(&self, process: usize) -> &Process {
        let images = std::iter::successors(Some(process), |&image| self.processes[image].successor);
        &self.processes[images.last().unwrap_or(process)]
    }

    /// The host's name and a space, if the run has several.
    pub fn host_prefix(&self, host: usize) -> String {
        if self.hosts.len() > 1 { format!("{} ", self.hosts[host]) } else { String::new() }
    }

    pub fn from_logs(name: String, logs: Vec<LogIndex>, tree: Option<&str>) -> Result<Self> {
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
        processes = choose_run(processes, tree, &mut warnings);
        if processes.is_empty() {
            bail!("{name} holds no log of this run");
        }
        family::place_in_time(&mut processes);
        family::link(&mut processes);
        let (hosts, devices) = devices::merge(&mut processes);
        let samples = samplers
            .into_iter()
            .filter_map(|(info, log)| Samples::place(info, log, &processes))
            .collect();
        let has_unreadable_files = !unreadable.is_empty();
        warnings.append(&mut unreadable);
        Ok(Self {
            name,
            processes,
            hosts,
            devices,
            samples,
            packed: packed.into(),
            warnings,
            has_unreadable_files,
            search: None,
        })
    }
}

/// Keeps each folder's newest run, or that of `tree`. A pack or a trace is one run already.
fn choose_run(
    processes: Vec<Process>,
    tree: Option<&str>,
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
        let runs = family::split_runs(processes);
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
