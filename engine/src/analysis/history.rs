//! Follows a replay for the timeline: a track for each chosen account, and the longest ranges.

use super::holdings::Held;
use super::outline::Level;
use super::track::{Axis, Delta, Track};
use crate::replay::{Account, Change, Event, Kind, Observer, Step};
use memhook_common::FastMap;
use memhook_common::grown;
use std::cmp::Reverse;
use std::collections::BinaryHeap;

const UNSEEN: u32 = u32::MAX;

pub struct Followed {
    account: Account,
    pub track: Track,
    /// The process and origin of each of the track's groups.
    pub origins: Vec<(u32, u32)>,
    /// For each of the wanted failures, a position in the track's points.
    pub at_failures: Vec<usize>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct RangeRun {
    pub duration_ns: u64,
    pub start_ns: u64,
    pub process: usize,
    pub range: u32,
}

/// A moment that a bounded run has kept, in one account.
pub struct Recalled {
    pub time_ns: u64,
    pub held: Vec<Held>,
    /// Its process and number, if it is one.
    pub failure: Option<(usize, u64)>,
}

pub struct History {
    pub followed: Vec<Followed>,
    pub longest_ranges: BinaryHeap<Reverse<RangeRun>>,
    pub range_count: usize,
    axis: Axis,
    /// By account, once it has turned up: its position in `followed`, if it has one.
    positions: Vec<Option<usize>>,
    /// By process and origin.
    groups: Vec<Vec<u32>>,
    /// Each one's process and number.
    failures: Vec<(usize, u64)>,
    /// By process and key: the start and the range.
    open_ranges: FastMap<usize, FastMap<u64, (u64, u32)>>,
    max_ranges: usize,
}

impl History {
    pub fn new(
        axis: Axis,
        accounts: Vec<Account>,
        failures: Vec<(usize, u64)>,
        max_deltas_per_track: usize,
        max_ranges: usize,
    ) -> Self {
        let follow = |account| {
            let (track, at_failures) =
                (Track::new(axis, max_deltas_per_track), vec![0; failures.len()]);
            Followed { account, track, origins: Vec::new(), at_failures }
        };
        let followed = accounts.into_iter().map(follow).collect();
        let (positions, longest_ranges, groups, open_ranges) = Default::default();
        Self {
            followed,
            longest_ranges,
            range_count: 0,
            axis,
            positions,
            groups,
            failures,
            open_ranges,
            max_ranges,
        }
    }

    /// Fills in the time before `whole_from_ns` of a bounded run, for the followed account at `position`.
    pub fn recall(
        &mut self,
        position: usize,
        levels: &[Level],
        moments: Vec<Recalled>,
        whole_from_ns: u64,
    ) {
        let levels = levels.iter().map(|it| (it.time_ns, it.bytes, None));
        let moments = moments
            .into_iter()
            .map(|it| (it.time_ns, it.held.iter().map(|it| it.bytes).sum(), Some(it)));
        let mut points: Vec<_> = moments.chain(levels).collect();
        points.sort_by_key(|point| point.0);
        for (time_ns, total_bytes, moment) in points {
            let mut delta = |&Held { process, origin, bytes, blocks }: &Held| Delta {
                group: self.group(position, process, origin),
                bytes: bytes as i64,
                blocks: blocks as i64,
            };
            let held = moment.as_ref().map(|it| it.held.iter().map(&mut delta).collect::<Vec<_>>());
            let followed = &mut self.followed[position];
            let point = followed.track.recall(time_ns, total_bytes, held);
            let failure = moment.and_then(|it| it.failure);
            if let Some(wanted) = self.failures.iter().position(|&id| Some(id) == failure) {
                followed.at_failures[wanted] = point;
            }
        }
        self.followed[position].track.skip_to(whole_from_ns - 1);
    }

    #[inline(always)]
    fn group(&mut self, position: usize, process: usize, origin: u32) -> u32 {
        let group = grown(grown(&mut self.groups, process, Vec::new), origin as usize, || UNSEEN);
        if *group == UNSEEN {
            let origins = &mut self.followed[position].origins;
            *group = origins.len() as u32;
            origins.push((process as u32, origin));
        }
        *group
    }

    fn close_range(&mut self, process: usize, (start_ns, range): (u64, u32), end_ns: u64) {
        let start_ns = start_ns.max(self.axis.from_ns);
        let Some(duration_ns) = end_ns.checked_sub(start_ns) else { return };
        self.range_count += 1;
        self.longest_ranges.push(Reverse(RangeRun { duration_ns, start_ns, process, range }));
        if self.longest_ranges.len() > self.max_ranges {
            self.longest_ranges.pop();
        }
    }
}

impl Observer for History {
    #[inline(always)]
    fn step(&mut self, step: &Step) {
        let change = step.change;
        let is_drawn = match change.kind {
            Kind::Allocate | Kind::Free | Kind::Shrink => true,
            // What is held when the run ends was never given back.
            Kind::Abandon => change.time_ns < self.axis.to_ns,
            _ => false,
        };
        for account in &step.accounts.list[self.positions.len()..] {
            self.positions.push(self.followed.iter().position(|it| it.account == *account));
        }
        let Some(position) = self.positions[step.account].filter(|_| is_drawn) else { return };
        let group = self.group(position, step.process, change.origin);
        let delta = Delta { group, bytes: change.delta_bytes, blocks: change.delta_blocks() };
        self.followed[position].track.change(change.time_ns, delta);
    }

    fn event(&mut self, process: usize, event: Event, change: &Change) {
        let (time_ns, open) = (change.time_ns, self.open_ranges.entry(process).or_default());
        match event {
            Event::Failure => {
                let wanted = self.failures.iter().position(|&id| id == (process, change.key));
                let Some(wanted) = wanted else { return };
                for followed in &mut self.followed {
                    followed.at_failures[wanted] = followed.track.pin(time_ns);
                }
            }
            Event::RangeOpen => _ = open.insert(change.key, (time_ns, change.origin)),
            Event::RangeClose => {
                let closed = open.remove(&change.key);
                closed.into_iter().for_each(|closed| self.close_range(process, closed, time_ns));
            }
            Event::Relabel | Event::PhaseBegin(_) | Event::PhaseEnd(_) | Event::Training => {}
            Event::End => {
                let unclosed = std::mem::take(open).into_values();
                unclosed.for_each(|closed| self.close_range(process, closed, time_ns));
            }
        }
    }

    fn open_window(&mut self, time_ns: u64) {
        self.followed.iter_mut().for_each(|followed| followed.track.take_as_high(time_ns));
    }
}
