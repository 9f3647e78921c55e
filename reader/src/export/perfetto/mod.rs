//! A Perfetto trace: a counter for each account, and under each process its own counters, its
//! large blocks, its ranges and its failures.

mod counter;
mod sampled;
mod slices;
mod tracks;

use super::{Output, Subject};
use crate::names::{Key, Namer, Of};
use crate::replay::{Change, Event, Kind, Observer, Step, replay};
use crate::{FastMap, units};
use counter::{Budget, Counter};
use slices::Slices;
use std::io;
use tracks::{Holds, Track, Tracks};

/// The viewer runs in a browser, and loads this many with ease.
const MAX_POINTS: u64 = 2_000_000;
const MIN_POINTS_PER_COUNTER: u64 = 200;
const MAX_BLOCK_SLICES_PER_ACCOUNT: u64 = 50_000;
/// A block is large if this many of it make up its account's peak.
const LARGE_BLOCKS_PER_PEAK: u64 = 200;

/// One process's part of one account.
struct Share {
    total_bytes: u64,
    /// A lone process has none, as the account's is the same.
    counter: Option<Counter>,
    large_bytes: u64,
    blocks: Slices,
}

struct ProcessTracks {
    group: Track,
    ranges: Slices,
    failures: Option<Track>,
    shares: Vec<(usize, Share)>,
}

struct Exporter<'a, 'out, 'run> {
    subject: &'a Subject<'a>,
    namer: &'a mut Namer<'run>,
    tracks: Tracks<'out>,
    /// By account, each with its total.
    merged: Vec<Option<(Counter, u64)>>,
    processes: FastMap<usize, ProcessTracks>,
    /// Ranges and large blocks from before the window, by process, account and key.
    carried: std::collections::BTreeMap<(usize, Option<usize>, u64), Change>,
    is_in_window: bool,
}

pub fn write(out: Output, subject: &Subject, namer: &mut Namer) -> io::Result<()> {
    let Subject { run, request, replayed, totals, is_chosen } = subject;
    let (mut tracks, accounts) = (Tracks::new(out), &replayed.accounts);
    let share_count: usize = request.processes.iter().map(|&id| totals.of_process(id).len()).sum();
    let budget = Budget {
        max_points: (MAX_POINTS / (accounts.list.len() + share_count).max(1) as u64)
            .max(MIN_POINTS_PER_COUNTER),
        span_ns: replayed.end_ns - request.from_ns,
    };
    let merged = (0..accounts.list.len()).map(|id| {
        let name = accounts.list[id].label(run);
        is_chosen[id].then(|| (Counter::add(&mut tracks, None, &name, &totals.of(id), budget), 0))
    });
    let merged = merged.collect();
    let processes = request.processes.iter();
    let processes =
        processes.map(|&id| (id, add_process(&mut tracks, subject, id, budget))).collect();
    sampled::write(&mut tracks, subject);
    let carried = Default::default();
    let mut exporter =
        Exporter { subject, namer, tracks, merged, processes, carried, is_in_window: false };
    replay(run, request, &mut exporter);
    let Exporter { mut tracks, merged, mut processes, .. } = exporter;
    merged.into_iter().flatten().for_each(|(mut counter, _)| counter.flush(&mut tracks));
    for process in request.processes.iter().filter_map(|id| processes.remove(id)) {
        let counters = process.shares.into_iter().filter_map(|(_, share)| share.counter);
        counters.for_each(|mut counter| counter.flush(&mut tracks));
    }
    tracks.status
}

fn add_process(tracks: &mut Tracks, subject: &Subject, id: usize, budget: Budget) -> ProcessTracks {
    let (run, accounts) = (subject.run, &subject.replayed.accounts);
    let process = &run.processes[id];
    let rank = process.rank().map(|rank| format!("rank {rank}: ")).unwrap_or_default();
    let host = match run.hosts.len() {
        1 => String::new(),
        _ => format!(" on {}, times approximate", process.info.host),
    };
    let group = tracks.add(None, &format!("{rank}{}{host}", process.label()), Holds::Events);
    let shares = subject.totals.of_process(id).iter().filter_map(|(local, figures)| {
        let account = accounts.find(id, *local).filter(|&account| subject.is_chosen[account])?;
        let (name, whole) = (accounts.list[account].label(run), subject.totals.of(account));
        let large_bytes = (figures.peak_bytes / LARGE_BLOCKS_PER_PEAK)
            .max(whole.allocated_bytes / MAX_BLOCK_SLICES_PER_ACCOUNT)
            .max(1);
        let counter = (subject.request.processes.len() > 1).then(|| {
            let name = format!("{name} of {}", process.info.pid);
            Counter::add(tracks, Some(group), &name, figures, budget)
        });
        let blocks =
            Slices::new(group, format!("{name}: blocks from {}", units::bytes(large_bytes)));
        Some((account, Share { total_bytes: 0, counter, large_bytes, blocks }))
    });
    let (shares, ranges) = (shares.collect(), Slices::new(group, "ranges".into()));
    ProcessTracks { group, ranges, failures: None, shares }
}

impl ProcessTracks {
    fn share(&mut self, account: usize) -> Option<&mut Share> {
        self.shares.iter_mut().find(|share| share.0 == account).map(|share| &mut share.1)
    }

    /// An account's large blocks, or with none the ranges.
    fn slices(&mut self, account: Option<usize>) -> Option<&mut Slices> {
        match account {
            Some(account) => Some(&mut self.share(account)?.blocks),
            None => Some(&mut self.ranges),
        }
    }
}

impl Exporter<'_, '_, '_> {
    fn line(&mut self, process: usize, origin: u32) -> String {
        let of = Of { process, origins: self.subject.replayed.origins(process) };
        self.namer.label(of, origin, Key::Line).name
    }

    fn begin_slice(&mut self, process: usize, account: Option<usize>, change: Change) {
        if !self.is_in_window {
            self.carried.insert((process, account, change.key), change);
            return;
        }
        let bytes = account.map(|_| change.delta_bytes.unsigned_abs());
        let name = match bytes {
            Some(bytes) => format!("{} {}", units::bytes(bytes), self.line(process, change.origin)),
            None => {
                let origins = self.subject.replayed.origins(process);
                origins.names.get(origins.ranges.get(change.origin).name).clone()
            }
        };
        if let Some(slices) = self.processes.get_mut(&process).and_then(|p| p.slices(account)) {
            let track = slices.open(&mut self.tracks, change.key);
            self.tracks.begin(track, change.time_ns, &name, bytes);
        }
    }

    fn end_slice(&mut self, process: usize, account: Option<usize>, change: &Change) {
        self.carried.remove(&(process, account, change.key));
        if let Some(slices) = self.processes.get_mut(&process).and_then(|p| p.slices(account)) {
            slices.end(&mut self.tracks, change.key, change.time_ns);
        }
    }

    fn add_failure(&mut self, process: usize, change: &Change) {
        let Subject { run, replayed, is_chosen, .. } = self.subject;
        let failures = &replayed.outcomes[&process].failures;
        let found = failures.binary_search_by_key(&change.key, |failure| failure.number);
        let account = replayed.accounts.find(process, change.account).filter(|&id| is_chosen[id]);
        let (Ok(failure), Some(account)) = (found.map(|at| &failures[at]), account) else { return };
        let name = format!(
            "{} failed in {}{} at {}",
            units::bytes(failure.bytes),
            replayed.accounts.list[account].label(run),
            if failure.is_recovered { " (recovered)" } else { "" },
            self.line(process, failure.origin)
        );
        if let Some(ProcessTracks { group, failures, .. }) = self.processes.get_mut(&process) {
            let add = || self.tracks.add(Some(*group), "failed allocations", Holds::Events);
            let track = *failures.get_or_insert_with(add);
            self.tracks.instant(track, change.time_ns, &name, failure.bytes);
        }
    }
}

impl Observer for Exporter<'_, '_, '_> {
    fn step(&mut self, &Step { process, account, total_bytes, change, .. }: &Step) {
        let share = self.processes.get_mut(&process).and_then(|process| process.share(account));
        let (Some(share), Some((counter, merged_bytes))) = (share, &mut self.merged[account])
        else {
            return;
        };
        if matches!(change.kind, Kind::Gauge(_) | Kind::Anomaly) {
            return;
        }
        *merged_bytes = total_bytes;
        share.total_bytes = share.total_bytes.wrapping_add_signed(change.delta_bytes);
        // What is held when the run ends was never given back, and the curve ends at that level.
        let is_after_run =
            change.kind == Kind::Abandon && change.time_ns >= self.subject.replayed.end_ns;
        if self.is_in_window && !is_after_run {
            counter.set(&mut self.tracks, change.time_ns, total_bytes);
            if let Some(own) = &mut share.counter {
                own.set(&mut self.tracks, change.time_ns, share.total_bytes);
            }
        }
        match change.kind {
            Kind::Allocate if change.delta_bytes.unsigned_abs() >= share.large_bytes => {
                self.begin_slice(process, Some(account), *change)
            }
            Kind::Free => self.end_slice(process, Some(account), change),
            _ => {}
        }
    }

    fn event(&mut self, process: usize, event: Event, change: &Change) {
        match event {
            Event::RangeOpen => self.begin_slice(process, None, *change),
            Event::RangeClose => self.end_slice(process, None, change),
            Event::Failure if self.is_in_window => self.add_failure(process, change),
            Event::Failure => {}
            Event::End => {
                self.carried.retain(|slice, _| slice.0 != process);
                if let Some(ProcessTracks { ranges, shares, .. }) = self.processes.get_mut(&process)
                {
                    let all = shares.iter_mut().map(|(_, share)| &mut share.blocks).chain([ranges]);
                    all.for_each(|slices| slices.end_all(&mut self.tracks, change.time_ns));
                }
            }
        }
    }

    fn open_window(&mut self, time_ns: u64) {
        self.is_in_window = true;
        for (counter, total_bytes) in self.merged.iter_mut().flatten() {
            counter.set(&mut self.tracks, time_ns, *total_bytes);
        }
        for (_, share) in self.processes.values_mut().flat_map(|process| &mut process.shares) {
            if let Some(own) = &mut share.counter {
                own.set(&mut self.tracks, time_ns, share.total_bytes);
            }
        }
        for ((process, account, _), change) in std::mem::take(&mut self.carried) {
            self.begin_slice(process, account, Change { time_ns, ..change });
        }
    }

    fn has_seen_enough(&self) -> bool {
        self.tracks.status.is_err()
    }
}
