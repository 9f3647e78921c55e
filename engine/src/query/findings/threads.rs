//! `thread_stacks`: threads that are not joined once they end, or never end.

use super::{Finding, Problem, ThreadFate};
use crate::log::LocalAccount;
use crate::names::{Key, Label, Namer};
use crate::query::sources::Sources;
use memhook_format::record::Layer;
use std::collections::BTreeMap;

/// A pool that is started at once and left at exit is harmless, unless it is this large.
const LARGE_COUNT: usize = 40;
const MIN_UNJOINED_COUNT: usize = 8;
/// A loop that only starts threads takes less than this for each.
const MIN_INTERVAL_NS: u64 = 2_000_000;

/// Threads were started one by one, in each quarter of the time from the first to the last.
fn is_spread(starts_ns: &[u64]) -> bool {
    let (first_ns, span_ns) = (starts_ns[0], starts_ns[starts_ns.len() - 1] - starts_ns[0]);
    let count_in = |quarter| {
        starts_ns.iter().filter(|&&it| ((it - first_ns) * 4 / span_ns).min(3) == quarter).count()
    };
    span_ns >= starts_ns.len() as u64 * MIN_INTERVAL_NS
        && (0..4).all(|quarter| count_in(quarter) > starts_ns.len() / 16)
}

pub fn thread_stacks(sources: &Sources, process: usize, namer: &mut Namer) -> Option<Finding> {
    let so_far = Some(sources.processes[&process]).filter(|it| it.is_complete)?;
    let (stacks, mut lines) =
        (&so_far.evidence.thread_stacks, BTreeMap::<(Label, ThreadFate), (u64, Vec<u64>)>::new());
    // Most programs have too few for their lines to be worth naming.
    let ended_count = stacks.live().filter(|it| it.has_ended).count().max(stacks.joined_late.len());
    (ended_count >= MIN_UNJOINED_COUNT || stacks.live().count() >= LARGE_COUNT).then_some(())?;
    let live = stacks.live().map(|it| {
        (it, if it.has_ended { ThreadFate::NeverJoined } else { ThreadFate::NeverEnded })
    });
    for (stack, fate) in
        stacks.joined_late.iter().map(|it| (it, ThreadFate::JoinedLate)).chain(live)
    {
        let label = namer.label(sources.of(process), stack.origin, Key::Line);
        let (bytes, starts_ns) = lines.entry((label, fate)).or_default();
        *bytes = bytes.saturating_add(stack.bytes);
        starts_ns.push(stack.start_ns);
    }
    let work_end_ns =
        sources.growth.of(process).and_then(|it| it.work_end_ns()).unwrap_or(so_far.time_ns);
    lines.retain(|&(_, fate), (_, starts_ns)| {
        starts_ns.sort_unstable();
        let (count, last_ns) = (starts_ns.len(), starts_ns[starts_ns.len() - 1]);
        // A pool that grows on demand stops at its size, and a batch is joined, long before the work ends.
        let goes_on = work_end_ns.saturating_sub(last_ns) <= last_ns - starts_ns[0];
        match fate {
            ThreadFate::NeverJoined => {
                count >= LARGE_COUNT || (count >= MIN_UNJOINED_COUNT && is_spread(starts_ns))
            }
            _ => count >= LARGE_COUNT && is_spread(starts_ns) && goes_on,
        }
    });
    let ((label, fate), (bytes, starts_ns)) =
        lines.into_iter().max_by_key(|(_, (bytes, _))| *bytes)?;
    let problem = Problem::ThreadStacks { count: starts_ns.len(), fate };
    let account = sources.account(process, LocalAccount::on_host(Layer::Mmap));
    Some(Finding::new(problem, account, process, bytes, Some(sources.row(namer, process, label))))
}
