//! What is wrong with a run, if anything. A false diagnosis is worse than none, so each kind has a
//! minimum size, and needs evidence that a healthy program of the same sort would not show.

mod contexts;
mod data;
mod growing;
mod host;
mod tensors;
mod threads;

pub use data::{Finding, Outlook, Problem, ThreadFate};

use super::sources::Sources;
use crate::analysis::OutOfMemory;
use crate::names::Namer;
use std::cmp::Reverse;

const MIB: u64 = 1 << 20;

/// The largest first.
pub(super) fn find(sources: &Sources, namer: &mut Namer) -> Vec<Finding> {
    let mut findings = Vec::new();
    for &process in sources.processes.keys() {
        let of_each = [
            tensors::earlier_failure,
            tensors::garbage,
            tensors::pinned_slack,
            growing::kept_graph,
            threads::thread_stacks,
            host::allocator_slack,
        ];
        findings.extend(of_each.into_iter().filter_map(|find| find(sources, process, namer)));
        findings.extend(contexts::stray_contexts(sources, process, namer));
    }
    findings.extend(host::copies_on_write(sources, namer));
    let leaks = super::leaks::all(sources);
    // This one reads the symbols of libraries, which a question about a GPU should not wait for.
    if sources.filter.may_match_host() {
        findings.extend(host::own_allocators(sources, &leaks, namer));
    }
    findings.extend(growing::leaks(sources, leaks, &findings, namer));
    if !sources.out_of_memory.is_some_and(|found| is_filled_by_leak(found, &findings)) {
        findings.extend(tensors::fragmentation(sources, namer));
    }
    findings.retain(|it| sources.filter.matches(sources.run, &it.account));
    findings.sort_by_key(|it| Reverse(it.bytes));
    findings
}

/// See `OutOfMemory::is_filled_by_leak`.
pub(super) fn is_filled_by_leak(found: &OutOfMemory, findings: &[Finding]) -> bool {
    findings.iter().any(|it| {
        matches!(it.problem, Problem::Leak { .. } | Problem::KeptGraph { .. })
            && it.account.is_on_device_of(&found.account)
            && it.processes.contains(&found.process)
            && it.bytes > found.cached_bytes()
            && it.bytes.is_some_and(|bytes| found.may_have_held(bytes / it.processes.len() as u64))
    })
}
