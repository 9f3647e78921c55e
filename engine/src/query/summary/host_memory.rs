//! What a job's real host memory is made of, at its sampled peak.
//!
//! The kernel tells files, shared memory and stacks. It does not tell which of the blocks that were
//! asked for have been touched, so those are taken to be resident as far as there is room for them.

use super::assemble::Measured;
use crate::analysis::SampledHost;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HostPart {
    Heap,
    FreeInMalloc,
    /// Anonymous mappings, which are mostly other allocators' arenas.
    Arenas,
    Pinned,
    Shared,
    Files,
    Stacks,
    CopiedAfterFork,
    Rest,
}

#[derive(Clone, Debug)]
pub struct HostMemory {
    pub host: usize,
    pub pss_bytes: u64,
    /// They add up to `pss_bytes`. Those that take the heap's events are unknown without any.
    pub parts: [(HostPart, Option<u64>); 9],
}

pub fn explain(measured: &Measured, host: &SampledHost) -> Option<HostMemory> {
    let (peak, run) = (host.pss.as_ref()?, measured.selection.run);
    // Without the heap, its bytes would pass for free ones.
    measured.selection.accounts.may_match_heap().then_some(())?;
    let mut sums = [0u64; 5];
    for &id in measured.selection.processes() {
        let process = &run.processes[id];
        let reading =
            peak.processes.iter().find(|it| (it.0, host.host) == (process.info.pid, process.host));
        let Some(((_, reading), asked)) =
            reading.zip(measured.measures.host_levels.around(id, peak.time_ns))
        else {
            continue;
        };
        let is_known = process.sees_heap() && measured.replayed.outcomes[&id].is_complete;
        let free = asked.free_in_malloc_bytes(reading).filter(|_| is_known && !process.is_fork());
        let copied = asked.copied_bytes(reading).filter(|_| is_known && process.is_fork());
        let own = [
            asked.heap_bytes,
            free.unwrap_or(0),
            asked.mapped_bytes,
            asked.pinned_bytes,
            copied.unwrap_or(0),
        ];
        sums.iter_mut().zip(own).for_each(|(sum, bytes)| *sum = sum.saturating_add(bytes));
    }
    let [heap, free, mapped, pinned, copied] = sums;
    let mut left_bytes = peak.anonymous_bytes;
    let mut take = |bytes: u64| {
        let taken = bytes.min(left_bytes);
        left_bytes -= taken;
        taken
    };
    // NVIDIA's driver makes pinned memory a shared mapping.
    let shared_pinned = if pinned <= peak.shared_memory_bytes { pinned } else { 0 };
    let [stacks, copied, heap, free, own_pinned, mapped, rest] =
        [peak.stack_bytes, copied, heap, free, pinned - shared_pinned, mapped, u64::MAX]
            .map(&mut take);
    let sees_heap = measured.selection.processes().iter().any(|&id| run.processes[id].sees_heap());
    let known = |bytes: u64| (sees_heap || bytes > 0).then_some(bytes);
    Some(HostMemory {
        host: host.host,
        pss_bytes: peak.bytes(),
        parts: [
            (HostPart::Heap, known(heap)),
            (HostPart::FreeInMalloc, known(free)),
            (HostPart::Arenas, known(mapped)),
            (HostPart::Pinned, Some(shared_pinned + own_pinned)),
            (HostPart::Shared, Some(peak.shared_memory_bytes - shared_pinned)),
            (HostPart::Files, Some(peak.file_bytes)),
            (HostPart::Stacks, Some(stacks)),
            (HostPart::CopiedAfterFork, known(copied)),
            (HostPart::Rest, Some(rest)),
        ],
    })
}
