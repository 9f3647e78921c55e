//! One account over time: a point for the fullest moment of each bucket, with what was live then.
//!
//! A bucket's fullest moment is known only afterwards. So changes gather in `since_high`, and each
//! new high moves them to `until_high`, which is stored when the bucket ends.

use memhook_common::grown;

/// Equal buckets that cover a stretch of the run.
#[derive(Clone, Copy)]
pub struct Axis {
    pub from_ns: u64,
    pub to_ns: u64,
    pub bucket_ns: u64,
}

impl Axis {
    pub fn new(from_ns: u64, to_ns: u64, max_buckets: usize) -> Self {
        let to_ns = to_ns.max(from_ns);
        Self { from_ns, to_ns, bucket_ns: (to_ns - from_ns) / max_buckets as u64 + 1 }
    }

    pub fn bucket(&self, time_ns: u64) -> u64 {
        (time_ns.clamp(self.from_ns, self.to_ns) - self.from_ns) / self.bucket_ns
    }

    pub fn start_ns(&self, bucket: u64) -> u64 {
        self.from_ns + bucket * self.bucket_ns
    }

    pub fn bucket_count(&self) -> u64 {
        self.bucket(self.to_ns) + 1
    }
}

/// How one group of blocks differs from the previous point that has details.
#[derive(Clone, Copy)]
pub struct Delta {
    pub group: u32,
    pub bytes: i64,
    pub blocks: i64,
}

/// One moment of the timeline. Its total is drawn until the bucket of the next point.
pub struct Point {
    pub bucket: u64,
    pub time_ns: u64,
    pub total_bytes: u64,
    /// It is a failure, or another moment that was asked for. It keeps its details however tight
    /// the page's budget is.
    pub is_pinned: bool,
    /// Further changes have the same time, so the time alone does not name it.
    pub is_passing: bool,
    pub details: Option<Vec<Delta>>,
}

/// Deltas summed by group.
#[derive(Default)]
struct Sums {
    /// By group: its position in `touched` plus one, or 0.
    positions: Vec<u32>,
    touched: Vec<Delta>,
}

impl Sums {
    #[inline(always)]
    fn add(&mut self, delta: Delta) {
        let position = grown(&mut self.positions, delta.group as usize, || 0);
        match self.touched.get_mut((*position as usize).wrapping_sub(1)) {
            Some(sum) => {
                (sum.bytes, sum.blocks) = (sum.bytes + delta.bytes, sum.blocks + delta.blocks)
            }
            None => {
                self.touched.push(delta);
                *position = self.touched.len() as u32;
            }
        }
    }

    fn drain(&mut self) -> impl Iterator<Item = Delta> {
        self.touched.drain(..).filter(|sum| {
            self.positions[sum.group as usize] = 0;
            [sum.bytes, sum.blocks] != [0; 2]
        })
    }
}

pub struct Track {
    pub points: Vec<Point>,
    axis: Axis,
    bucket: u64,
    bucket_end_ns: u64,
    total_bytes: u64,
    /// The time and total of the fullest moment that is not stored yet.
    high: (u64, u64),
    is_high_passing: bool,
    until_high: Sums,
    since_high: Sums,
    /// To save room, only the fullest point in each run of this many buckets keeps its details.
    cell_buckets: u64,
    delta_count: usize,
    max_deltas: usize,
}

impl Track {
    pub fn new(axis: Axis, max_deltas: usize) -> Self {
        Self {
            points: Vec::new(),
            axis,
            bucket: 0,
            bucket_end_ns: axis.start_ns(1),
            total_bytes: 0,
            high: (axis.from_ns, 0),
            is_high_passing: false,
            until_high: Sums::default(),
            since_high: Sums::default(),
            cell_buckets: 1,
            delta_count: 0,
            max_deltas,
        }
    }

    #[inline(always)]
    pub fn change(&mut self, time_ns: u64, delta: Delta) {
        if time_ns >= self.bucket_end_ns {
            self.move_to(time_ns);
        }
        self.since_high.add(delta);
        self.total_bytes = self.total_bytes.wrapping_add_signed(delta.bytes);
        if self.total_bytes > self.high.1 {
            self.take_as_high(time_ns);
        } else if time_ns == self.high.0 {
            self.is_high_passing = true;
        }
    }

    /// Adds a point of the time before the first change. With `held`, it is pinned and has details.
    pub fn recall(&mut self, time_ns: u64, total_bytes: u64, held: Option<Vec<Delta>>) -> usize {
        let is_pinned = held.is_some();
        let details = held.map(|held| {
            held.iter().for_each(|&delta| self.until_high.add(delta));
            let details: Vec<_> = self.until_high.drain().collect();
            // The next point with details starts from nothing again.
            let undone =
                held.iter().map(|it| Delta { bytes: -it.bytes, blocks: -it.blocks, ..*it });
            undone.for_each(|delta| self.until_high.add(delta));
            self.delta_count += details.len();
            details
        });
        let bucket = self.axis.bucket(time_ns);
        self.points.push(Point {
            bucket,
            time_ns,
            total_bytes,
            is_pinned,
            is_passing: false,
            details,
        });
        self.points.len() - 1
    }

    /// After `recall`: the first changes come at this time.
    pub fn skip_to(&mut self, time_ns: u64) {
        self.enter(self.axis.bucket(time_ns));
    }

    /// Makes the present state the candidate, and forgets any that was fuller.
    pub fn take_as_high(&mut self, time_ns: u64) {
        self.since_high.drain().for_each(|delta| self.until_high.add(delta));
        self.high = (time_ns.max(self.axis.from_ns), self.total_bytes);
        self.is_high_passing = false;
    }

    /// Stores the present state, and gives its position in `points`.
    pub fn pin(&mut self, time_ns: u64) -> usize {
        if time_ns >= self.bucket_end_ns {
            self.move_to(time_ns);
        }
        self.store_high(false);
        self.take_as_high(time_ns);
        self.store_high(true);
        self.points.len() - 1
    }

    #[cold]
    fn move_to(&mut self, time_ns: u64) {
        self.store_high(false);
        let bucket = self.axis.bucket(time_ns);
        if bucket > self.bucket + 1 && !self.since_high.touched.is_empty() {
            self.enter(self.bucket + 1);
            self.store_high(false);
        }
        self.enter(bucket);
    }

    fn enter(&mut self, bucket: u64) {
        (self.bucket, self.bucket_end_ns) = (bucket, self.axis.start_ns(bucket + 1));
        self.take_as_high(self.axis.start_ns(bucket));
    }

    fn store_high(&mut self, is_pinned: bool) {
        let ((time_ns, total_bytes), bucket) = (self.high, self.bucket);
        let details: Vec<_> = self.until_high.drain().collect();
        self.delta_count += details.len();
        self.points.push(Point {
            bucket,
            time_ns,
            total_bytes,
            is_pinned,
            is_passing: self.is_high_passing,
            details: Some(details),
        });
        if self.delta_count > self.max_deltas {
            self.thin_to(self.max_deltas / 2);
            self.max_deltas = self.max_deltas.max(2 * self.delta_count);
        }
    }

    /// The first of the fullest, once it is closed.
    pub fn peak(&self) -> usize {
        let points = self.points.iter().enumerate().rev().skip(1);
        points.max_by_key(|(_, point)| point.total_bytes).map_or(0, |(position, _)| position)
    }

    /// The most that each group holds at any point with details, for those that hold anything.
    pub fn most_by_group(&self) -> Vec<(u32, i64)> {
        let mut groups = Vec::new();
        for delta in self.points.iter().flat_map(|point| point.details.iter().flatten()) {
            let (live, most) = grown(&mut groups, delta.group as usize, || (0, -1));
            *live += delta.bytes;
            *most = (*live).max(*most).max(0);
        }
        (0..).zip(groups).map(|(group, (_, most))| (group, most)).filter(|it| it.1 >= 0).collect()
    }

    /// Stores the last state, and then a point that no time has: what every process left at its own
    /// end. `left_earlier` is that of the processes that ended before the run. No change may follow.
    pub fn close(&mut self, left_earlier: impl Iterator<Item = Delta>) {
        self.pin(self.axis.to_ns);
        for delta in left_earlier {
            self.until_high.add(delta);
            self.high.1 = self.high.1.wrapping_add_signed(delta.bytes);
        }
        self.store_high(true);
        (self.until_high, self.since_high) = Default::default();
    }

    /// Groups that get the same number are summed.
    pub fn renumber(&mut self, new_group: impl Fn(u32) -> u32) {
        for waiting in [&mut self.until_high, &mut self.since_high] {
            let deltas = std::mem::take(waiting)
                .touched
                .into_iter()
                .filter(|it| [it.bytes, it.blocks] != [0; 2]);
            deltas.for_each(|delta| waiting.add(Delta { group: new_group(delta.group), ..delta }));
        }
        let mut sums = Sums::default();
        self.delta_count = 0;
        for details in self.points.iter_mut().filter_map(|point| point.details.as_mut()) {
            details
                .iter()
                .for_each(|&delta| sums.add(Delta { group: new_group(delta.group), ..delta }));
            *details = sums.drain().collect();
            details.sort_unstable_by_key(|delta| delta.group);
            self.delta_count += details.len();
        }
    }

    /// Drops the details of ever more points, as far as that helps. Totals all stay.
    pub fn thin_to(&mut self, max_deltas: usize) {
        while self.delta_count > max_deltas {
            self.thin();
            if self.delta_count <= max_deltas || self.cell_buckets >= self.axis.bucket_count() {
                break;
            }
            self.cell_buckets *= 2;
        }
    }

    fn thin(&mut self) {
        let (points, cell_buckets) = (&mut self.points, self.cell_buckets);
        let mut is_kept: Vec<_> = (0..points.len())
            .map(|at| {
                let lasts = |next: &Point| next.bucket > points[at].bucket + cell_buckets;
                points[at].is_pinned || points.get(at + 1).is_none_or(lasts)
            })
            .collect();
        let detailed: Vec<_> =
            (0..points.len()).filter(|&at| points[at].details.is_some()).collect();
        let cell = |at: usize| points[at].bucket / cell_buckets;
        for in_cell in detailed.chunk_by(|&a, &b| cell(a) == cell(b)) {
            let fullest = in_cell.iter().rev().max_by_key(|&&at| points[at].total_bytes);
            fullest.into_iter().for_each(|&at| is_kept[at] = true);
        }
        let mut sums = Sums::default();
        self.delta_count = 0;
        for at in detailed {
            points[at].details.take().into_iter().flatten().for_each(|delta| sums.add(delta));
            if is_kept[at] {
                self.delta_count += points[at].details.insert(sums.drain().collect()).len();
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    const GROUPS: usize = 5;

    proptest! {
        #[test]
        fn buckets_keep_their_maximum_and_details_are_states_that_occurred(
            steps in prop::collection::vec((0..40u64, 0..GROUPS, 0..1000i64, 0..20u8), 1..300),
            buckets in 1..200usize,
            max_deltas in 1..400usize,
        ) {
            let axis = Axis::new(0, steps.iter().map(|step| step.0).sum(), buckets);
            let mut track = Track::new(axis, max_deltas);
            let (mut live, mut time_ns) = ([0i64; GROUPS], 0);
            let (mut states, mut pins) = (vec![(0, live)], Vec::new());
            for (elapsed_ns, group, bytes, dice) in steps {
                time_ns += elapsed_ns;
                let delta = Delta { group: group as u32, bytes: bytes - live[group], blocks: 0 };
                live[group] = bytes;
                track.change(time_ns, delta);
                states.push((time_ns, live));
                pins.extend((dice == 0).then(|| (track.pin(time_ns), live)));
            }
            pins.push((track.pin(time_ns), live));
            track.close(std::iter::empty());

            let total = |state: &(u64, [i64; GROUPS])| state.1.iter().sum::<i64>() as u64;
            let between = |from_ns: u64, to_ns: u64| {
                let first = states.partition_point(|state| state.0 < from_ns).saturating_sub(1);
                &states[first..states.partition_point(|state| state.0 <= to_ns)]
            };
            for bucket in 0..axis.bucket_count() {
                let until = track.points.iter().filter(|point| point.bucket <= bucket);
                let inside = until.clone().filter(|point| point.bucket == bucket);
                let drawn = inside.max_by_key(|point| point.total_bytes).or(until.clone().next_back());
                let states = between(axis.start_ns(bucket), axis.start_ns(bucket + 1) - 1);
                prop_assert_eq!(drawn.map(|point| point.total_bytes), states.iter().map(total).max());
            }
            let (mut summed, mut by_point) = ([0i64; GROUPS], Vec::new());
            for point in &track.points {
                point.details.iter().flatten().for_each(|delta| summed[delta.group as usize] += delta.bytes);
                by_point.push(point.details.as_ref().map(|_| summed));
                if point.details.is_some() {
                    prop_assert_eq!(total(&(0, summed)), point.total_bytes);
                    prop_assert!(between(point.time_ns, point.time_ns).iter().any(|state| state.1 == summed));
                }
            }
            let peak = states.iter().rev().max_by_key(|state| total(state));
            prop_assert_eq!(by_point[track.peak()], peak.map(|state| state.1));
            for (position, live) in pins {
                prop_assert_eq!(by_point[position], Some(live));
            }
        }
    }
}
