//! Replays one process: its records in, its changes out, a batch at a time.

use super::change::Change;
use super::evidence::Evidence;
use super::failures::Failure;
use super::origins::Origins;
use super::request::Request;
use super::state::State;
use crate::log::{LocalAccount, Position, Pumped, RecordStream};
use crate::ownership::ProcessOwnership;
use crate::run::{Ended, MAX_TIME_NS, Process};
use memhook_common::units;
use memhook_format::header::Field;
use memhook_format::stamp;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// Stands in for a capacity that the log does not hold.
const MAX_HOST_BYTES: u64 = (1 << 40) - 1;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Progress {
    More,
    /// It has reached the pause, or all that a running process has logged.
    Waiting,
    Ended,
}

/// What is known of a process once it is replayed.
#[derive(Serialize, Deserialize)]
pub struct Outcome {
    pub origins: Origins,
    pub failures: Vec<Failure>,
    pub failure_counts: BTreeMap<LocalAccount, u64>,
    pub evidence: Evidence,
    pub end_ns: u64,
    pub is_complete: bool,
    /// Its log says what its tensors are for.
    pub has_traits: bool,
    pub warnings: Vec<String>,
    pub(super) is_compacted: bool,
}

/// With its stream's `Position`, all that a replay needs to go on.
#[derive(Serialize, Deserialize)]
pub struct Saved {
    pub state: State,
    broken_by: Option<String>,
    /// Its last changes are made, though some may wait for a pause to end.
    has_ended: bool,
}

pub struct ProcessReplay {
    pub stream: RecordStream,
    pub saved: Saved,
    ownership: ProcessOwnership,
    stop_ns: u64,
    /// `None` while it runs. Its last event may come later.
    end_ns: Option<u64>,
    pub progress: Progress,
}

fn known_end_ns(process: &Process) -> Option<u64> {
    let marked_ns = process.marked_end_ns().unwrap_or(0);
    (process.ended() != Ended::Running && !process.may_go_on)
        .then(|| process.start_ns.saturating_add(marked_ns).min(MAX_TIME_NS))
}

impl ProcessReplay {
    pub fn new(process: &Process, request: &Request) -> Self {
        let state = State::new(process, request.detail);
        let saved = Saved { state, broken_by: None, has_ended: false };
        Self::restore(process, request, (Position::default(), saved))
    }

    pub fn restore(process: &Process, request: &Request, (at, saved): (Position, Saved)) -> Self {
        Self {
            stream: RecordStream::from(process.log.clone(), at),
            saved,
            ownership: request.ownership.in_process(&process.info),
            stop_ns: request.to_ns,
            end_ns: known_end_ns(process),
            progress: Progress::More,
        }
    }

    /// Goes on with what a waiting process has logged since.
    pub fn resume(&mut self, process: &Process) {
        self.stream.extend(process.log.clone());
        self.end_ns = known_end_ns(process);
    }

    /// Replaces `batch` by about `length` further changes, of which none is after `pause_ns`.
    pub fn fill(&mut self, batch: &mut Vec<Change>, length: usize, pause_ns: u64) {
        let is_paused = |saved: &Saved| saved.state.books.time_ns > pause_ns;
        let has_more =
            !self.saved.has_ended && !is_paused(&self.saved) && self.read(length, pause_ns);
        self.hand_over(batch, pause_ns);
        if self.progress != Progress::Ended && has_more && !is_paused(&self.saved) {
            self.progress = Progress::More;
        }
    }

    /// Ends a process that is still running, and replaces `batch` by the changes of that.
    pub fn cut_short(&mut self, batch: &mut Vec<Change>, end_ns: u64) {
        self.end(end_ns);
        self.hand_over(batch, u64::MAX);
    }

    fn hand_over(&mut self, batch: &mut Vec<Change>, pause_ns: u64) {
        let changes = &mut self.saved.state.books.changes;
        let due_count = changes.partition_point(|change| change.time_ns <= pause_ns);
        batch.clear();
        batch.extend(changes.drain(due_count..));
        std::mem::swap(batch, changes);
        let is_done = self.saved.has_ended && changes.is_empty();
        self.progress = if is_done { Progress::Ended } else { Progress::Waiting };
    }

    /// Tells whether further records are waiting.
    fn read(&mut self, length: usize, pause_ns: u64) -> bool {
        let Self { stream, saved: Saved { state, .. }, ownership, .. } = self;
        let (stop_ns, last_ns) = (self.stop_ns, self.stop_ns.min(pause_ns));
        let pumped = stream.pump(|lane, stamp, record, following| {
            if let Some(elapsed_ns) = stamp::elapsed_ns(stamp) {
                state.advance_clock(elapsed_ns);
            }
            if state.books.time_ns > stop_ns {
                return Ok(false);
            }
            state.apply(ownership, lane, record)?;
            // The record may itself have moved the clock past the stop.
            if state.books.time_ns <= stop_ns && following.0.is_at_heap_record(following.1) {
                state.apply_heap_records(lane, following)?;
            }
            Ok(state.books.changes.len() < length && state.books.time_ns <= last_ns)
        });
        let is_past_stop = state.books.time_ns > stop_ns;
        if let Pumped::Broken(reason) = pumped {
            self.saved.broken_by = Some(reason.into());
        }
        match (pumped, self.end_ns) {
            _ if is_past_stop => self.end(0),
            (Pumped::Paused, _) => return true,
            (Pumped::Drained, None) => {}
            (Pumped::Drained, Some(end_ns)) => self.end(end_ns),
            (Pumped::Broken(_), _) => self.end(0),
        }
        false
    }

    /// The end is no earlier than the last event.
    fn end(&mut self, end_ns: u64) {
        let Saved { state, has_ended, .. } = &mut self.saved;
        state.books.time_ns = state.books.time_ns.max(end_ns).min(self.stop_ns);
        state.end();
        *has_ended = true;
    }

    pub fn into_outcome(self, process: &Process) -> Outcome {
        let Saved { state, broken_by, .. } = self.saved;
        let State { books, mut origins, mut failures, tensors, phases, evidence, .. } = state;
        origins.close();
        if matches!(process.ended(), Ended::Exit(0) | Ended::Exec) {
            failures.recover_where_it_went_on(|failure| {
                failure.bytes
                    <= process.capacity_bytes(failure.account.place()).unwrap_or(MAX_HOST_BYTES)
            });
        }
        let mut warnings = process.losses();
        warnings.extend(broken_by.map(|reason| {
            let (file, time) = (process.log.storage.name(), units::time(books.time_ns));
            format!("{file} can be read only up to {time}: {reason}")
        }));
        let is_complete = warnings.is_empty();
        warnings.extend(process.notices());
        warnings.extend(tensors.disagreement.filter(|_| is_complete).map(|(ours, theirs)| {
            format!("the tensors of {} added up to {ours} bytes when the framework counted {theirs}: that layer may be wrong", process.label())
        }));
        let unlisted = failures.unlisted_count + process.log.header.get(Field::OverwrittenFailures);
        if unlisted > 0 {
            let kept = failures.kept.len() as u64;
            let (count, kept) = (units::count(kept + unlisted), units::count(kept));
            warnings.push(format!(
                "{count} allocations of {} failed; {kept} of them are listed",
                process.label()
            ));
        }
        let (failures, has_traits) = (failures.kept, phases.has_traits);
        Outcome {
            origins,
            failures,
            failure_counts: books.failure_counts,
            evidence,
            end_ns: books.time_ns,
            is_complete,
            has_traits,
            warnings,
            is_compacted: false,
        }
    }
}
