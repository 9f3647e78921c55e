//! Finds the largest value that fits, in few runs, by extrapolating from the runs that have fitted.
//!
//! Memory grows about linearly with a batch size or a length. So we draw a line through the
//! reserved peaks, and another through the allocated peaks, and see where each reaches the GPU's
//! room:
//!
//! ```text
//! bytes          reserved   allocated
//!   room ┤─────────────/───────/────
//!        │          /      /
//!        │       /     /
//!        └────────────┬───────┬────── value
//!           surely fits       surely fails
//! ```
//!
//! Between those two values fragmentation decides, and only further runs can tell.

use std::ops::RangeInclusive;

/// If the edge is not found in this many runs, the extrapolation is not working, and the search
/// falls back to bisection.
const MAX_ESTIMATED_RUNS: usize = 8;

#[derive(Clone, Copy, Default)]
pub struct Peaks {
    pub allocated_bytes: u64,
    pub reserved_bytes: u64,
    /// The most that could be reserved.
    pub room_bytes: u64,
}

pub struct Search {
    range: RangeInclusive<u64>,
    /// In ascending order.
    fitting: Vec<(u64, Peaks)>,
    /// In descending order.
    failing: Vec<u64>,
}

impl Search {
    pub fn new(range: RangeInclusive<u64>) -> Self {
        Self { range, fitting: Vec::new(), failing: Vec::new() }
    }

    pub fn largest_fitting(&self) -> Option<u64> {
        self.fitting.last().map(|&(value, _)| value)
    }

    /// A run that did not fit has no peaks.
    pub fn learn(&mut self, value: u64, peaks: Option<Peaks>) {
        match peaks {
            Some(peaks) => self.fitting.push((value, peaks)),
            None => self.failing.push(value),
        }
    }

    /// The value at which a figure would fill the room, on the line from the first run that fitted
    /// to the last. With only one run the line is drawn from zero, which gives too low a value.
    fn filling(&self, figure: fn(&Peaks) -> u64) -> Option<u64> {
        let (&(last, peaks), earlier) = self.fitting.split_last()?;
        let (first, first_bytes) =
            earlier.first().map_or((0, 0), |(value, it)| (*value, figure(it)));
        let rise_bytes = figure(&peaks).checked_sub(first_bytes).filter(|&it| it > 0)?;
        let left_bytes = peaks.room_bytes.saturating_sub(figure(&peaks));
        let further = u128::from(left_bytes) * u128::from(last - first) / u128::from(rise_bytes);
        Some(last.saturating_add(further.try_into().unwrap_or(u64::MAX)))
    }

    /// `None` once the edge is known.
    pub fn next(&self) -> Option<u64> {
        let low =
            self.largest_fitting().map_or(Some(*self.range.start()), |it| it.checked_add(1))?;
        let high = self.failing.last().map_or(Some(*self.range.end()), |it| it.checked_sub(1))?;
        let middle = low + high.checked_sub(low)? / 2;
        let is_estimating = self.fitting.len() + self.failing.len() < MAX_ESTIMATED_RUNS;
        let surely = self.filling(|it| it.reserved_bytes).filter(|_| is_estimating);
        let at_most = self.filling(|it| it.allocated_bytes).unwrap_or(high);
        let value = match surely {
            // Edges lie more often near the start of a range than near its end.
            None if self.fitting.len() < 2 => (low as f64 * high as f64).sqrt() as u64,
            None => middle,
            // One run alone tells too little of the slope for a small step.
            Some(surely) if self.fitting.len() == 1 => {
                surely.max(low + low / 4).min(self.cap(middle))
            }
            Some(surely) if surely > high => self.cap(middle),
            Some(surely) if surely.saturating_sub(low) > at_most.saturating_sub(surely) / 2 => {
                surely
            }
            Some(_) => low + at_most.clamp(low, high).saturating_sub(low) / 2,
        };
        Some(value.clamp(low, high))
    }

    /// The end of the range is worth a try. A line that has led past a failure is not.
    fn cap(&self, middle: u64) -> u64 {
        if self.failing.is_empty() { *self.range.end() } else { middle }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ROOM_BYTES: u64 = 1_000_000;

    /// The edge, and the number of runs. The reserve is `slack_percent` above the tensors while
    /// there is room, and a run fits if they need no more than `usable_bytes`.
    fn search(
        range: RangeInclusive<u64>,
        usable_bytes: u64,
        slack_percent: u64,
        need: fn(u64) -> u64,
    ) -> (Option<u64>, usize) {
        let (mut search, mut runs) = (Search::new(range), 0);
        while let Some(value) = search.next() {
            let allocated_bytes = need(value);
            let reserved_bytes = ROOM_BYTES.min(allocated_bytes * (100 + slack_percent) / 100);
            let peaks = Peaks { allocated_bytes, reserved_bytes, room_bytes: ROOM_BYTES };
            search.learn(value, (allocated_bytes <= usable_bytes).then_some(peaks));
            runs += 1;
        }
        (search.largest_fitting(), runs)
    }

    #[test]
    fn a_straight_line_takes_four_runs() {
        assert_eq!(search(1..=256, ROOM_BYTES, 0, |batch| 300_000 + 7_001 * batch), (Some(99), 4));
    }

    #[test]
    fn fragmentation_takes_fewer_runs_than_halving() {
        let (edge, runs) = search(1..=256, 950_000, 10, |batch| 300_000 + 14_001 * batch);
        assert_eq!(edge, Some(46));
        assert!(runs < 8, "{runs} runs");
    }

    #[test]
    fn the_edge_is_exact_whatever_the_curve() {
        let curves: [fn(u64) -> u64; 4] = [
            |it| it * it,
            |it| (900 * it).max(600_000),
            |it| it / 64 * 90_000,
            |it| it.isqrt() * 20_000,
        ];
        for (need, slack_percent) in curves.into_iter().flat_map(|it| [(it, 0), (it, 20)]) {
            for usable_bytes in (600_000..=ROOM_BYTES).step_by(12_345) {
                let (edge, runs) = search(1..=4096, usable_bytes, slack_percent, need);
                assert_eq!(edge, (1..=4096).rfind(|&it| need(it) <= usable_bytes));
                assert!(runs <= MAX_ESTIMATED_RUNS + 12, "{runs} runs");
            }
        }
    }

    #[test]
    fn the_ends_of_the_range_are_answers() {
        assert_eq!(search(1..=256, 10, 0, |it| it * 20), (None, 3));
        assert_eq!(search(0..=16, 1_000, 0, |it| it * 20).0, Some(16));
        assert_eq!(search(5..=5, 1_000, 0, |it| it), (Some(5), 1));
    }
}
