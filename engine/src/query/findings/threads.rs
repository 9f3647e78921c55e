//! `thread_stacks`: threads that are never joined, or never end.

use super::{Finding, Problem};
use crate::log::LocalAccount;
use crate::names::{Key, Label, Namer};
use crate::query::sources::Sources;
use memhook_format::record::Layer;
use std::collections::BTreeMap;

/// A pool that is started at once and left at exit is harmless, unless it is this large.
const LARGE_COUNT: usize = 40;
const MIN_ENDED_COUNT: usize = 8;
const MIN_SPAN_NS: u64 = 40_000_000;

/// Threads were started one after another, in each quarter of the time from the first to the last.
fn is_spread(starts_ns: &[u64]) -> bool {
    let (first_ns, span_ns) = (starts_ns[0], starts_ns[starts_ns.len() - 1] - starts_ns[0]);
    let count_in = |quarter| {
        starts_ns.iter().filter(|&&it| ((it - first_ns) * 4 / span_ns).min(3) == quarter).count()
    };
    span_ns >= MIN_SPAN_NS && (0..4).all(|quarter| count_in(quarter) > starts_ns.len() / 16)
}

pub fn thread_stacks(sources: &Sources, process: usize, namer: &mut Namer) -> Option<Finding> {
    let (so_far, mut lines) =
        (sources.processes[&process], BTreeMap::<(Label, bool), (u64, Vec<u64>)>::new());
    for stack in so_far.evidence.thread_stacks.live().filter(|_| so_far.is_complete) {
        let label = namer.label(sources.of(process), stack.origin, Key::Line);
        let (bytes, starts_ns) = lines.entry((label, stack.has_ended)).or_default();
        *bytes = bytes.saturating_add(stack.bytes);
        starts_ns.push(stack.start_ns);
    }
    let work_end_ns =
        sources.growth.of(process).and_then(|it| it.work_end_ns()).unwrap_or(so_far.time_ns);
    lines.retain(|&(_, have_ended), (_, starts_ns)| {
        starts_ns.sort_unstable();
        let (count, last_ns) = (starts_ns.len(), starts_ns[starts_ns.len() - 1]);
        // A pool that grows on demand stops at its size, long before the work does.
        let goes_on = work_end_ns.saturating_sub(last_ns) <= last_ns - starts_ns[0];
        match have_ended {
            true => count >= LARGE_COUNT || (count >= MIN_ENDED_COUNT && is_spread(starts_ns)),
            false => {
                count >= LARGE_COUNT
                    && is_spread(starts_ns)
                    && goes_on
                    && last_ns - starts_ns[0] >= count as u64 * 1_000_000
            }
        }
    });
    let ((label, have_ended), (bytes, starts_ns)) =
        lines.into_iter().max_by_key(|(_, (bytes, _))| *bytes)?;
    let problem = Problem::ThreadStacks { count: starts_ns.len(), have_ended };
    let account = sources.account(process, LocalAccount::on_host(Layer::Mmap));
    Some(Finding::new(problem, account, process, bytes, Some(sources.row(namer, process, label))))
}
