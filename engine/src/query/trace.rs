//! A run as a trace viewer shows it: totals, large blocks, ranges, steps and failures over time.

use super::rows::tensor_labels;
use super::selection::{Pass, Selection};
use crate::analysis::{Figures, RowsFor, Sampled};
use crate::names::{Key, Namer};
use crate::replay::{Account, Change, Detail, Event, Kind, Observer, Stacks, Step};
use anyhow::Result;
use memhook_common::grown;
use memhook_format::record::Phase;
use std::collections::BTreeMap;
use std::io;

/// Of each sampled series: seven hours at the default interval.
const MAX_READINGS: usize = 1 << 18;

const MAX_LARGE_BLOCKS_PER_ACCOUNT: u64 = 50_000;
/// A block is large if this many of it make up its account's peak.
const LARGE_BLOCKS_PER_PEAK: u64 = 200;

pub struct Trace<'a> {
    pub span_ns: u64,
    /// By id, the chosen ones.
    pub accounts: BTreeMap<usize, TraceAccount>,
    /// By process.
    pub shares: BTreeMap<usize, Vec<Share>>,
    /// Of the chosen devices.
    pub sampled: Sampled,
    /// By process: each step's number, start and end.
    pub steps: BTreeMap<usize, Vec<[u64; 3]>>,
    pub is_inferred: bool,
    pass: Pass<'a, ()>,
    namer: Namer,
}

pub struct TraceAccount {
    pub account: Account,
    pub change_count: u64,
}

/// One process's part of one account.
pub struct Share {
    pub account: usize,
    pub change_count: u64,
    /// Blocks from this size begin and end in the trace.
    pub large_bytes: u64,
}

/// A slice is a large block of an account, or with no account a range. Keys tell open ones apart.
pub enum TraceEvent<'a> {
    Total {
        account: usize,
        bytes: u64,
    },
    ProcessTotal {
        process: usize,
        account: usize,
        bytes: u64,
    },
    /// `name` is the range's, or the block's line.
    SliceBegins {
        process: usize,
        account: Option<usize>,
        key: u64,
        name: &'a str,
        bytes: Option<u64>,
    },
    /// Also comes for blocks that never began a slice.
    SliceEnds {
        process: usize,
        account: Option<usize>,
        key: u64,
    },
    Failure {
        process: usize,
        account: &'a Account,
        bytes: u64,
        is_recovered: bool,
        line: &'a str,
    },
    /// What a large tensor has turned out to be, under the `TENSOR_KEYS`. It ends its slice.
    TensorEnds {
        process: usize,
        account: usize,
        key: u64,
        labels: [String; 4],
    },
    PhaseBegins {
        process: usize,
        phase: Phase,
    },
    /// Of the latest that has begun.
    PhaseEnds {
        process: usize,
        phase: Phase,
    },
    ProcessEnds {
        process: usize,
    },
}

/// Gets each event after its time.
type Sink<'a> = &'a mut dyn FnMut(u64, TraceEvent) -> io::Result<()>;

pub fn trace<'a>(selection: &Selection<'a>) -> Result<Trace<'a>> {
    let detail =
        Detail { range_events: true, traits: true, shapes: true, ..Detail::of(Stacks::Lines) };
    let (whole, selection) = (selection, &selection.recent());
    let (pass, steps) = selection.pass(detail, || selection.steps_with_rows(RowsFor::All))?.split();
    let steps_of = |process| {
        let shown = steps.spans(process).iter().filter(|it| it.end_ns >= selection.request.from_ns);
        (
            process,
            shown
                .map(|it| [it.number, it.start_ns.max(selection.request.from_ns), it.end_ns])
                .collect(),
        )
    };
    let steps = selection.processes().iter().copied().map(steps_of).collect();
    pass.default_account()?;
    let change_count = |figures: &Figures| figures.allocations + figures.frees;
    let accounts: BTreeMap<_, _> = (pass.candidates().into_iter())
        .map(|it| {
            let change_count = change_count(&pass.totals.of(it.id));
            (it.id, TraceAccount { account: it.account.clone(), change_count })
        })
        .collect();
    let shares_of = |process: usize| {
        let shares = pass.totals.of_process(process).iter().filter_map(|(local, figures)| {
            let account = pass
                .replayed
                .accounts
                .find(process, *local)
                .filter(|id| accounts.contains_key(id))?;
            let large_bytes = (figures.peak_bytes / LARGE_BLOCKS_PER_PEAK)
                .max(pass.totals.of(account).allocated_bytes / MAX_LARGE_BLOCKS_PER_ACCOUNT)
                .max(1);
            Some(Share { account, change_count: change_count(figures), large_bytes })
        });
        (process, shares.collect())
    };
    let shares = selection.processes().iter().copied().map(shares_of).collect();
    let is_shown = |is_on_device: &dyn Fn(&Account) -> bool| {
        selection.accounts.is_empty() || accounts.values().any(|it| is_on_device(&it.account))
    };
    let mut sampled = Sampled::of_each(selection.run, &[&whole.request], MAX_READINGS).remove(0);
    sampled.hosts.retain(|of| is_shown(&|it| !it.is_on_gpu() && it.host == of.host));
    sampled.gpus.retain(|of| is_shown(&|it| it.gpu == Some(of.gpu)));
    let span_ns = pass.replayed.end_ns - whole.request.from_ns;
    let pass = Pass { selection: whole.clone(), ..pass };
    let (is_inferred, namer) = (selection.is_inferred(), selection.namer());
    Ok(Trace { span_ns, accounts, shares, sampled, steps, is_inferred, pass, namer })
}

impl Trace<'_> {
    pub fn for_each_event(&mut self, sink: Sink) -> io::Result<()> {
        for &account in self.accounts.keys() {
            let total = |bytes| TraceEvent::Total { account, bytes };
            self.pass
                .outline(account)
                .iter()
                .try_for_each(|it| sink(it.time_ns, total(it.bytes)))?;
        }
        let mut levels = Vec::new();
        for (&process, shares) in &self.shares {
            let level =
                |it: &Share| Level { account: it.account, large_bytes: it.large_bytes, bytes: 0 };
            *grown(&mut levels, process, Vec::new) = shares.iter().map(level).collect();
        }
        let mut tracer = Tracer {
            pass: &self.pass,
            namer: &mut self.namer,
            totals: self.accounts.keys().map(|&id| (id, 0)).collect(),
            levels,
            carried: BTreeMap::new(),
            tensors: BTreeMap::new(),
            is_in_window: false,
            sink,
            status: Ok(()),
        };
        self.pass.again(&mut tracer);
        tracer.status
    }

    pub fn warnings(&self) -> Vec<String> {
        self.pass.warnings(&self.namer)
    }
}

#[derive(Clone, Copy)]
struct Level {
    account: usize,
    large_bytes: u64,
    bytes: u64,
}

struct Tracer<'a> {
    pass: &'a Pass<'a, ()>,
    namer: &'a mut Namer,
    /// By chosen account, until the window opens.
    totals: BTreeMap<usize, u64>,
    /// By process.
    levels: Vec<Vec<Level>>,
    /// Ranges and large blocks from before the window, by process, account and key.
    carried: BTreeMap<(usize, Option<usize>, u64), Change>,
    /// The large live ones, by process and key: their account and latest origin.
    tensors: BTreeMap<(usize, u64), (usize, u32)>,
    is_in_window: bool,
    sink: Sink<'a>,
    status: io::Result<()>,
}

impl Tracer<'_> {
    fn give(&mut self, time_ns: u64, event: TraceEvent) {
        if self.is_in_window && self.status.is_ok() {
            self.status = (self.sink)(time_ns, event);
        }
    }

    fn begin_slice(&mut self, process: usize, account: Option<usize>, change: Change) {
        if !self.is_in_window {
            self.carried.insert((process, account, change.key), change);
            return;
        }
        let (of, bytes) =
            (self.pass.of(process), account.map(|_| change.delta_bytes.unsigned_abs()));
        let name = &match account {
            Some(_) => self.namer.label(of, change.origin, Key::Line).name,
            None => of.origins.range_name(change.origin).into(),
        };
        self.give(
            change.time_ns,
            TraceEvent::SliceBegins { process, account, key: change.key, name, bytes },
        );
    }

    fn end_slice(&mut self, process: usize, account: Option<usize>, change: &Change) {
        self.carried.remove(&(process, account, change.key));
        self.give(change.time_ns, TraceEvent::SliceEnds { process, account, key: change.key });
    }

    fn end_tensor(
        &mut self,
        time_ns: u64,
        (process, key): (usize, u64),
        (account, origin): (usize, u32),
    ) {
        if let Some(labels) = tensor_labels(self.namer, self.pass.of(process), origin) {
            self.give(time_ns, TraceEvent::TensorEnds { process, account, key, labels });
        }
    }

    fn add_failure(&mut self, process: usize, change: &Change) {
        let (pass, replayed) = (self.pass, &self.pass.replayed);
        let failures = &replayed.outcomes[&process].failures;
        let found = failures.binary_search_by_key(&change.key, |failure| failure.number);
        let id = replayed
            .accounts
            .find(process, change.account)
            .filter(|id| self.totals.contains_key(id));
        let (Ok(failure), Some(id)) = (found.map(|at| &failures[at]), id) else { return };
        let line = &self.namer.label(pass.of(process), failure.origin, Key::Line).name;
        let (account, bytes, is_recovered) =
            (&replayed.accounts.list[id], failure.bytes, failure.is_recovered);
        self.give(
            change.time_ns,
            TraceEvent::Failure { process, account, bytes, is_recovered, line },
        );
    }
}

impl Observer for Tracer<'_> {
    fn step(&mut self, &Step { process, account, total_bytes, change, .. }: &Step) {
        let level = self.levels[process].iter_mut().find(|level| level.account == account);
        let Some(level) = level.filter(|_| !matches!(change.kind, Kind::Gauge(_) | Kind::Anomaly))
        else {
            return;
        };
        level.bytes = level.bytes.wrapping_add_signed(change.delta_bytes);
        let Level { large_bytes, bytes, .. } = *level;
        if !self.is_in_window {
            self.totals.insert(account, total_bytes);
        }
        // What is held when the run ends was never given back, and the curve ends at that level.
        if change.kind != Kind::Abandon || change.time_ns < self.pass.replayed.end_ns {
            self.give(change.time_ns, TraceEvent::Total { account, bytes: total_bytes });
            self.give(change.time_ns, TraceEvent::ProcessTotal { process, account, bytes });
        }
        match change.kind {
            Kind::Allocate if change.delta_bytes.unsigned_abs() >= large_bytes => {
                if change.account.is_framework() {
                    self.tensors.insert((process, change.key), (account, change.origin));
                }
                self.begin_slice(process, Some(account), *change)
            }
            Kind::Free => {
                if change.account.is_framework()
                    && self.tensors.remove(&(process, change.key)).is_some()
                {
                    self.end_tensor(
                        change.time_ns,
                        (process, change.key),
                        (account, change.origin),
                    );
                }
                self.end_slice(process, Some(account), change)
            }
            _ => {}
        }
    }

    fn event(&mut self, process: usize, event: Event, change: &Change) {
        match event {
            Event::RangeOpen => self.begin_slice(process, None, *change),
            Event::RangeClose => self.end_slice(process, None, change),
            Event::Failure if self.is_in_window => self.add_failure(process, change),
            Event::Failure | Event::Training => {}
            Event::Relabel => {
                self.tensors.entry((process, change.key)).and_modify(|it| it.1 = change.origin);
            }
            Event::PhaseBegin(phase) => {
                self.give(change.time_ns, TraceEvent::PhaseBegins { process, phase })
            }
            Event::PhaseEnd(phase) => {
                self.give(change.time_ns, TraceEvent::PhaseEnds { process, phase })
            }
            Event::End => {
                let left = self.tensors.extract_if((process, 0)..=(process, u64::MAX), |_, _| true);
                for (id, tensor) in left.collect::<Vec<_>>() {
                    self.end_tensor(change.time_ns, id, tensor);
                }
                self.carried.retain(|slice, _| slice.0 != process);
                self.give(change.time_ns, TraceEvent::ProcessEnds { process });
            }
        }
    }

    fn open_window(&mut self, time_ns: u64) {
        self.is_in_window = true;
        for (account, bytes) in self.totals.clone() {
            self.give(time_ns, TraceEvent::Total { account, bytes });
        }
        for (process, levels) in self.levels.clone().into_iter().enumerate() {
            for Level { account, bytes, .. } in levels {
                self.give(time_ns, TraceEvent::ProcessTotal { process, account, bytes });
            }
        }
        for ((process, account, _), change) in std::mem::take(&mut self.carried) {
            self.begin_slice(process, account, Change { time_ns, ..change });
        }
    }

    fn has_seen_enough(&self) -> bool {
        self.status.is_err()
    }
}
