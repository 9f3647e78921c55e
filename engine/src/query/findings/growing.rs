//! Memory that piles up: `leak` and `kept_graph`.

use super::{Finding, MIB, Outlook, Problem};
use crate::analysis::{KeptActivations, Line};
use crate::log::LocalAccount;
use crate::names::{Key, Label, Namer};
use crate::query::leaks::Leak;
use crate::query::sources::Sources;
use crate::replay::{Census, Holder};
use memhook_format::record::Layer;
use std::collections::BTreeMap;

const MIN_BYTES: u64 = 2 * MIB;
/// A leak below this size must be at least a twentieth of its account's peak.
const LARGE_BYTES: u64 = 256 * MIB;

fn matters(bytes: u64, peak_bytes: u64) -> bool {
    bytes >= LARGE_BYTES || (bytes >= MIN_BYTES && bytes >= peak_bytes / 20)
}

/// What holds most of the tensors of these lines, in the census that has most of them.
fn holder<'a>(
    sources: &Sources<'a>,
    namer: &mut Namer,
    (process, account): (usize, LocalAccount),
    lines: &[&Label],
) -> Option<&'a Holder> {
    let largest = |census: &'a Census| {
        let mut sums = BTreeMap::<_, u64>::new();
        for row in census.rows.iter().filter(|row| row.account == account) {
            if lines.contains(&&namer.label(sources.of(process), row.origin, Key::Line)) {
                let sum = sums.entry(row.holder).or_default();
                *sum = sum.saturating_add(row.bytes);
            }
        }
        let (position, bytes) = sums.into_iter().max_by_key(|it| it.1)?;
        Some((position.map(|it| &census.holders[it]), bytes))
    };
    let censuses = sources.processes[&process].evidence.censuses.finished.iter();
    // The earliest of equals. The census at exit sees the same tensors through a traceback.
    censuses.rev().filter_map(largest).max_by_key(|it| it.1)?.0
}

pub fn kept_graph(sources: &Sources, process: usize, namer: &mut Namer) -> Option<Finding> {
    let mut piles: Vec<(&Line, KeptActivations)> = sources
        .growth
        .of(process)?
        .kept_activations(sources.processes[&process].failures)
        .collect();
    piles.sort_by_key(|(line, pile)| (std::cmp::Reverse(pile.grown_to), &line.label, &line.caller));
    let &(line, largest) = piles.first()?;
    piles.retain(|it| it.0.account == line.account);
    let sum = |figure: fn(&KeptActivations) -> u64| {
        piles.iter().map(|it| figure(&it.1)).fold(0, u64::saturating_add)
    };
    let (bytes, gained_bytes) = (sum(|it| it.grown_to.bytes), sum(|it| it.gained.bytes));
    // A program that keeps its inputs or outputs keeps a saved tensor or two of each pass as well.
    let is_most_of_all = gained_bytes >= largest.saved_bytes / 3 * 2
        && sum(|it| it.gained.blocks) >= 2 * largest.pass_count;
    let is_deep = largest.pass_count > 0 && largest.gained.blocks >= 3 * largest.pass_count;
    ((is_most_of_all || is_deep) && matters(bytes, sources.peak_bytes(process, line.account)))
        .then_some(())?;

    let labels: Vec<_> = piles.iter().map(|it| &it.0.label).collect();
    let holder = holder(sources, namer, (process, line.account), &labels).map(|it| it.path.clone());
    let mut row = sources.row(namer, process, line.label.clone());
    row.caller = line.caller.clone().map(|label| Box::new(sources.row(namer, process, label)));
    let problem = Problem::KeptGraph { is_evaluation: largest.is_evaluation, holder };
    Some(Finding::new(problem, sources.account(process, line.account), process, bytes, Some(row)))
}

fn outlook(sources: &Sources, leak: &Leak, all: &[Leak]) -> Outlook {
    let (account, run) = (&leak.account, sources.run);
    let failures = leak.processes.iter().flat_map(|process| sources.processes[process].failures);
    let standing =
        failures.filter(|it| !it.is_recovered && it.account.place() == leak.local.place());
    if let Some(time_ns) = standing.map(|it| it.time_ns).max() {
        return Outlook::FailedAt { time_ns };
    }
    let sampled = sources.samples.map(|it| it.0);
    let room = match account.gpu {
        Some(gpu) => run.devices[gpu].info.capacity_bytes.map(|capacity_bytes| {
            let driver = sources
                .replayed
                .accounts
                .find(leak.row.process, leak.local.with_layer(Layer::Driver));
            let unused_bytes = capacity_bytes
                .saturating_sub(driver.map_or(0, |id| sources.totals.of(id).peak_bytes));
            let free_bytes = sampled.and_then(|it| it.gpu(gpu)?.least_free_bytes);
            (capacity_bytes, unused_bytes.min(free_bytes.unwrap_or(u64::MAX)))
        }),
        None => sampled.and_then(|sampled| {
            let host = sampled.host(account.host)?;
            let limit_bytes = host.fullest.cgroup_limit_bytes?;
            Some((limit_bytes, limit_bytes.saturating_sub(host.pss.as_ref()?.bytes())))
        }),
    };
    let together =
        all.iter().filter(|it| it.account == *account).map(|it| u128::from(it.bytes_per_second));
    let rate = together.sum::<u128>().max(1);
    room.map_or(Outlook::Unknown, |(limit_bytes, free_bytes)| {
        let duration_ns =
            (u128::from(free_bytes) * 1_000_000_000 / rate).try_into().unwrap_or(u64::MAX);
        Outlook::FullIn { duration_ns, limit_bytes }
    })
}

fn explains(finding: &Finding, leak: &Leak) -> bool {
    let is_same_memory = match finding.problem {
        Problem::PinnedSlack { cached_bytes, .. } => {
            finding.account == leak.account && cached_bytes >= leak.row.bytes / 3
        }
        // Kept graphs also pile up small objects on the host, which are no leak of their own.
        Problem::KeptGraph { .. }
        | Problem::Garbage { .. }
        | Problem::EarlierFailure { .. }
        | Problem::ThreadStacks { .. } => {
            (finding.account.is_on_device_of(&leak.account) || !leak.account.is_on_gpu())
                && finding.bytes >= Some(leak.row.bytes / 2)
        }
        _ => false,
    };
    is_same_memory && leak.processes.iter().any(|process| finding.processes.contains(process))
}

/// Blocks that were made in an instant count as a leak only because a failure followed. They do not
/// if many of them had been freed again by then.
fn is_burst_before_failure(sources: &Sources, leak: &Leak) -> bool {
    let is_instant = leak.row.bytes < leak.bytes_per_second / 10;
    is_instant
        && sources.out_of_memory.is_some_and(|found| {
            found.account == leak.account
                && leak.processes == [found.process]
                && !found.may_have_held(leak.row.bytes)
        })
}

/// `known` are the other findings. One of those may explain the same bytes better.
pub fn leaks(
    sources: &Sources,
    mut all: Vec<Leak>,
    known: &[Finding],
    namer: &mut Namer,
) -> Vec<Finding> {
    // A CPU tensor is a heap block too, and its line's mappings may be the same bytes again.
    let of_tensors: Vec<_> = all
        .iter()
        .filter(|it| it.account.is_framework() && !it.account.is_on_gpu())
        .cloned()
        .collect();
    let is_chosen = |leak: &Leak| sources.filter.matches(sources.run, &leak.account);
    all.retain(|leak| {
        let is_same = |it: &Leak| {
            it.row.label == leak.row.label && it.row.bytes >= leak.row.bytes / 2 && is_chosen(it)
        };
        leak.account.is_on_gpu() || leak.account.is_framework() || !of_tensors.iter().any(is_same)
    });
    let is_alarming = |leak: &&Leak| {
        let peak_bytes = leak
            .processes
            .iter()
            .map(|&it| sources.peak_bytes(it, leak.local))
            .fold(0, u64::saturating_add);
        let has_failed = matches!(outlook(sources, leak, &[]), Outlook::FailedAt { .. })
            || leak.processes.iter().any(|&it| sources.run.processes[it].has_ended_badly());
        // A tool whose code is not the user's, as a compiler or a database, may well hold all that it reads.
        let is_actionable = leak.row.label.source.is_some() && leak.is_own_code
            || leak.account.is_on_gpu()
            || has_failed;
        let counts_all = has_failed || leak.clear_bytes >= LARGE_BYTES;
        matters(if counts_all { leak.clear_bytes } else { leak.piled_bytes }, peak_bytes)
            && is_actionable
            && leak.row.label.allocator.is_none()
            && !known.iter().any(|finding| explains(finding, leak))
            && !is_burst_before_failure(sources, leak)
    };
    let finding = |leak: &Leak| {
        let (process, mut row) = (leak.row.process, leak.row.clone());
        row.add_source_text(sources.run, namer);
        let held_by = holder(sources, namer, (process, leak.local), &[&row.label]);
        let (holder, is_of_activations) =
            (held_by.map(|it| it.path.clone()), leak.activation_bytes > row.bytes / 2);
        let Leak { bytes_per_second, bytes_per_step, .. } = *leak;
        // Only a census tells a branch of a graph from a saved tensor that the program keeps itself.
        let problem = match held_by.is_some_and(Holder::is_through_graph) {
            true => Problem::KeptGraph { is_evaluation: false, holder },
            false => Problem::Leak {
                bytes_per_second,
                bytes_per_step,
                outlook: outlook(sources, leak, &all),
                is_of_activations,
                holder,
            },
        };
        let finding = Finding::new(problem, leak.account.clone(), process, row.bytes, None);
        Finding { processes: leak.processes.clone(), line: Some(row), ..finding }
    };
    all.iter().filter(is_alarming).map(finding).collect()
}
