//! Finds the largest value that fits. Memory grows about linearly with a batch or a length, so each
//! value to try is read off the line through the last two that fitted.

use std::ops::RangeInclusive;

#[derive(Clone, Copy)]
pub enum Probe {
    /// `room_bytes` is what tensors could have if they were packed perfectly.
    Fits { used_bytes: u64, room_bytes: u64 },
    /// What tensors would have held, had the request succeeded.
    Fails { wanted_bytes: Option<u64> },
}

pub struct Search {
    range: RangeInclusive<u64>,
    /// Each value that fitted and its bytes, in ascending order.
    fitting: Vec<(u64, u64)>,
    least_failing: Option<u64>,
    room_bytes: u64,
    /// How many runs in a row have had the last one's result.
    streak: u32,
    has_last_fitted: bool,
}

impl Search {
    pub fn new(range: RangeInclusive<u64>) -> Self {
        Self {
            range,
            fitting: Vec::new(),
            least_failing: None,
            room_bytes: u64::MAX,
            streak: 0,
            has_last_fitted: false,
        }
    }

    pub fn largest_fitting(&self) -> Option<u64> {
        self.fitting.last().map(|&(value, _)| value)
    }

    pub fn learn(&mut self, value: u64, probe: Probe) {
        let has_fitted = matches!(probe, Probe::Fits { .. });
        self.streak = if has_fitted == self.has_last_fitted { self.streak + 1 } else { 1 };
        self.has_last_fitted = has_fitted;
        let room_bytes = match probe {
            Probe::Fits { used_bytes, room_bytes } => {
                self.fitting.push((value, used_bytes));
                Some(room_bytes)
            }
            Probe::Fails { wanted_bytes } => {
                self.least_failing = Some(value);
                wanted_bytes.map(|bytes| bytes.saturating_sub(1))
            }
        };
        self.room_bytes = self.room_bytes.min(room_bytes.unwrap_or(u64::MAX));
    }

    fn estimate(&self) -> Option<u64> {
        let &[(earlier, earlier_bytes), (last, last_bytes)] = self.fitting.last_chunk()?;
        let bytes_each = last_bytes.checked_sub(earlier_bytes).filter(|&it| it > 0)? as f64
            / (last - earlier) as f64;
        Some(last.saturating_add(
            (self.room_bytes.saturating_sub(last_bytes) as f64 / bytes_each) as u64,
        ))
    }

    /// `None` once the edge is known.
    pub fn next(&self) -> Option<u64> {
        let Some(fitting) = self.largest_fitting() else {
            return self.least_failing.is_none().then_some(*self.range.start());
        };
        let (low, high) =
            (fitting.checked_add(1)?, self.least_failing.map_or(*self.range.end(), |it| it - 1));
        let width = high.checked_sub(low)?;
        let Some(estimate) = self.estimate() else {
            return Some(((low as f64 * high as f64).sqrt() as u64).clamp(low, high));
        };
        // A line that keeps erring the same way is trusted less each time, down to plain halving.
        let stride = (4u64.saturating_pow(self.streak.saturating_sub(2)) - 1).min(width / 2);
        Some(if self.has_last_fitted {
            estimate.clamp(low + stride, high)
        } else {
            estimate.clamp(low, high - stride)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The edge, and the number of runs. Of 1,000,000 bytes, only `usable_bytes` can be had.
    fn search(
        range: RangeInclusive<u64>,
        usable_bytes: u64,
        need: fn(u64) -> u64,
    ) -> (Option<u64>, usize) {
        let (mut search, mut runs) = (Search::new(range), 0);
        while let Some(value) = search.next() {
            let fits = Probe::Fits { used_bytes: need(value), room_bytes: 1_000_000 };
            search.learn(
                value,
                if need(value) <= usable_bytes {
                    fits
                } else {
                    Probe::Fails { wanted_bytes: None }
                },
            );
            runs += 1;
        }
        (search.largest_fitting(), runs)
    }

    #[test]
    fn a_straight_line_takes_four_runs() {
        assert_eq!(search(1..=256, 1_000_000, |batch| 300_000 + 7_001 * batch), (Some(99), 4));
    }

    #[test]
    fn the_edge_is_exact_whatever_the_curve() {
        let curves: [fn(u64) -> u64; 4] = [
            |it| it * it,
            |it| (900 * it).max(600_000),
            |it| it / 64 * 90_000,
            |it| it.isqrt() * 20_000,
        ];
        for need in curves {
            for usable_bytes in (600_000..=1_000_000).step_by(12_345) {
                let (edge, runs) = search(1..=4096, usable_bytes, need);
                assert_eq!(edge, (1..=4096).rfind(|&it| need(it) <= usable_bytes));
                assert!(runs <= 20, "{runs} runs");
            }
        }
    }

    #[test]
    fn the_ends_of_the_range_are_answers() {
        assert_eq!(search(8..=16, 100, |it| it * 20), (None, 1));
        assert_eq!(search(0..=16, 1_000, |it| it * 20).0, Some(16));
        assert_eq!(search(5..=5, 1_000, |it| it), (Some(5), 1));
    }
}
