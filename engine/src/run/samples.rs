//! The samplers' readings, on the run's time axis.

use super::Process;
use crate::log::LogIndex;
use memhook_format::note::{Sample, SamplerInfo};
use std::collections::HashSet;
use std::iter::Peekable;
use std::sync::OnceLock;

/// A sample, with its time in the run.
type Reading = (u64, Sample);

/// One sampler's file. It may hold weeks, and so is read anew for each question.
pub struct Samples {
    pub info: SamplerInfo,
    pub log: LogIndex,
    /// One moment, in the run's time and on the host's monotonic clock.
    start_ns: [u64; 2],
    pids: HashSet<u32>,
    /// The first trouble that reading has met.
    pub warning: OnceLock<String>,
}

impl Samples {
    /// `None` unless it saw one of the processes, which a checkpoint may vouch for.
    pub fn place(
        info: SamplerInfo,
        log: LogIndex,
        processes: &[Process],
        is_known: bool,
    ) -> Option<Self> {
        let on_host = processes.iter().filter(|process| {
            process.info.host == info.host && process.info.boot_id == info.boot_id
        });
        let first = on_host.clone().next()?;
        let start_ns = [first.start_ns, first.info.start_monotonic_ns];
        let pids = on_host.map(|process| process.info.pid).collect();
        let samples = Self { info, log, start_ns, pids, warning: OnceLock::new() };
        let is_relevant =
            is_known || samples.readings(0).next().is_some() || samples.warning.get().is_some();
        is_relevant.then_some(samples)
    }

    /// A time of the run, on its host's monotonic clock.
    pub(crate) fn monotonic_ns(&self, time_ns: u64) -> u64 {
        let [in_run_ns, on_host_ns] = self.start_ns;
        on_host_ns.saturating_add(time_ns).saturating_sub(in_run_ns)
    }

    /// Those that saw a process of this run, from about this time on.
    pub(crate) fn readings(&self, from_ns: u64) -> impl Iterator<Item = Reading> {
        let from_ns = if from_ns == 0 { 0 } else { self.monotonic_ns(from_ns) };
        self.log.samples_from(from_ns).filter_map(|sample| {
            let warn = |reason| {
                self.warning
                    .set(format!("{} can be read only in part: {reason}", self.log.storage.name()))
            };
            let (sample, [in_run_ns, on_host_ns]) = (sample.map_err(warn).ok()?, self.start_ns);
            let time_ns = in_run_ns.checked_add(sample.monotonic_ns.checked_sub(on_host_ns)?)?;
            let is_ours = sample.processes.iter().any(|process| self.pids.contains(&process.pid));
            is_ours.then_some((time_ns, sample))
        })
    }
}

/// Goes through one sampler's readings, for times that rise.
struct Neighbour<Readings: Iterator<Item = Reading>> {
    interval_ms: u64,
    earlier: Option<Reading>,
    later: Peekable<Readings>,
}

impl<Readings: Iterator<Item = Reading>> Neighbour<Readings> {
    fn nearest(&mut self, time_ns: u64) -> Option<&Sample> {
        while let Some(passed) = self.later.next_if(|reading| reading.0 < time_ns) {
            self.earlier = Some(passed);
        }
        let around = self.earlier.iter().chain(self.later.peek());
        let (nearest_ns, sample) = around.min_by_key(|reading| reading.0.abs_diff(time_ns))?;
        (nearest_ns.abs_diff(time_ns) / 1_000_000 <= self.interval_ms).then_some(sample)
    }
}

/// A sampler sees only the processes that log to its own folder. Where a host has several folders,
/// each reading gets the other processes from the other samplers' nearest readings.
pub(crate) fn readings_on(
    all: &[Samples],
    host: &str,
    from_ns: u64,
) -> impl Iterator<Item = Reading> {
    let on_host = all.iter().filter(move |samples| samples.info.host == host);
    on_host.clone().flat_map(move |sampler| {
        let elsewhere =
            on_host.clone().filter(|it| it.log.storage.folder() != sampler.log.storage.folder());
        let mut others = Vec::from_iter(elsewhere.map(|it| Neighbour {
            interval_ms: it.info.interval_ms,
            earlier: None,
            later: it.readings(from_ns).peekable(),
        }));
        sampler.readings(from_ns).map(move |(time_ns, mut sample)| {
            for theirs in others.iter_mut().filter_map(|other| other.nearest(time_ns)) {
                add_unseen(&mut sample, theirs);
            }
            (time_ns, sample)
        })
    })
}

fn add_unseen(sample: &mut Sample, other: &Sample) {
    for process in &other.processes {
        if sample.processes.iter().any(|seen| seen.pid == process.pid) {
            continue;
        }
        sample.processes.push(process.clone());
        for gpu in &mut sample.gpus {
            let same = other.gpus.iter().filter(|theirs| theirs.uuid == gpu.uuid);
            let uses = same.flat_map(|theirs| &theirs.processes).filter(|it| it.0 == process.pid);
            gpu.processes.extend(uses);
        }
    }
}
