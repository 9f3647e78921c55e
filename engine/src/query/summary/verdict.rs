//! Whether the run ran out of memory.

use crate::analysis::{OutOfMemory, SampledHost, Totals};
use crate::query::rows::Row;
use crate::query::selection::Selection;
use crate::replay::Replayed;
use crate::run::{Ended, Run};

const SIGKILL: u8 = 9;

#[derive(Debug)]
pub enum Verdict {
    /// With the line that asked, if lines were asked for.
    OutOfMemory(Box<OutOfMemory>, Option<Row>),
    KilledForMemory(KilledForMemory),
}

/// No call fails when the kernel ends a process for its memory, so this is inferred from samples.
#[derive(Debug)]
pub struct KilledForMemory {
    pub process: usize,
    pub rss_peak_bytes: u64,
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

/// `line` gets the process, the origin and the bytes of a request.
pub fn find(
    selection: &Selection,
    replayed: &Replayed,
    totals: &Totals,
    hosts: &[SampledHost],
    line: impl FnOnce(usize, u32, u64) -> Option<Row>,
) -> Option<Verdict> {
    let (run, processes) = (selection.run, selection.processes());
    let failed = OutOfMemory::find(run, replayed, processes, |account, failure| {
        selection.accounts.matches(run, account) && failure.time_ns >= selection.request.from_ns
    });
    if let Some(found) = failed {
        let line = line(found.process, found.failure.origin, found.failure.bytes);
        return Some(Verdict::OutOfMemory(Box::new(found), line));
    }
    // Without the heap, nothing tells which process it was.
    selection.accounts.may_match_heap().then_some(())?;
    let process = killed_process(run, processes, totals).filter(|&it| may_be_by_kernel(run, it))?;
    let fullest =
        &hosts.iter().find(|sampled| sampled.host == run.processes[process].host)?.fullest;
    let (rss_peak_bytes, cgroup_limit_bytes) = fullest.rss_bytes.zip(fullest.cgroup_limit_bytes)?;
    let killed = KilledForMemory { process, rss_peak_bytes, cgroup_limit_bytes };
    (rss_peak_bytes >= cgroup_limit_bytes / 10 * 8).then_some(Verdict::KilledForMemory(killed))
}
