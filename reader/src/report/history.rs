//! Follows a replay for the timeline: a track for each chosen account, and the longest ranges.

use super::track::{Axis, Delta, Track};
use crate::FastMap;
use crate::replay::{Change, Event, Kind, Observer, Step, grown};
use std::cmp::Reverse;
use std::collections::BinaryHeap;

const UNSEEN: u32 = u32::MAX;

pub struct Followed {
    pub account: usize,
    pub track: Track,
    /// The process and origin of each of the track's sites.
    pub origins: Vec<(usize, u32)>,
    /// For each of the wanted failures, a position in the track's moments.
    pub at_failures: Vec<usize>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct RangeRun {
    pub duration_ns: u64,
    pub start_ns: u64,
    pub process: usize,
    pub range: u32,
}

pub struct History {
    pub followed: Vec<Followed>,
    pub longest_ranges: BinaryHeap<Reverse<RangeRun>>,
    pub range_count: usize,
    axis: Axis,
    /// By account, a position in `followed`.
    positions: Vec<Option<usize>>,
    /// By process and origin.
    sites: Vec<Vec<u32>>,
    /// Each one's process and number.
    failures: Vec<(usize, u64)>,
    /// By process and key: the start and the range.
    open_ranges: FastMap<usize, FastMap<u64, (u64, u32)>>,
    max_ranges: usize,
}

impl History {
    pub fn new(
        axis: Axis,
        accounts: &[usize],
        failures: Vec<(usize, u64)>,
        max_deltas_per_track: usize,
        max_ranges: usize,
    ) -> Self {
        let mut positions = Vec::new();
        let follow = |(position, &account): (usize, &usize)| {
            *grown(&mut positions, account, || None) = Some(position);
            let (track, at_failures) =
                (Track::new(axis, max_deltas_per_track), vec![0; failures.len()]);
            Followed { account, track, origins: Vec::new(), at_failures }
        };
        let followed = accounts.iter().enumerate().map(follow).collect();
        let (longest_ranges, sites, open_ranges) = Default::default();
        Self {
            followed,
            longest_ranges,
            range_count: 0,
            axis,
            positions,
            sites,
            failures,
            open_ranges,
            max_ranges,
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
        let Some(&Some(position)) = self.positions.get(step.account).filter(|_| is_drawn) else {
            return;
        };
        let Followed { track, origins, .. } = &mut self.followed[position];
        let sites = grown(&mut self.sites, step.process, Vec::new);
        let site = grown(sites, change.origin as usize, || UNSEEN);
        if *site == UNSEEN {
            *site = origins.len() as u32;
            origins.push((step.process, change.origin));
        }
        let delta = Delta { site: *site, bytes: change.delta_bytes, blocks: change.delta_blocks() };
        track.change(change.time_ns, delta);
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
