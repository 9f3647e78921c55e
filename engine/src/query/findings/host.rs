//! Host memory that no block accounts for: `allocator_slack`, `copy_on_write` and `own_allocator`.

use super::tensors::pinning_line;
use super::{Finding, MIB, Problem};
use crate::analysis::{AroundSample, Held, ProcessReading};
use crate::log::LocalAccount;
use crate::names::{Allocator, Key, Label, Namer};
use crate::query::leaks::Leak;
use crate::query::sources::Sources;
use crate::replay::MALLOC_MAPS_FROM_BYTES;
use memhook_format::record::{Layer, Place};
use std::collections::BTreeMap;

const HEAP: LocalAccount = LocalAccount::on_host(Layer::Heap);
const MMAP: LocalAccount = LocalAccount::on_host(Layer::Mmap);
const MIN_BYTES: u64 = 32 * MIB;
const MIN_ARENA_BYTES: u64 = 16 * MIB;
const MIN_SLACK_NS: u64 = 150_000_000;

/// Its samples, each with what it had asked for then. None if that is not known in full.
fn samples(sources: &Sources, id: usize) -> Vec<(ProcessReading, AroundSample)> {
    let process = &sources.run.processes[id];
    let is_known = process.sees_heap()
        && sources.processes[&id].is_complete
        && sources.filter.may_match_host();
    let of_process = sources.samples.filter(|_| is_known).and_then(|(sampled, levels)| {
        let readings = sampled.host(process.host)?.by_pid.get(&process.info.pid)?.iter();
        Some(readings.filter_map(|it| Some((*it, levels.around(id, it.time_ns)?))).collect())
    });
    of_process.unwrap_or_default()
}

/// A process that was killed has lived at least until its last sample.
fn last_seen_ns(sources: &Sources, process: usize) -> u64 {
    let sampled_ns = samples(sources, process).last().map_or(0, |it| it.0.time_ns);
    sources.processes[&process].time_ns.max(sampled_ns)
}

/// What a process held at an account's peak, apart from its imports.
fn held_at_peak(
    sources: &Sources,
    process: usize,
    local: LocalAccount,
    namer: &mut Namer,
) -> Vec<Held> {
    let account = sources.replayed.accounts.find(process, local);
    let mut held = account.map(|id| sources.at_peak.of_process(id, process)).unwrap_or_default();
    held.retain(|it| !namer.is_import(sources.of(process), it.origin));
    held
}

pub fn allocator_slack(sources: &Sources, process: usize, namer: &mut Namer) -> Option<Finding> {
    let (about, so_far) = (&sources.run.processes[process], sources.processes[&process]);
    // A forked process has blocks that its log does not, and any program frees much as it shuts down.
    about.info.forked_from.is_none().then_some(())?;
    let work_end_ns = sources.growth.of(process)?.work_end_ns().unwrap_or(u64::MAX);
    let slack_bytes = |(reading, asked): &(ProcessReading, AroundSample)| {
        asked.free_in_malloc_bytes(reading).unwrap_or(0)
    };
    let mut wasteful = samples(sources, process);
    // What the heap needs again later is no waste.
    wasteful.retain(|sample @ (reading, asked)| {
        let least_bytes = MIN_BYTES
            .max(asked.later_heap_bytes.saturating_mul(2))
            .max(reading.anonymous_bytes / 5 * 2);
        reading.time_ns <= work_end_ns && slack_bytes(sample) >= least_bytes
    });
    let span_ns = wasteful.last()?.0.time_ns.saturating_sub(wasteful.first()?.0.time_ns);
    (span_ns >= MIN_SLACK_NS.max(so_far.time_ns.saturating_sub(about.start_ns) / 20))
        .then_some(())?;
    let worst @ (reading, asked) = wasteful.iter().max_by_key(|it| slack_bytes(it))?;
    let bytes = slack_bytes(worst);
    let line = pinning_line(sources, process, namer, &so_far.evidence.heap_pins.most)
        .filter(|it| it.1 >= bytes / 3);
    let problem = Problem::AllocatorSlack {
        heap_bytes: asked.heap_bytes,
        resident_bytes: reading.anonymous_bytes,
    };
    Some(Finding::new(problem, sources.account(process, HEAP), process, bytes, line.map(|it| it.0)))
}

/// The line that made what the workers copy, most likely: the one with most small objects. Any line
/// may open an arena for those, so it must keep a container in the heap too.
fn copied_line(
    sources: &Sources,
    parent: usize,
    copied_bytes: u64,
    namer: &mut Namer,
) -> Option<Label> {
    let (of, mut lines) = (sources.of(parent), BTreeMap::<Label, [u64; 2]>::new());
    for held in held_at_peak(sources, parent, HEAP, namer) {
        let [small, all] = lines.entry(namer.label(of, held.origin, Key::Line)).or_default();
        *small += if held.bytes / held.blocks < MALLOC_MAPS_FROM_BYTES { held.bytes } else { 0 };
        *all += held.bytes;
    }
    lines.retain(|_, [_, all]| *all >= copied_bytes / 500);
    for held in held_at_peak(sources, parent, MMAP, namer) {
        if let Some(sums) = lines.get_mut(&namer.running_line(of, held.origin)) {
            *sums = sums.map(|sum| sum + held.bytes);
        }
    }
    let largest = |part: usize| {
        lines.iter().max_by_key(|it| it.1[part]).filter(|it| it.1[part] >= copied_bytes / 4)
    };
    Some(largest(0).or(largest(1))?.0.clone())
}

/// One for each process that has such workers.
pub fn copies_on_write(sources: &Sources, namer: &mut Namer) -> Vec<Finding> {
    // By parent and worker: from when to when it had them, and how many bytes.
    let mut copies = BTreeMap::<usize, Vec<(usize, [u64; 2], u64)>>::new();
    for &worker in sources.processes.keys() {
        let about = &sources.run.processes[worker];
        let Some(parent) =
            about.parent.filter(|it| about.is_fork() && sources.processes.contains_key(it))
        else {
            continue;
        };
        // Once the parent has gone, all its pages are the worker's alone.
        let parent_end_ns = last_seen_ns(sources, parent);
        let copied = samples(sources, worker).into_iter().filter_map(|(reading, asked)| {
            let least_bytes = MIN_BYTES.max(reading.anonymous_bytes / 20 * 3);
            asked
                .copied_bytes(&reading)
                .filter(|&it| it >= least_bytes && reading.time_ns <= parent_end_ns)
        });
        if let Some(bytes) = copied.max() {
            copies.entry(parent).or_default().push((
                worker,
                [about.start_ns, last_seen_ns(sources, worker)],
                bytes,
            ));
        }
    }
    let finding = |(parent, workers): (usize, Vec<(usize, [u64; 2], u64)>)| {
        // A loader forks new workers for each epoch, and only those that live together add up.
        let at = |time_ns: u64| {
            workers.iter().filter(move |(_, [from, to], _)| (*from..=*to).contains(&time_ns))
        };
        let sum_at = |time_ns: u64| at(time_ns).map(|it| it.2).fold(0, u64::saturating_add);
        let time_ns = workers.iter().map(|it| it.1[0]).max_by_key(|&it| sum_at(it))?;
        let label = copied_line(sources, parent, at(time_ns).map(|it| it.2).max()?, namer);
        let line = label.map(|label| sources.row(namer, parent, label));
        let finding = Finding::new(
            Problem::CopyOnWrite,
            sources.account(parent, HEAP),
            parent,
            sum_at(time_ns),
            line,
        );
        Some(Finding { processes: at(time_ns).map(|it| it.0).collect(), ..finding })
    };
    copies.into_iter().filter_map(finding).collect()
}

fn own_allocator(
    sources: &Sources,
    process: usize,
    leaks: &[Leak],
    namer: &mut Namer,
) -> Option<Finding> {
    let (of, mut arenas) = (sources.of(process), BTreeMap::<Allocator, u64>::new());
    (sources.peak_bytes(process, MMAP) >= MIN_ARENA_BYTES).then_some(())?;
    for held in held_at_peak(sources, process, MMAP, namer) {
        // With no setting and no line of the user's, there is nothing to do about it.
        if namer.is_own_code(of, held.origin)
            && let Some(allocator) = namer.label(of, held.origin, Key::Line).allocator
            && (allocator.setting().is_some()
                || namer.running_line(of, held.origin).source.is_some())
        {
            *arenas.entry(allocator).or_default() += held.bytes;
        }
    }
    let (allocator, own_bytes) = arenas.into_iter().max_by_key(|it| it.1)?;
    let heap_bytes: u64 =
        held_at_peak(sources, process, HEAP, namer).iter().map(|it| it.bytes).sum();
    let peaks = sources.totals.of_process(process).iter().filter(|it| it.0.place() != Place::Host);
    let seen_bytes = peaks.map(|it| it.1.peak_bytes).fold(heap_bytes, u64::max);
    let is_own =
        |it: &&Leak| it.row.label.allocator == Some(allocator) && it.processes.contains(&process);
    let bytes_per_second =
        leaks.iter().find(is_own).filter(|it| it.clear_bytes > 0).map(|it| it.bytes_per_second);

    let held = sources
        .at_peak
        .of_process(sources.replayed.accounts.find(process, MMAP)?, process)
        .into_iter();
    let is_its = |it: &Held| namer.label(of, it.origin, Key::Line).allocator == Some(allocator);
    let bytes: u64 = held.filter(is_its).map(|it| it.bytes).sum();
    // Some allocators map a GiB at their first use. Samples tell how much of that was ever touched.
    let touched =
        samples(sources, process).into_iter().filter(|(_, asked)| asked.mapped_bytes >= bytes);
    let touched: Vec<_> = touched
        .map(|(reading, asked)| reading.anonymous_bytes.saturating_sub(asked.heap_bytes))
        .collect();
    let used_bytes = match touched.iter().max() {
        Some(&most_bytes) if allocator != Allocator::Pymalloc && touched.len() > 1 => {
            most_bytes.saturating_sub(MIN_BYTES).min(own_bytes)
        }
        _ => own_bytes,
    };
    // Objects that are loaded once for forked workers to share are as they should be.
    let has_workers = || {
        sources
            .processes
            .keys()
            .map(|&it| &sources.run.processes[it])
            .any(|it| it.parent == Some(process) && it.is_fork())
    };
    (used_bytes >= MIN_ARENA_BYTES.max(seen_bytes)
        && (bytes_per_second.is_some() || !has_workers()))
    .then_some(())?;
    let problem = Problem::OwnAllocator { allocator, bytes_per_second };
    Some(Finding::new(problem, sources.account(process, MMAP), process, bytes, None))
}

pub fn own_allocators(sources: &Sources, leaks: &[Leak], namer: &mut Namer) -> Vec<Finding> {
    sources
        .processes
        .keys()
        .filter_map(|&process| own_allocator(sources, process, leaks, namer))
        .collect()
}
