//! Whether the run ran out of memory.

use super::assemble::Measured;
use super::gpus::GpuSummary;
use crate::analysis::{Beside, OutOfMemory, Totals};
use crate::query::rows::Row;
use crate::run::{Ended, Run, readings_on};

/// A sample that is further from a failure says nothing of it.
pub const NEAR_NS: u64 = 2_000_000_000;
const SIGKILL: u8 = 9;

#[derive(Debug)]
pub enum Verdict {
    /// With the line that asked, if lines were asked for.
    OutOfMemory(Box<OutOfMemory>, Option<Row>),
    KilledForMemory(KilledForMemory),
}

impl Verdict {
    pub fn failure(&self) -> Option<&OutOfMemory> {
        match self {
            Self::OutOfMemory(found, _) => Some(found),
            Self::KilledForMemory(_) => None,
        }
    }
}

/// No call fails when the kernel ends a process for its memory, so this is inferred from samples.
#[derive(Debug)]
pub struct KilledForMemory {
    pub process: usize,
    pub rss_peak_bytes: u64,
    pub pss_peak_bytes: Option<u64>,
    pub cgroup_limit_bytes: u64,
}

/// Of the processes that were cut off, the one that the kernel most likely ended for its memory.
pub fn killed_process(run: &Run, processes: &[usize], totals: &Totals) -> Option<usize> {
    let cut_off =
        processes.iter().filter(|&&it| matches!(run.processes[it].ended(), Ended::CutOff(_)));
    cut_off.copied().max_by_key(|&process| {
        let left = totals.of_process(process).iter().map(|(_, figures)| figures.end_bytes);
        (may_be_by_kernel(run, process), left.max())
    })
}

fn may_be_by_kernel(run: &Run, process: usize) -> bool {
    matches!(run.processes[process].ended(), Ended::CutOff(None | Some(SIGKILL)))
}

/// From the last sample before the failure that lists its process, or else the first after it.
fn beside(run: &Run, found: &OutOfMemory, gpus: &[GpuSummary]) -> Option<Beside> {
    let (gpu, pid, failed_ns) =
        (found.account.gpu?, run.processes[found.process].info.pid, found.failure.time_ns);
    let uuid = run.devices[gpu].info.uuid.as_ref()?;
    let samples = readings_on(
        &run.samples,
        &run.hosts[found.account.host],
        failed_ns.saturating_sub(NEAR_NS),
    );
    let near = samples.filter(|(time_ns, _)| time_ns.abs_diff(failed_ns) <= NEAR_NS).filter_map(
        |(time_ns, sample)| {
            let sample = sample.gpus.into_iter().find(|it| &it.uuid == uuid)?;
            let own_bytes = sample.processes.iter().find(|it| it.0 == pid)?.1;
            let others_bytes = sample.used_bytes?.saturating_sub(own_bytes);
            let largest = sample.processes.iter().filter(|it| it.0 != pid).max_by_key(|it| it.1);
            let beside = Beside {
                unhooked_bytes: gpus[gpu].unseen.unhooked_bytes.filter(|_| largest.is_none()),
                others_bytes,
                largest_other: largest.filter(|it| it.1 >= others_bytes / 2).map(|it| it.0),
            };
            Some(((time_ns > failed_ns, time_ns.abs_diff(failed_ns)), beside))
        },
    );
    near.min_by_key(|it| it.0).map(|it| it.1)
}

/// `line` gets the process, the origin and the bytes of a request.
pub fn find(
    &Measured { selection, replayed, measures, sampled, .. }: &Measured,
    gpus: &[GpuSummary],
    line: impl FnOnce(usize, u32, u64) -> Option<Row>,
) -> Option<Verdict> {
    let (run, processes) = (selection.run, selection.processes());
    let failed = OutOfMemory::find(run, replayed, processes, |account, failure| {
        selection.accounts.matches(run, account) && failure.time_ns >= selection.request.from_ns
    });
    if let Some(mut found) = failed {
        let account = replayed.accounts.find(found.process, found.failure.account);
        found.further_bytes = account
            .and_then(|id| measures.steps.further_bytes(found.process, id, found.failure.number));
        found.beside = beside(run, &found, gpus).unwrap_or_default();
        let line = line(found.process, found.failure.origin, found.failure.bytes);
        return Some(Verdict::OutOfMemory(Box::new(found), line));
    }
    // Without the heap, nothing tells which process it was.
    selection.accounts.may_match_heap().then_some(())?;
    let process =
        killed_process(run, processes, &measures.totals).filter(|&it| may_be_by_kernel(run, it))?;
    let host = sampled.host(run.processes[process].host)?;
    let (rss_peak_bytes, cgroup_limit_bytes) =
        host.fullest.rss_bytes.zip(host.fullest.cgroup_limit_bytes)?;
    let pss_peak_bytes = host.pss.as_ref().map(|it| it.bytes());
    let killed = KilledForMemory { process, rss_peak_bytes, pss_peak_bytes, cgroup_limit_bytes };
    let is_near = pss_peak_bytes.unwrap_or(rss_peak_bytes) >= cgroup_limit_bytes / 10 * 8;
    is_near.then_some(Verdict::KilledForMemory(killed))
}
