//! One account over time: the fullest moment of each bucket, and what was live then.
//!
//! A bucket's fullest moment is known only afterwards. So changes gather in `since_high`, and each
//! new high moves them to `until_high`, which is stored when the bucket ends.

use crate::FastMap;
use crate::replay::grown;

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

/// How one site differs from the previous moment that has details.
#[derive(Clone, Copy)]
pub struct Delta {
    pub site: u32,
    pub bytes: i64,
    pub blocks: i64,
}

/// Its total holds until the next moment's bucket.
pub struct Moment {
    pub bucket: u64,
    pub time_ns: u64,
    pub total_bytes: u64,
    /// It was asked for, and keeps its details whatever the budget.
    pub is_pinned: bool,
    pub details: Option<Vec<Delta>>,
}

/// Deltas summed by site.
#[derive(Default)]
struct Sums {
    by_site: Vec<Option<[i64; 2]>>,
    touched: Vec<u32>,
}

impl Sums {
    #[inline(always)]
    fn add(&mut self, Delta { site, bytes, blocks }: Delta) {
        let sum = grown(&mut self.by_site, site as usize, || None).get_or_insert_with(|| {
            self.touched.push(site);
            [0; 2]
        });
        *sum = [sum[0] + bytes, sum[1] + blocks];
    }

    fn drain(&mut self) -> impl Iterator<Item = Delta> {
        self.touched.drain(..).filter_map(|site| {
            let [bytes, blocks] = self.by_site[site as usize].take()?;
            ([bytes, blocks] != [0; 2]).then_some(Delta { site, bytes, blocks })
        })
    }
}

pub struct Track {
    pub moments: Vec<Moment>,
    axis: Axis,
    bucket: u64,
    bucket_end_ns: u64,
    total_bytes: u64,
    /// The time and total of the fullest moment that is not stored yet.
    high: (u64, u64),
    until_high: Sums,
    since_high: Sums,
    /// Of the moments in each stretch of so many buckets, only the fullest keeps its details.
    cell_buckets: u64,
    delta_count: usize,
    max_deltas: usize,
}

impl Track {
    pub fn new(axis: Axis, max_deltas: usize) -> Self {
        Self {
            moments: Vec::new(),
            axis,
            bucket: 0,
            bucket_end_ns: axis.start_ns(1),
            total_bytes: 0,
            high: (axis.from_ns, 0),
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
        }
    }

    /// Makes the present state the candidate, and forgets any that was fuller.
    pub fn take_as_high(&mut self, time_ns: u64) {
        self.since_high.drain().for_each(|delta| self.until_high.add(delta));
        self.high = (time_ns.max(self.axis.from_ns), self.total_bytes);
    }

    /// Stores the present state, and gives its position in `moments`.
    pub fn pin(&mut self, time_ns: u64) -> usize {
        if time_ns >= self.bucket_end_ns {
            self.move_to(time_ns);
        }
        self.store_high(false);
        self.take_as_high(time_ns);
        self.store_high(true);
        self.moments.len() - 1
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
        self.moments.push(Moment {
            bucket,
            time_ns,
            total_bytes,
            is_pinned,
            details: Some(details),
        });
        if self.delta_count > self.max_deltas {
            self.thin_to(self.max_deltas / 2);
            self.max_deltas = self.max_deltas.max(2 * self.delta_count);
        }
    }

    /// The first of the fullest.
    pub fn peak(&self) -> usize {
        let moments = self.moments.iter().enumerate().rev();
        moments.max_by_key(|(_, moment)| moment.total_bytes).map_or(0, |(position, _)| position)
    }

    /// The most that each site holds at any moment with details, for those that hold anything.
    pub fn most_by_site(&self) -> Vec<(u32, i64)> {
        let mut sites = FastMap::<u32, (i64, i64)>::default();
        for delta in self.moments.iter().flat_map(|moment| moment.details.iter().flatten()) {
            let (live, most) = sites.entry(delta.site).or_default();
            *live += delta.bytes;
            *most = *live.max(most);
        }
        sites.into_iter().map(|(site, (_, most))| (site, most)).collect()
    }

    /// Sites that get the same number are summed.
    pub fn renumber(&mut self, new_site: impl Fn(u32) -> u32) {
        let mut sums = Sums::default();
        self.delta_count = 0;
        for details in self.moments.iter_mut().filter_map(|moment| moment.details.as_mut()) {
            details
                .iter()
                .for_each(|&delta| sums.add(Delta { site: new_site(delta.site), ..delta }));
            *details = sums.drain().collect();
            details.sort_unstable_by_key(|delta| delta.site);
            self.delta_count += details.len();
        }
    }

    /// Drops the details of ever more moments, as far as that helps. Totals all stay.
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
        let (moments, cell_buckets) = (&mut self.moments, self.cell_buckets);
        let mut is_kept: Vec<_> = (0..moments.len())
            .map(|at| {
                let lasts = |next: &Moment| next.bucket > moments[at].bucket + cell_buckets;
                moments[at].is_pinned || moments.get(at + 1).is_none_or(lasts)
            })
            .collect();
        let detailed: Vec<_> =
            (0..moments.len()).filter(|&at| moments[at].details.is_some()).collect();
        let cell = |at: usize| moments[at].bucket / cell_buckets;
        for in_cell in detailed.chunk_by(|&a, &b| cell(a) == cell(b)) {
            let fullest = in_cell.iter().rev().max_by_key(|&&at| moments[at].total_bytes);
            fullest.into_iter().for_each(|&at| is_kept[at] = true);
        }
        let mut sums = Sums::default();
        self.delta_count = 0;
        for at in detailed {
            moments[at].details.take().into_iter().flatten().for_each(|delta| sums.add(delta));
            if is_kept[at] {
                self.delta_count += moments[at].details.insert(sums.drain().collect()).len();
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    const SITES: usize = 5;

    proptest! {
        #[test]
        fn buckets_keep_their_maximum_and_details_are_states_that_occurred(
            steps in prop::collection::vec((0..40u64, 0..SITES, 0..1000i64, 0..20u8), 1..300),
            buckets in 1..200usize,
            max_deltas in 1..400usize,
        ) {
            let axis = Axis::new(0, steps.iter().map(|step| step.0).sum(), buckets);
            let mut track = Track::new(axis, max_deltas);
            let (mut live, mut time_ns) = ([0i64; SITES], 0);
            let (mut states, mut pins) = (vec![(0, live)], Vec::new());
            for (elapsed_ns, site, bytes, dice) in steps {
                time_ns += elapsed_ns;
                let delta = Delta { site: site as u32, bytes: bytes - live[site], blocks: 0 };
                live[site] = bytes;
                track.change(time_ns, delta);
                states.push((time_ns, live));
                pins.extend((dice == 0).then(|| (track.pin(time_ns), live)));
            }
            pins.push((track.pin(time_ns), live));

            let total = |state: &(u64, [i64; SITES])| state.1.iter().sum::<i64>() as u64;
            let between = |from_ns: u64, to_ns: u64| {
                let first = states.partition_point(|state| state.0 < from_ns).saturating_sub(1);
                &states[first..states.partition_point(|state| state.0 <= to_ns)]
            };
            for bucket in 0..axis.bucket_count() {
                let until = track.moments.iter().filter(|moment| moment.bucket <= bucket);
                let inside = until.clone().filter(|moment| moment.bucket == bucket);
                let drawn = inside.max_by_key(|moment| moment.total_bytes).or(until.clone().next_back());
                let states = between(axis.start_ns(bucket), axis.start_ns(bucket + 1) - 1);
                prop_assert_eq!(drawn.map(|moment| moment.total_bytes), states.iter().map(total).max());
            }
            let (mut summed, mut by_moment) = ([0i64; SITES], Vec::new());
            for moment in &track.moments {
                moment.details.iter().flatten().for_each(|delta| summed[delta.site as usize] += delta.bytes);
                by_moment.push(moment.details.as_ref().map(|_| summed));
                if moment.details.is_some() {
                    prop_assert_eq!(total(&(0, summed)), moment.total_bytes);
                    prop_assert!(between(moment.time_ns, moment.time_ns).iter().any(|state| state.1 == summed));
                }
            }
            let peak = states.iter().rev().max_by_key(|state| total(state));
            prop_assert_eq!(by_moment[track.peak()], peak.map(|state| state.1));
            for (position, live) in pins {
                prop_assert_eq!(by_moment[position], Some(live));
            }
        }
    }
}
