//! A run: the logs of processes that belong together, on one time axis.

mod devices;
mod discover;
mod family;
mod follow;
mod process;

pub use devices::Device;
pub use discover::{log_files, newest_run_folder};
pub use follow::Follower;
pub use process::{Ended, Process};

use crate::log::LogIndex;
use anyhow::{Result, bail};
use memhook_format::note::{Note, Sample, SamplerInfo};
use std::path::Path;

/// Over 30 years. Later times are clamped, so that arithmetic on them cannot overflow.
pub const MAX_TIME_NS: u64 = 1 << 60;

/// One sampler's readings, each with its time in the run.
pub struct Samples {
    pub info: SamplerInfo,
    pub log: LogIndex,
    pub readings: Vec<(u64, Sample)>,
}

pub struct Run {
    /// The file or folder, for messages.
    pub name: String,
    /// In order of start. A process's position here is its id.
    pub processes: Vec<Process>,
    pub hosts: Vec<String>,
    pub devices: Vec<Device>,
    pub samples: Vec<Samples>,
    /// The symbols and source lines of a pack.
    pub packed: Vec<Note>,
    pub warnings: Vec<String>,
    /// Some process may be missing, as a file could not be read.
    pub has_unreadable_files: bool,
}

impl Run {
    /// The processes' logs, then the samplers'.
    pub fn logs(&self) -> impl Iterator<Item = &LogIndex> {
        let of_processes = self.processes.iter().map(|process| &*process.log);
        of_processes.chain(self.samples.iter().map(|samples| &samples.log))
    }

    /// Opens a file or a folder; with none, the newest run under the default folder.
    pub fn open(path: Option<&Path>) -> Result<Self> {
        let path = path.map_or_else(newest_run_folder, |path| Ok(path.into()))?;
        let found = discover::open(&path)?;
        let mut run = Self::from_logs(path.display().to_string(), found.logs, None)?;
        run.has_unreadable_files |= !found.warnings.is_empty();
        run.warnings.extend(found.warnings);
        Ok(run)
    }

    /// Opens the run in `folder` that a process tree belongs to, even if it is not the newest.
    pub fn open_tree(folder: &Path, tree: &str) -> Result<Self> {
        Self::from_logs(folder.display().to_string(), discover::open(folder)?.logs, Some(tree))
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
        let run_count;
        (processes, run_count) = family::choose_run(processes, tree);
        if processes.is_empty() {
            bail!("{name} holds no log of this run");
        }
        if run_count > 1 && tree.is_none() {
            warnings.push(format!("{name} holds {run_count} runs; this is the newest"));
        }
        family::place_in_time(&mut processes);
        family::link(&mut processes);
        let (hosts, devices) = devices::merge(&mut processes);
        let samples = samplers
            .into_iter()
            .filter_map(|(info, log)| place_samples(info, log, &processes))
            .collect();
        let has_unreadable_files = !unreadable.is_empty();
        warnings.append(&mut unreadable);
        Ok(Self {
            name,
            processes,
            hosts,
            devices,
            samples,
            packed,
            warnings,
            has_unreadable_files,
        })
    }
}

/// Keeps the readings that saw a process of this run.
fn place_samples(info: SamplerInfo, mut log: LogIndex, processes: &[Process]) -> Option<Samples> {
    let on_host: Vec<_> = processes
        .iter()
        .filter(|process| process.info.host == info.host && process.info.boot_id == info.boot_id)
        .collect();
    let first = *on_host.first()?;
    let pids: std::collections::HashSet<u32> =
        on_host.iter().map(|process| process.info.pid).collect();
    let place = |note| {
        let Note::Sample(sample) = note else { return None };
        let time_ns = first
            .start_ns
            .checked_add(sample.monotonic_ns.checked_sub(first.info.start_monotonic_ns)?)?;
        sample
            .processes
            .iter()
            .any(|process| pids.contains(&process.pid))
            .then_some((time_ns, sample))
    };
    let readings: Vec<_> = std::mem::take(&mut log.notes).into_iter().filter_map(place).collect();
    (!readings.is_empty()).then_some(Samples { info, log, readings })
}
