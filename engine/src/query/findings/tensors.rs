//! Room that PyTorch has and cannot use: `earlier_failure`, `garbage`, `fragmentation`, `pinned_slack`.

use super::{Finding, MIB, Problem};
use crate::analysis::{Cause, Held};
use crate::log::LocalAccount;
use crate::names::{Key, Label, Namer};
use crate::query::rows::{self, Row};
use crate::query::sources::Sources;
use crate::replay::{Census, Pin};
use memhook_format::record::Layer;
use std::collections::BTreeMap;

const MIN_GARBAGE_BYTES: u64 = 8 * MIB;
const MIN_PINNED_SLACK_BYTES: u64 = 32 * MIB;

/// With its source text.
pub(super) fn largest_line(sources: &Sources, namer: &mut Namer, held: &[Held]) -> Option<Row> {
    let mut row =
        rows::group(namer, |process| sources.of(process), held, Key::Line).into_iter().next()?;
    row.add_source_text(sources.run, namer);
    Some(row)
}

/// The line whose blocks pin most, with how much that is. Its figures are those of the blocks.
pub(super) fn pinning_line(
    sources: &Sources,
    process: usize,
    namer: &mut Namer,
    pins: &[Pin],
) -> Option<(Row, u64)> {
    let mut lines = BTreeMap::<Label, [u64; 3]>::new();
    for pin in pins {
        let sums =
            lines.entry(namer.label(sources.of(process), pin.origin, Key::Line)).or_default();
        *sums = [
            sums[0].saturating_add(pin.free_bytes),
            sums[1].saturating_add(pin.bytes),
            sums[2] + pin.blocks,
        ];
    }
    let (label, [free_bytes, bytes, blocks]) = lines.into_iter().max_by_key(|it| it.1)?;
    Some((Row { bytes, blocks, ..sources.row(namer, process, label) }, free_bytes))
}

pub fn fragmentation(sources: &Sources, namer: &mut Namer) -> Option<Finding> {
    let found = sources.out_of_memory.filter(|it| it.cause() == Some(Cause::Fragmentation))?;
    let (failure, process) = (&found.failure, found.process);
    let line = pinning_line(sources, process, namer, &failure.pins).map(|it| it.0);
    let problem = Problem::Fragmentation {
        asked_bytes: failure.bytes,
        has_expandable_segments: failure.has_expandable_segments,
    };
    Some(Finding::new(problem, found.account.clone(), process, found.cached_bytes()?, line))
}

pub fn earlier_failure(sources: &Sources, process: usize, namer: &mut Namer) -> Option<Finding> {
    let so_far = sources.processes[&process];
    let (failure, earlier) =
        so_far.failures.iter().rev().filter(|it| it.time_ns >= sources.from_ns).find_map(
            |failure| {
                let held_bytes = failure.held_bytes?;
                let earlier = failure.earlier.as_ref();
                Some((
                    failure,
                    earlier
                        .filter(|it| it.held_bytes >= failure.bytes.min(held_bytes / 4).max(MIB))?,
                ))
            },
        )?;
    let mut row =
        |at: &Option<_>| at.clone().map(|at| sources.row(namer, process, Label::of_line(at)));
    let (line, called_at) = (row(&earlier.retried_at), row(&earlier.called_at));
    let holder = so_far.evidence.censuses.nearest(failure.time_ns).and_then(|census| {
        let rows = census.rows.iter().filter_map(|row| Some((census.holder_of(row)?, row.bytes)));
        Some(rows.filter(|it| it.0.is_through_traceback()).max_by_key(|it| it.1)?.0.path.clone())
    });
    let problem =
        Problem::EarlierFailure { attempt_count: earlier.attempt_count, called_at, holder };
    Some(Finding::new(
        problem,
        sources.account(process, failure.account),
        process,
        earlier.held_bytes,
        line,
    ))
}

pub fn garbage(sources: &Sources, process: usize, namer: &mut Namer) -> Option<Finding> {
    let of_accounts = |census: &'_ Census| {
        let mut sums = BTreeMap::<LocalAccount, u64>::new();
        census.garbage().for_each(|row| *sums.entry(row.account).or_default() += row.bytes);
        sums
    };
    let censuses = sources.processes[&process].evidence.censuses.finished.iter();
    let all = censuses
        .filter(|it| it.time_ns >= sources.from_ns)
        .flat_map(|it| of_accounts(it).into_iter().map(move |sum| (it, sum)));
    let notable = all.filter(|&(_, (account, bytes))| {
        bytes >= MIN_GARBAGE_BYTES.max(sources.peak_bytes(process, account) / 5)
    });
    let (census, (account, bytes)) = notable.max_by_key(|it| it.1.1)?;
    let rows = || census.garbage().filter(|row| row.account == account);
    let held = Vec::from_iter(rows().map(|it| Held {
        process,
        origin: it.origin,
        bytes: it.bytes,
        blocks: it.blocks,
    }));
    let problem = Problem::Garbage {
        tensor_count: rows().map(|row| row.blocks).sum(),
        total_bytes: census
            .rows
            .iter()
            .filter(|row| row.account == account)
            .map(|row| row.bytes)
            .sum(),
        holder: census.holder_of(rows().max_by_key(|row| row.bytes)?)?.path.clone(),
    };
    Some(Finding::new(
        problem,
        sources.account(process, account),
        process,
        bytes,
        largest_line(sources, namer, &held),
    ))
}

pub fn pinned_slack(sources: &Sources, process: usize, namer: &mut Namer) -> Option<Finding> {
    let pinned = &sources.processes[&process].evidence.pinned;
    let most = pinned.highest;
    let slack_bytes = most
        .pinned
        .checked_sub(most.asked)
        .filter(|&it| it >= MIN_PINNED_SLACK_BYTES.max(most.pinned / 4))?;
    let held = Vec::from_iter(pinned.by_origin.iter().map(|&(origin, bytes)| Held {
        process,
        origin,
        bytes,
        blocks: 1,
    }));
    let problem = Problem::PinnedSlack {
        asked_bytes: most.asked,
        rounding_bytes: most.in_use - most.asked,
        cached_bytes: most.pinned - most.in_use,
    };
    let account = sources.account(process, LocalAccount::on_host(Layer::Pinned));
    Some(Finding::new(problem, account, process, slack_bytes, largest_line(sources, namer, &held)))
}
