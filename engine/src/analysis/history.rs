//! Follows a replay for the timeline: a track for each chosen account, and the longest ranges
//! and phases.
//!
//! What a tensor is for may become known long after a moment at which it was live. So each tensor is a
//! group of its own, whose origin can still change, and freed ones are merged now and then.

use super::holdings::Held;
use super::outline::Level;
use super::track::{Axis, Delta, Track};
use crate::replay::{Account, Change, Event, Kind, Observer, Step};
use memhook_common::FastMap;
use memhook_common::grown;
use std::cmp::Reverse;
use std::collections::BinaryHeap;

const UNSEEN: u32 = u32::MAX;
const MAX_UNMERGED_TENSORS: usize = 200_000;

pub struct Followed {
    account: Account,
    pub track: Track,
    /// The process and origin of each of the track's groups.
    pub origins: Vec<(u32, u32)>,
    /// For each of the wanted failures, a position in the track's points.
    pub at_failures: Vec<usize>,
    /// By process and key, each live tensor's group and bytes.
    tensors: FastMap<(usize, u64), (u32, i64)>,
    unmerged_count: usize,
    /// By process and origin, the bytes and blocks that were left before the run's end.
    left: FastMap<(u32, u32), [i64; 2]>,
}

impl Followed {
    fn new_group(&mut self, process: usize, origin: u32) -> u32 {
        self.origins.push((process as u32, origin));
        self.origins.len() as u32 - 1
    }

    fn leave(&mut self, Held { process, origin, bytes, blocks }: Held) {
        let sums = self.left.entry((process as u32, origin)).or_default();
        *sums = [sums[0] + bytes as i64, sums[1] + blocks as i64];
    }

    fn change_tensor(&mut self, process: usize, change: &Change) {
        let id = (process, change.key);
        let group = match change.kind {
            Kind::Allocate => {
                let group = self.new_group(process, change.origin);
                self.tensors.insert(id, (group, change.delta_bytes));
                group
            }
            _ => {
                let Some((group, _)) = self.tensors.remove(&id) else { return };
                (self.origins[group as usize].1, self.unmerged_count) =
                    (change.origin, self.unmerged_count + 1);
                group
            }
        };
        self.track.change(
            change.time_ns,
            Delta { group, bytes: change.delta_bytes, blocks: change.delta_blocks() },
        );
        if self.unmerged_count > MAX_UNMERGED_TENSORS + self.tensors.len() {
            self.merge_groups();
        }
    }

    /// Merges the groups that have the same origin. Live tensors stay apart, as their origins may
    /// still change.
    fn merge_groups(&mut self) {
        let old = std::mem::take(&mut self.origins);
        let (mut new_groups, mut by_origin) = (vec![UNSEEN; old.len()], FastMap::default());
        for (group, _) in self.tensors.values_mut() {
            self.origins.push(old[*group as usize]);
            new_groups[*group as usize] = self.origins.len() as u32 - 1;
            *group = new_groups[*group as usize];
        }
        for (origin, new) in old.into_iter().zip(&mut new_groups).filter(|it| *it.1 == UNSEEN) {
            *new = *by_origin
                .entry(origin)
                .or_insert_with(|| self.new_group(origin.0 as usize, origin.1));
        }
        self.track.renumber(|group| new_groups[group as usize]);
        self.unmerged_count = 0;
    }

    pub fn close(&mut self) {
        let mut left = Vec::from_iter(std::mem::take(&mut self.left));
        left.sort_unstable();
        let deltas =
            Vec::from_iter(left.into_iter().map(|((process, origin), [bytes, blocks])| Delta {
                group: self.new_group(process as usize, origin),
                bytes,
                blocks,
            }));
        let has_twins = self.account.is_framework() || !deltas.is_empty();
        self.track.close(deltas.into_iter());
        self.tensors.clear();
        has_twins.then(|| self.merge_groups());
    }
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
    /// Each `range` is a `Phase`'s code.
    pub longest_phases: BinaryHeap<Reverse<RangeRun>>,
    axis: Axis,
    /// By account, once it has turned up: its position in `followed`, if it has one.
    positions: Vec<Option<usize>>,
    /// By process and origin.
    groups: Vec<Vec<u32>>,
    /// Each one's process and number.
    failures: Vec<(usize, u64)>,
    /// By process and key: the start and the range.
    open_ranges: FastMap<usize, FastMap<u64, (u64, u32)>>,
    /// By process and phase, the start.
    open_phases: FastMap<(usize, u32), u64>,
    max_ranges: usize,
    is_in_window: bool,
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
            let (origins, tensors, unmerged_count, left) = Default::default();
            Followed { account, track, origins, at_failures, tensors, unmerged_count, left }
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
            longest_phases: BinaryHeap::new(),
            open_phases: FastMap::default(),
            max_ranges,
            is_in_window: false,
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

    /// What the processes left that had ended by then.
    pub fn recall_left(&mut self, position: usize, left: impl Iterator<Item = Held>) {
        left.for_each(|held| self.followed[position].leave(held));
    }

    #[inline(always)]
    fn group(&mut self, position: usize, process: usize, origin: u32) -> u32 {
        let group = grown(grown(&mut self.groups, process, Vec::new), origin as usize, || UNSEEN);
        if *group == UNSEEN {
            *group = self.followed[position].new_group(process, origin);
        }
        *group
    }

    fn close_phase(&mut self, process: usize, range: u32, end_ns: u64) {
        let Some(start_ns) = self.open_phases.remove(&(process, range)) else { return };
        let start_ns = start_ns.max(self.axis.from_ns);
        let run = end_ns.checked_sub(start_ns).map(|duration_ns| RangeRun {
            duration_ns,
            start_ns,
            process,
            range,
        });
        self.longest_phases.extend(run.map(Reverse));
        if self.longest_phases.len() > self.max_ranges {
            self.longest_phases.pop();
        }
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
        if change.kind == Kind::Abandon && self.is_in_window {
            let (origin, bytes) = (change.origin, change.delta_bytes.unsigned_abs());
            self.followed[position].leave(Held {
                process: step.process,
                origin,
                bytes,
                blocks: change.key,
            });
        }
        if change.account.is_framework() {
            // Those that are left have gone with their process's `End`.
            if change.kind != Kind::Abandon {
                self.followed[position].change_tensor(step.process, change);
            }
            return;
        }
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
            Event::Relabel => {
                for Followed { tensors, origins, .. } in &mut self.followed {
                    tensors
                        .get(&(process, change.key))
                        .inspect(|it| origins[it.0 as usize].1 = change.origin);
                }
            }
            Event::PhaseBegin(phase) => {
                _ = self.open_phases.entry((process, phase as u32)).or_insert(time_ns)
            }
            Event::PhaseEnd(phase) => self.close_phase(process, phase as u32, time_ns),
            Event::Training => {}
            Event::End => {
                let unclosed = std::mem::take(open).into_values();
                unclosed.for_each(|closed| self.close_range(process, closed, time_ns));
                for Followed { tensors, track, .. } in
                    self.followed.iter_mut().filter(|_| time_ns < self.axis.to_ns)
                {
                    let left = tensors.extract_if(|id, _| id.0 == process);
                    left.for_each(|(_, (group, bytes))| {
                        track.change(time_ns, Delta { group, bytes: -bytes, blocks: -1 })
                    });
                }
            }
        }
    }

    fn open_window(&mut self, time_ns: u64) {
        self.is_in_window = true;
        self.followed.iter_mut().for_each(|followed| followed.track.take_as_high(time_ns));
    }
}
