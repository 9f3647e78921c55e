//! The replay engine. Each process's records become changes of its accounts, and the changes of all
//! processes reach an `Observer` in order of time. Memory follows the live blocks and the distinct
//! stacks, not the length of the logs.

mod accounts;
mod backing;
mod books;
mod change;
mod cuda;
mod failures;
mod heap;
mod lanes;
mod mappings;
mod origins;
mod pools;
mod process;
mod tensors;
mod threads;
mod workers;

pub use accounts::{Account, Accounts};
pub use change::{Change, Event, Gauge, Kind};
pub use failures::Failure;
pub use origins::{Binary, Detail, Interner, Origin, Origins, StackNode};

use crate::run::Run;
use crossbeam_channel::Receiver;
use process::{ProcessReplay, Progress};
use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};
use workers::{Filled, Workers};

/// How many processes are decoded before their turn comes.
const STARTED_AHEAD: usize = 16;

#[derive(Clone)]
pub struct Request {
    /// Positions in `Run::processes`, rising.
    pub processes: Vec<usize>,
    pub detail: Detail,
    pub from_ns: u64,
    /// Processes are ended here, as if the run had.
    pub to_ns: u64,
}

impl Request {
    pub fn everything(run: &Run) -> Self {
        Self {
            processes: (0..run.processes.len()).collect(),
            detail: Detail::default(),
            from_ns: 0,
            to_ns: u64::MAX,
        }
    }

    pub fn with(&self, detail: Detail) -> Self {
        Self { detail, ..self.clone() }
    }
}

/// A change of an account, after it was applied.
pub struct Step<'a> {
    pub process: usize,
    /// A position in `accounts.list`.
    pub account: usize,
    pub total_bytes: u64,
    pub change: &'a Change,
    pub accounts: &'a Accounts,
}

pub trait Observer {
    /// For every `Kind` but `Event`.
    fn step(&mut self, step: &Step);

    fn event(&mut self, _process: usize, _event: Event, _change: &Change) {}

    /// The replay has reached `Request::from_ns`. What came before only set the scene.
    fn open_window(&mut self, _time_ns: u64) {}

    /// Asked now and then; true ends the replay early.
    fn has_seen_enough(&self) -> bool {
        false
    }
}

impl<A: Observer, B: Observer> Observer for (A, B) {
    #[inline(always)]
    fn step(&mut self, step: &Step) {
        self.0.step(step);
        self.1.step(step);
    }

    fn event(&mut self, process: usize, event: Event, change: &Change) {
        self.0.event(process, event, change);
        self.1.event(process, event, change);
    }

    fn open_window(&mut self, time_ns: u64) {
        self.0.open_window(time_ns);
        self.1.open_window(time_ns);
    }
}

/// What is known of a process once it is replayed.
pub struct Outcome {
    pub origins: Origins,
    pub failures: Vec<Failure>,
    pub end_ns: u64,
    pub is_complete: bool,
    pub warnings: Vec<String>,
}

pub struct Replayed {
    pub accounts: Accounts,
    /// By position in `Run::processes`.
    pub outcomes: BTreeMap<usize, Outcome>,
    pub end_ns: u64,
}

impl Replayed {
    pub fn origins(&self, process: usize) -> &Origins {
        &self.outcomes[&process].origins
    }
}

pub fn replay(run: &Run, request: &Request, observer: &mut impl Observer) -> Replayed {
    Replay::new(run, request.clone()).finish(run, observer)
}

enum Supply {
    Unstarted,
    Coming(Receiver<Filled>),
    /// Waiting or ended.
    Idle(Box<ProcessReplay>),
    Finished,
}

struct Source {
    process: usize,
    supply: Supply,
    batch: Vec<Change>,
    taken: usize,
    chunks_read: u64,
}

/// A replay that can follow processes that are still running.
pub struct Replay {
    request: Request,
    workers: Workers,
    sources: Vec<Source>,
    /// Each source that has more to give, under a time that is not after its next change.
    queue: BinaryHeap<Reverse<(u64, usize)>>,
    is_window_open: bool,
    replayed: Replayed,
}

impl Replay {
    pub fn new(run: &Run, request: Request) -> Self {
        let replayed =
            Replayed { accounts: Accounts::default(), outcomes: BTreeMap::new(), end_ns: 0 };
        let (workers, processes) =
            (Workers::start(request.processes.len()), request.processes.clone());
        let mut replay = Self {
            request,
            workers,
            sources: Vec::new(),
            queue: BinaryHeap::new(),
            is_window_open: false,
            replayed,
        };
        processes.into_iter().for_each(|process| replay.add(run, process));
        replay
    }

    pub fn add(&mut self, run: &Run, process: usize) {
        let start_ns = run.processes[process].start_ns;
        if start_ns <= self.request.to_ns {
            self.queue.push(Reverse((start_ns, self.sources.len())));
            self.sources.push(Source {
                process,
                supply: Supply::Unstarted,
                batch: Vec::new(),
                taken: 0,
                chunks_read: 0,
            });
        }
    }

    /// Takes up the waiting processes again, from the logs that `run` has for them now.
    pub fn resume(&mut self, run: &Run) {
        self.replayed.accounts.rename(run);
        for (position, source) in self.sources.iter_mut().enumerate() {
            source.supply = match std::mem::replace(&mut source.supply, Supply::Finished) {
                Supply::Idle(mut replay) => {
                    replay.resume(&run.processes[source.process]);
                    self.queue.push(Reverse((0, position)));
                    Supply::Coming(self.workers.fill(replay, Vec::new()))
                }
                other => other,
            };
        }
    }

    /// Between calls of `advance`, for any process that it has reached.
    pub fn origins(&self, process: usize) -> Option<&Origins> {
        match &self.sources.iter().find(|source| source.process == process)?.supply {
            Supply::Idle(replay) => Some(replay.origins()),
            _ => Some(&self.replayed.outcomes.get(&process)?.origins),
        }
    }

    /// Between calls of `advance`: those of a process so far, some of which it may yet get over.
    pub fn failures(&self, process: usize) -> &[Failure] {
        match self.sources.iter().find(|source| source.process == process).map(|it| &it.supply) {
            Some(Supply::Idle(replay)) => replay.failures(),
            _ => self.replayed.outcomes.get(&process).map_or(&[], |outcome| &outcome.failures),
        }
    }

    pub fn so_far(&self) -> &Replayed {
        &self.replayed
    }

    /// Replays all that there is, and leaves running processes waiting.
    pub fn advance(
        &mut self,
        run: &Run,
        observer: &mut impl Observer,
        mut on_chunks_read: impl FnMut(u64),
    ) {
        while let Some(Reverse((_, position))) = self.queue.pop() {
            let bound = self.queue.peek().map_or((u64::MAX, 0), |next| next.0);
            let source = &mut self.sources[position];
            let (batch, process) = (std::mem::take(&mut source.batch), source.process);
            let waiting = &batch[source.taken..];
            let is_due = |change: &Change| (change.time_ns, position) <= bound;
            let due = if waiting.last().is_some_and(is_due) {
                waiting.len()
            } else {
                waiting.iter().take_while(|change| is_due(change)).count()
            };
            self.deliver(run, process, &waiting[..due], observer);
            let source = &mut self.sources[position];
            source.taken += due;
            source.batch = batch;
            if source.taken == source.batch.len() {
                if observer.has_seen_enough() {
                    return self.queue.clear();
                }
                on_chunks_read(self.refill(run, position));
            }
            let source = &self.sources[position];
            self.queue.extend(
                source.batch.get(source.taken).map(|next| Reverse((next.time_ns, position))),
            );
        }
    }

    /// Gives the number of chunks read for the new batch, which is empty only if none will follow.
    fn refill(&mut self, run: &Run, position: usize) -> u64 {
        if matches!(self.sources[position].supply, Supply::Unstarted | Supply::Coming(_)) {
            for source in self.sources[position..].iter_mut().take(STARTED_AHEAD) {
                if matches!(source.supply, Supply::Unstarted) {
                    let replay =
                        Box::new(ProcessReplay::new(&run.processes[source.process], &self.request));
                    self.workers.active_count += 1;
                    source.supply = Supply::Coming(self.workers.fill(replay, Vec::new()));
                }
            }
        }
        let source = &mut self.sources[position];
        let (mut spare, earlier_chunks) = (std::mem::take(&mut source.batch), source.chunks_read);
        spare.clear();
        source.taken = 0;
        source.supply = match std::mem::replace(&mut source.supply, Supply::Finished) {
            Supply::Coming(filled) => {
                let replay;
                (replay, source.batch) = filled.recv().expect("a worker has failed");
                source.chunks_read = replay.chunks_read();
                match replay.progress {
                    Progress::More => Supply::Coming(self.workers.fill(replay, spare)),
                    Progress::Waiting => Supply::Idle(replay),
                    Progress::Ended => {
                        self.workers.active_count -= 1;
                        self.replayed.outcomes.insert(
                            source.process,
                            replay.into_outcome(&run.processes[source.process]),
                        );
                        Supply::Finished
                    }
                }
            }
            other => other,
        };
        source.chunks_read - earlier_chunks
    }

    #[inline(always)]
    fn deliver(
        &mut self,
        run: &Run,
        process: usize,
        changes: &[Change],
        observer: &mut impl Observer,
    ) {
        let accounts = &mut self.replayed.accounts;
        for change in changes {
            if !self.is_window_open && change.time_ns >= self.request.from_ns {
                self.is_window_open = true;
                observer.open_window(self.request.from_ns);
            }
            if let Kind::Event(event) = change.kind {
                if event == Event::Failure {
                    accounts.id(run, process, change.account);
                }
                observer.event(process, event, change);
                continue;
            }
            let account = accounts.id(run, process, change.account);
            let total = &mut accounts.totals[account];
            if !matches!(change.kind, Kind::Gauge(_)) {
                *total = total.wrapping_add_signed(change.delta_bytes);
            }
            observer.step(&Step { process, account, total_bytes: *total, change, accounts });
        }
        self.replayed.end_ns =
            self.replayed.end_ns.max(changes.last().map_or(0, |last| last.time_ns));
    }

    /// Replays the rest. Processes that are still running end with the run's last event.
    pub fn finish(mut self, run: &Run, observer: &mut impl Observer) -> Replayed {
        let chunk_count =
            self.sources.iter().map(|source| run.processes[source.process].log.chunk_count()).sum();
        let mut progress = crate::progress::Progress::new(chunk_count);
        self.advance(run, observer, |chunks| progress.advance(chunks));
        for Source { process, supply, .. } in std::mem::take(&mut self.sources) {
            if let Supply::Idle(mut replay) = supply {
                let mut batch = Vec::new();
                replay.end(&mut batch, self.replayed.end_ns);
                self.deliver(run, process, &batch, observer);
                self.replayed
                    .outcomes
                    .insert(process, replay.into_outcome(&run.processes[process]));
            }
        }
        self.replayed
    }
}

/// The element at `index` of a table that grows to hold it.
#[inline(always)]
pub fn grown<T>(table: &mut Vec<T>, index: usize, filler: impl FnMut() -> T) -> &mut T {
    if table.len() <= index {
        table.resize_with(index + 1, filler);
    }
    &mut table[index]
}
