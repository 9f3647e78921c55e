//! A Perfetto trace: a counter for each account, and under each process its own counters, its
//! large blocks, its ranges, its steps and phases, and its failures.

mod counter;
mod sampled;
mod slices;
mod tracks;

use super::Output;
use counter::{Budget, Counter};
use memhook_common::units;
use memhook_engine::query::{Key, Share, TENSOR_KEYS, Trace, TraceEvent};
use memhook_engine::run::Run;
use memhook_format::record::Phase;
use slices::Slices;
use std::collections::BTreeMap;
use std::io;
use tracks::{Holds, Track, Tracks};

/// The viewer runs in a browser, and loads this many with ease.
const MAX_POINTS: u64 = 2_000_000;
const MIN_POINTS_PER_COUNTER: u64 = 200;

struct ProcessTracks {
    group: Track,
    /// By account. A lone process has none, as the accounts' are the same.
    counters: BTreeMap<usize, Counter>,
    /// An account's large blocks, and under none the ranges.
    slices: BTreeMap<Option<usize>, Slices>,
    failures: Option<Track>,
    phases: Slices,
    /// With their keys in `phases`, in order of beginning.
    open_phases: Vec<(Phase, u64)>,
}

struct Exporter<'a> {
    run: &'a Run,
    tracks: Tracks<'a>,
    /// By account.
    counters: BTreeMap<usize, Counter>,
    processes: BTreeMap<usize, ProcessTracks>,
}

pub fn write(out: Output, run: &Run, trace: &mut Trace) -> io::Result<()> {
    let counter_count = trace.accounts.len() + trace.shares.values().map(Vec::len).sum::<usize>();
    let max_points = (MAX_POINTS / counter_count.max(1) as u64).max(MIN_POINTS_PER_COUNTER);
    let (mut tracks, budget) = (Tracks::new(out), Budget { max_points, span_ns: trace.span_ns });
    let mark = if run.is_simulated() { " (simulated)" } else { "" };
    let counters = trace.accounts.iter().map(|(&id, it)| {
        (
            id,
            Counter::add(
                &mut tracks,
                None,
                &(it.account.label(run) + mark),
                it.change_count,
                budget,
            ),
        )
    });
    let counters = counters.collect();
    let processes =
        trace.shares.keys().map(|&id| (id, add_process(&mut tracks, run, trace, id, budget)));
    let processes = processes.collect();
    sampled::write(&mut tracks, run, &trace.sampled);
    let mut exporter = Exporter { run, tracks, counters, processes };
    trace.for_each_event(&mut |time_ns, event| {
        exporter.take(time_ns, event);
        std::mem::replace(&mut exporter.tracks.status, Ok(()))
    })?;
    let Exporter { mut tracks, counters, processes, .. } = exporter;
    let of_processes = processes.into_values().flat_map(|process| process.counters);
    counters
        .into_iter()
        .chain(of_processes)
        .for_each(|(_, mut counter)| counter.flush(&mut tracks));
    tracks.status
}

fn add_process(
    tracks: &mut Tracks,
    run: &Run,
    trace: &Trace,
    id: usize,
    budget: Budget,
) -> ProcessTracks {
    let process = &run.processes[id];
    let rank = process.rank().map(|rank| format!("rank {rank}: ")).unwrap_or_default();
    let host = match run.hosts.len() {
        1 => String::new(),
        _ => format!(" on {}, times approximate", process.info.host),
    };
    let group = tracks.add(None, &format!("{rank}{}{host}", process.label()), Holds::Events);
    let (mut counters, mut slices) = (BTreeMap::new(), BTreeMap::new());
    slices.insert(None, Slices::new(group, "ranges".into()));
    for &Share { account, change_count, large_bytes } in &trace.shares[&id] {
        let label = trace.accounts[&account].account.label(run);
        if trace.shares.len() > 1 {
            let name = format!("{label} of {}", process.info.pid);
            counters
                .insert(account, Counter::add(tracks, Some(group), &name, change_count, budget));
        }
        let name = format!("{label}: blocks from {}", units::bytes(large_bytes));
        slices.insert(Some(account), Slices::new(group, name));
    }
    let inferred = if trace.is_inferred { " (inferred)" } else { "" };
    let mut steps = Slices::new(group, format!("steps{inferred}"));
    for &[number, start_ns, end_ns] in &trace.steps[&id] {
        let track = steps.open(tracks, number);
        tracks.begin(track, start_ns, &format!("step {number}"), None);
        steps.end(tracks, number, end_ns, &[]);
    }
    let phases = Slices::new(group, format!("phases{inferred}"));
    ProcessTracks { group, counters, slices, failures: None, phases, open_phases: Vec::new() }
}

impl Exporter<'_> {
    fn take(&mut self, time_ns: u64, event: TraceEvent) -> Option<()> {
        let Self { run, tracks, counters, processes } = self;
        match event {
            TraceEvent::Total { account, bytes } => {
                counters.get_mut(&account)?.set(tracks, time_ns, bytes)
            }
            TraceEvent::ProcessTotal { process, account, bytes } => {
                processes.get_mut(&process)?.counters.get_mut(&account)?.set(tracks, time_ns, bytes)
            }
            TraceEvent::SliceBegins { process, account, key, name, bytes } => {
                let track =
                    processes.get_mut(&process)?.slices.get_mut(&account)?.open(tracks, key);
                let size = bytes.map(|bytes| units::bytes(bytes) + " ").unwrap_or_default();
                tracks.begin(track, time_ns, &(size + name), bytes);
            }
            TraceEvent::SliceEnds { process, account, key } => processes
                .get_mut(&process)?
                .slices
                .get_mut(&account)?
                .end(tracks, key, time_ns, &[]),
            TraceEvent::TensorEnds { process, account, key, labels } => {
                let labels: Vec<_> = TENSOR_KEYS.map(Key::name).into_iter().zip(labels).collect();
                processes
                    .get_mut(&process)?
                    .slices
                    .get_mut(&Some(account))?
                    .end(tracks, key, time_ns, &labels)
            }
            TraceEvent::PhaseBegins { process, phase } => {
                let ProcessTracks { phases, open_phases, .. } = processes.get_mut(&process)?;
                let key = open_phases.last().map_or(0, |last| last.1 + 1);
                open_phases.push((phase, key));
                let track = phases.open(tracks, key);
                tracks.begin(track, time_ns, phase.name(), None);
            }
            TraceEvent::PhaseEnds { process, phase } => {
                let ProcessTracks { phases, open_phases, .. } = processes.get_mut(&process)?;
                let position = open_phases.iter().rposition(|open| open.0 == phase)?;
                phases.end(tracks, open_phases.remove(position).1, time_ns, &[]);
            }
            TraceEvent::Failure { process, account, bytes, is_recovered, line } => {
                let ProcessTracks { group, failures, .. } = processes.get_mut(&process)?;
                let add = || tracks.add(Some(*group), "failed allocations", Holds::Events);
                let (track, size) = (*failures.get_or_insert_with(add), units::bytes(bytes));
                let outcome = if is_recovered { " (recovered)" } else { "" };
                let name = format!("{size} failed in {}{outcome} at {line}", account.label(run));
                tracks.instant(track, time_ns, &name, bytes);
            }
            TraceEvent::ProcessEnds { process } => {
                let ProcessTracks { slices, phases, .. } = processes.get_mut(&process)?;
                let all = slices.values_mut().chain([phases]);
                all.for_each(|slices| slices.end_all(tracks, time_ns))
            }
        }
        Some(())
    }
}
