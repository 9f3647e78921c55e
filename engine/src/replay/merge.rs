//! Merges the changes of all processes by time, and hands them to an observer.

use super::accounts::Accounts;
use super::burst::{Burst, BurstSums};
use super::change::{Change, Event, Kind};
use super::evidence::Evidence;
use super::failures::Failure;
use super::observer::{Observer, Step};
use super::origins::Origins;
use super::process::{Outcome, ProcessReplay, Progress, Saved};
use super::request::Request;
use super::workers::{Filled, Workers};
use crate::log::LocalAccount;
use crate::run::Run;
use crossbeam_channel::Receiver;
use serde::{Deserialize, Serialize};
use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};

/// How many processes are decoded before their turn comes.
const STARTED_AHEAD: usize = 16;

#[derive(Default, Serialize, Deserialize)]
pub struct Replayed {
    pub accounts: Accounts,
    /// By position in `Run::processes`.
    pub outcomes: BTreeMap<usize, Outcome>,
    pub end_ns: u64,
    pub(super) is_window_open: bool,
}

impl Replayed {
    pub fn origins(&self, process: usize) -> &Origins {
        &self.outcomes[&process].origins
    }

    pub fn process(&self, process: usize) -> Option<ProcessSoFar<'_>> {
        let Outcome { origins, failures, failure_counts, evidence, end_ns, is_complete, .. } =
            self.outcomes.get(&process)?;
        Some(ProcessSoFar {
            origins,
            failures,
            failure_counts,
            evidence,
            time_ns: *end_ns,
            is_complete: *is_complete,
        })
    }
}

/// What is known of a process, whether or not it has ended.
#[derive(Clone, Copy)]
pub struct ProcessSoFar<'a> {
    pub origins: &'a Origins,
    pub failures: &'a [Failure],
    /// With those that are not listed.
    pub failure_counts: &'a BTreeMap<LocalAccount, u64>,
    pub evidence: &'a Evidence,
    /// Of its end, or its last event.
    pub time_ns: u64,
    pub is_complete: bool,
}

pub(super) enum Supply {
    Unstarted,
    Coming(Receiver<Filled>),
    Waiting(Box<ProcessReplay>),
    Finished,
}

pub(super) struct Source {
    pub process: usize,
    pub supply: Supply,
    batch: Vec<Change>,
    taken: usize,
    chunks_read: u64,
}

/// A replay that can pause, and follow processes that are still running.
pub struct Replay {
    pub request: Request,
    pub(super) workers: Workers,
    pub(super) sources: Vec<Source>,
    /// Each source that has more to give, under a time that is not after its next change.
    queue: BinaryHeap<Reverse<(u64, usize)>>,
    pub(super) replayed: Replayed,
}

impl Replay {
    /// Of a bounded run it starts at the checkpoint. See `resuming` for what its observers must know.
    pub fn new(run: &Run, request: Request) -> Self {
        let workers = Workers::start(request.processes.len());
        let (sources, queue, replayed) = Default::default();
        let mut replay = Self { request, workers, sources, queue, replayed };
        match &run.checkpoint {
            Some(checkpoint) => replay.restore(run, checkpoint),
            None => replay.add_requested(run),
        }
        replay
    }

    pub(super) fn add_requested(&mut self, run: &Run) {
        self.request.processes.clone().into_iter().for_each(|process| self.add(run, process));
    }

    pub fn add(&mut self, run: &Run, process: usize) {
        if run.processes[process].start_ns <= self.request.to_ns
            && !self.replayed.outcomes.contains_key(&process)
        {
            let (supply, batch) = (Supply::Unstarted, Vec::new());
            self.sources.push(Source { process, supply, batch, taken: 0, chunks_read: 0 });
        }
    }

    fn waiting(&self, process: usize) -> Option<&Saved> {
        match &self.sources.iter().find(|source| source.process == process)?.supply {
            Supply::Waiting(replay) => Some(&replay.saved),
            _ => None,
        }
    }

    /// Between calls of `advance`, for any process that it has reached.
    pub fn origins(&self, process: usize) -> &Origins {
        self.waiting(process).map_or_else(|| self.replayed.origins(process), |it| &it.state.origins)
    }

    /// Between calls of `advance`. It may yet get over some of its failures.
    pub fn process(&self, process: usize) -> Option<ProcessSoFar<'_>> {
        let running = self.waiting(process).map(|Saved { state, .. }| ProcessSoFar {
            origins: &state.origins,
            failures: &state.failures.kept,
            failure_counts: &state.books.failure_counts,
            evidence: &state.evidence,
            time_ns: state.books.time_ns,
            is_complete: true,
        });
        running.or_else(|| self.replayed.process(process))
    }

    pub fn so_far(&self) -> &Replayed {
        &self.replayed
    }

    /// Replays all that the logs in `run` now have up to `pause_ns`, and leaves the rest waiting.
    pub fn advance(
        &mut self,
        run: &Run,
        observer: &mut impl Observer,
        pause_ns: u64,
        on_chunks_read: &mut dyn FnMut(u64),
    ) {
        self.resume(run, pause_ns);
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
                on_chunks_read(self.refill(run, position, observer));
            }
            let source = &self.sources[position];
            self.queue.extend(
                source.batch.get(source.taken).map(|next| Reverse((next.time_ns, position))),
            );
        }
    }

    fn resume(&mut self, run: &Run, pause_ns: u64) {
        self.workers.pause_ns = pause_ns;
        self.replayed.accounts.rename(run);
        for (position, source) in self.sources.iter_mut().enumerate() {
            let process = &run.processes[source.process];
            source.supply = match std::mem::replace(&mut source.supply, Supply::Finished) {
                Supply::Waiting(mut replay) => {
                    replay.resume(process);
                    Supply::Coming(self.workers.fill(replay, Vec::new()))
                }
                Supply::Finished => continue,
                other => other,
            };
            self.queue.push(Reverse((process.start_ns, position)));
        }
    }

    /// Gives the number of chunks read for the new batch, which is empty only if none will follow.
    fn refill(&mut self, run: &Run, position: usize, observer: &mut impl Observer) -> u64 {
        if matches!(self.sources[position].supply, Supply::Unstarted | Supply::Coming(_)) {
            for source in self.sources[position..].iter_mut().take(STARTED_AHEAD) {
                if matches!(source.supply, Supply::Unstarted) {
                    let replay = ProcessReplay::new(&run.processes[source.process], &self.request);
                    self.workers.active_count += 1;
                    source.supply = Supply::Coming(self.workers.fill(Box::new(replay), Vec::new()));
                }
            }
        }
        let source = &mut self.sources[position];
        let (mut spare, earlier_chunks) = (std::mem::take(&mut source.batch), source.chunks_read);
        spare.clear();
        source.taken = 0;
        let Supply::Coming(filled) = &source.supply else { return 0 };
        let (mut replay, mut batch) = filled.recv().expect("a worker has failed");
        let process = source.process;
        if replay.saved.state.is_compaction_due() {
            let new_ids = replay.saved.state.compact(|new_id| {
                batch.iter_mut().for_each(|change| change.origin = new_id(change.origin));
                observer.renumber_origins(process, new_id);
            });
            observer.learn_new_ids(process, &new_ids);
        }
        observer.meet_origins(process, &replay.saved.state.origins);
        (source.batch, source.chunks_read) = (batch, replay.stream.at.chunks_read);
        source.supply = match replay.progress {
            Progress::More => Supply::Coming(self.workers.fill(replay, spare)),
            Progress::Waiting => Supply::Waiting(replay),
            Progress::Ended => {
                self.workers.active_count -= 1;
                self.replayed
                    .outcomes
                    .insert(process, replay.into_outcome(&run.processes[process]));
                Supply::Finished
            }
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
        let Replayed { accounts, is_window_open, end_ns, .. } = &mut self.replayed;
        let mut rest = changes;
        while let Some(change) = rest.first() {
            let (sums, burst_length) = BurstSums::of_first(rest);
            let changes;
            (changes, rest) = rest.split_at(burst_length.max(1));
            if !*is_window_open && change.time_ns >= self.request.from_ns {
                *is_window_open = true;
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
            if burst_length > 0 {
                let (total_before_bytes, sums) = (*total, &sums);
                *total = total.wrapping_add_signed(sums.delta_bytes);
                observer.burst(&Burst {
                    process,
                    account,
                    total_before_bytes,
                    changes,
                    sums,
                    accounts,
                });
                continue;
            }
            if !matches!(change.kind, Kind::Gauge(_)) {
                *total = total.wrapping_add_signed(change.delta_bytes);
            }
            observer.step(&Step { process, account, total_bytes: *total, change, accounts });
        }
        *end_ns = changes.last().map_or(0, |last| last.time_ns).max(*end_ns);
    }

    /// Replays the rest. Processes that are still running end with the run's last event.
    pub fn finish(
        mut self,
        run: &Run,
        observer: &mut impl Observer,
        on_chunks_read: &mut dyn FnMut(u64),
    ) -> Replayed {
        self.advance(run, observer, u64::MAX, on_chunks_read);
        for Source { process, supply, .. } in std::mem::take(&mut self.sources) {
            if let Supply::Waiting(mut replay) = supply {
                let mut batch = Vec::new();
                replay.cut_short(&mut batch, self.replayed.end_ns);
                self.deliver(run, process, &batch, observer);
                self.replayed
                    .outcomes
                    .insert(process, replay.into_outcome(&run.processes[process]));
            }
        }
        self.replayed
    }
}
