//! Saves a replay in a bounded run's checkpoint, and goes on from there.
//!
//! A replay of the whole run goes on where the checkpoint's stopped, so its observers must be the
//! checkpoint's too. A replay of a later stretch may have new observers. It tells them of the blocks
//! that were live at the checkpoint, as if all were allocated just then.

use super::change::{Change, Event, Kind};
use super::merge::{Replay, Replayed, Supply};
use super::observer::Observer;
use super::process::{ProcessReplay, Saved};
use super::state::State;
use super::{Failure, Gauge, compaction::Compaction};
use crate::log::{LocalAccount, Position};
use crate::run::{Checkpoint, Run, Section};
use memhook_common::Renumbering;
use serde::Serialize;
use std::collections::BTreeMap;

type SavedReplay = (Replayed, BTreeMap<usize, (Position, Saved)>);

/// All of these are for the time between calls of `advance`.
impl Replay {
    fn paused(&self) -> impl Iterator<Item = (usize, &ProcessReplay)> {
        self.sources.iter().filter_map(|source| match &source.supply {
            Supply::Waiting(replay) => Some((source.process, &**replay)),
            _ => None,
        })
    }

    /// How far each process that has not ended is read.
    pub fn positions(&self) -> impl Iterator<Item = (usize, &Position)> {
        self.paused().map(|(process, replay)| (process, &replay.stream.at))
    }

    /// When the next change after the pause comes, unless none is logged yet.
    pub fn next_time_ns(&self) -> Option<u64> {
        let times_ns = self.paused().map(|(_, replay)| replay.saved.state.books.time_ns);
        times_ns.filter(|&it| it > self.workers.pause_ns).min()
    }

    pub fn to_save(&self) -> impl Serialize {
        let paused = self.paused().map(|(process, it)| (process, (&it.stream.at, &it.saved)));
        (&self.replayed, paused.collect::<BTreeMap<_, _>>())
    }

    pub(super) fn restore(&mut self, run: &Run, checkpoint: &Checkpoint) {
        let (mut replayed, mut paused): SavedReplay = checkpoint.section(Section::Replay);
        let (is_of_stretch, whole_from_ns) = (self.request.from_ns > 0, run.whole_from_ns());
        replayed
            .outcomes
            .retain(|process, _| self.request.processes.binary_search(process).is_ok());
        if is_of_stretch {
            replayed.accounts.totals.fill(0);
            (replayed.is_window_open, replayed.end_ns) =
                (false, replayed.end_ns.max(whole_from_ns));
        }
        self.replayed = replayed;
        self.add_requested(run);
        for source in &mut self.sources {
            let Some((position, mut saved)) = paused.remove(&source.process) else { continue };
            saved.state.detail = self.request.detail;
            if is_of_stretch {
                let opening = opening_changes(&saved.state, whole_from_ns - 1);
                saved.state.books.changes.splice(0..0, opening);
            }
            let process = &run.processes[source.process];
            let restored = ProcessReplay::restore(process, &self.request, (position, saved));
            source.supply = Supply::Waiting(Box::new(restored));
            self.workers.active_count += 1;
        }
    }

    /// Drops all origins that neither the replay nor the observer needs.
    pub fn compact(&mut self, observer: &mut impl Observer) {
        for source in &mut self.sources {
            if let (Supply::Waiting(replay), process) = (&mut source.supply, source.process) {
                let new_ids =
                    replay.saved.state.compact(|it| observer.renumber_origins(process, it));
                observer.learn_new_ids(process, &new_ids);
            }
        }
        for (&process, outcome) in self.replayed.outcomes.iter_mut().filter(|it| !it.1.is_compacted)
        {
            outcome.is_compacted = true;
            let mut compaction = Compaction::thorough(&outcome.origins);
            let own = outcome.failures.iter_mut().flat_map(Failure::origins_mut);
            own.chain(outcome.evidence.origins_mut()).for_each(|it| *it = compaction.origin(*it));
            observer.renumber_origins(process, &mut |origin| compaction.origin(origin));
            let new_ids;
            (outcome.origins, new_ids) = compaction.finish();
            observer.learn_new_ids(process, &new_ids);
        }
    }

    /// Gives one process that has ended some origins of another.
    pub fn hand_down<'a>(
        &mut self,
        from: usize,
        to: usize,
        origins: impl Iterator<Item = &'a mut u32>,
    ) {
        let outcomes = &mut self.replayed.outcomes;
        if let Some((giver, heir)) = outcomes.remove(&from).zip(outcomes.get_mut(&to)) {
            heir.origins.adopt(&giver.origins, origins);
        }
    }

    /// Only processes that have ended may go.
    pub fn renumber_processes(&mut self, new: &Renumbering) {
        self.sources.retain(|source| !matches!(source.supply, Supply::Finished));
        self.sources.iter_mut().for_each(|source| new.apply(&mut source.process));
        self.request.processes =
            self.request.processes.iter().filter_map(|&it| new.get(it)).collect();
        new.rekey(&mut self.replayed.outcomes);
        self.replayed.accounts.renumber_processes(new);
    }
}

/// The state is a little ahead of its changes, as the last few wait for the pause to end. So those are
/// undone first.
fn opening_changes(state: &State, time_ns: u64) -> Vec<Change> {
    let change = |kind, account, origin, key, bytes: u64| Change {
        time_ns,
        delta_bytes: bytes as i64,
        key,
        origin,
        account,
        kind,
    };
    let waiting = state.books.changes.iter().rev();
    let of_blocks =
        waiting.clone().filter(|it| matches!(it.kind, Kind::Allocate | Kind::Free | Kind::Shrink));
    let mut touched: BTreeMap<(LocalAccount, u64), Option<Change>> =
        of_blocks.clone().map(|it| ((it.account, it.key), None)).collect();
    let mut opening = Vec::new();
    for (key, charge) in state.live() {
        let block = change(Kind::Allocate, charge.account, charge.origin, key, charge.bytes);
        match touched.get_mut(&(charge.account, key)) {
            Some(later) => *later = Some(block),
            None => opening.push(block),
        }
    }
    for &Change { kind, account, origin, key, delta_bytes, .. } in of_blocks {
        let block = touched.entry((account, key)).or_default();
        let bytes = block.map_or(0, |it| it.delta_bytes) - delta_bytes;
        *block = (kind != Kind::Allocate)
            .then(|| change(Kind::Allocate, account, origin, key, bytes as u64));
    }
    opening.extend(touched.into_values().flatten());
    let gauge_then = |(account, gauge, bytes): (LocalAccount, Gauge, u64)| {
        let later =
            waiting.clone().filter(|it| (it.account, it.kind) == (account, Kind::Gauge(gauge)));
        let moved_bytes: i64 = later.map(|it| it.delta_bytes).sum();
        change(Kind::Gauge(gauge), account, 0, 0, bytes.wrapping_add_signed(-moved_bytes))
    };
    opening.extend(state.books.gauges().map(gauge_then));
    opening.sort_unstable_by_key(|it| (it.account, it.key));
    let training = change(Kind::Event(Event::Training), LocalAccount::default(), 0, 0, 0);
    opening.extend(state.phases.is_training().then_some(training));
    opening
}
