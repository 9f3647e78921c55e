//! The samplers' readings, on the run's time axis.

use super::Process;
use crate::log::LogIndex;
use memhook_format::note::{Note, Sample, SamplerInfo};

/// One sampler's readings, each with its time in the run.
pub struct Samples {
    pub info: SamplerInfo,
    pub log: LogIndex,
    pub readings: Vec<(u64, Sample)>,
}

/// Keeps the readings that saw a process of this run.
pub fn place(info: SamplerInfo, mut log: LogIndex, processes: &[Process]) -> Option<Samples> {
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

/// A sampler sees only the processes that log to its own folder. Where a host has several folders,
/// each reading gets the other processes from the other samplers' nearest readings.
pub fn fill_in_from_other_folders(samplers: &mut [Samples]) {
    let originals: Vec<_> =
        match samplers.iter().any(|it| it.log.storage.folder() != samplers[0].log.storage.folder())
        {
            true => samplers.iter().map(|it| (it.info.clone(), it.readings.clone())).collect(),
            false => return,
        };
    for sampler in samplers {
        for (other, readings) in
            originals.iter().filter(|(other, _)| other.host == sampler.info.host)
        {
            for (time_ns, sample) in &mut sampler.readings {
                let later = readings.partition_point(|reading| reading.0 < *time_ns);
                let around = readings[later.saturating_sub(1)..].iter().take(2);
                let nearest = around.min_by_key(|reading| reading.0.abs_diff(*time_ns));
                let is_recent =
                    |it: &&(u64, _)| it.0.abs_diff(*time_ns) / 1_000_000 <= other.interval_ms;
                nearest
                    .filter(is_recent)
                    .into_iter()
                    .for_each(|(_, theirs)| add_unseen(sample, theirs));
            }
        }
    }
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
