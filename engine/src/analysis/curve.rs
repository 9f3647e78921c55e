//! A total over time, thinned so that no spike is lost.

use serde::{Deserialize, Serialize};

/// The highest total in each of a bounded number of equal stretches, which double as time goes on.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Curve {
    max_buckets: usize,
    start_ns: u64,
    bucket_ns: u64,
    /// All but the current one.
    maxima: Vec<u64>,
    current_end_ns: u64,
    current_max: u64,
    level: u64,
}

impl Curve {
    /// `max_buckets` is even. At least half of them end up in use.
    pub fn new(max_buckets: usize, start_ns: u64, level: u64) -> Self {
        Self {
            max_buckets,
            start_ns,
            bucket_ns: 1,
            maxima: Vec::new(),
            current_end_ns: start_ns + 1,
            current_max: level,
            level,
        }
    }

    #[inline(always)]
    pub fn set(&mut self, time_ns: u64, level: u64) {
        if time_ns >= self.current_end_ns {
            self.move_to(time_ns);
        }
        self.level = level;
        self.current_max = self.current_max.max(level);
    }

    #[cold]
    fn move_to(&mut self, time_ns: u64) {
        self.maxima.push(self.current_max);
        while (time_ns - self.start_ns) / self.bucket_ns >= self.max_buckets as u64 {
            self.maxima.resize(self.maxima.len().next_multiple_of(2), self.level);
            self.maxima = self.maxima.chunks(2).map(|pair| pair[0].max(pair[1])).collect();
            self.bucket_ns *= 2;
        }
        let index = (time_ns - self.start_ns) / self.bucket_ns;
        self.maxima.resize(index as usize + 1, self.level);
        self.current_max = self.maxima.pop().unwrap_or(0);
        self.current_end_ns = self.start_ns + (index + 1) * self.bucket_ns;
    }

    /// The highest total in each of `count` equal stretches up to `end_ns`.
    pub fn maxima(&self, end_ns: u64, count: usize) -> Vec<u64> {
        let span_ns = u128::from(end_ns.saturating_sub(self.start_ns)) + 1;
        let bucket_at = |elapsed_ns: u128| {
            (elapsed_ns / u128::from(self.bucket_ns)).min(self.maxima.len() as u128 + 1) as usize
        };
        let value = |bucket: usize| match bucket.cmp(&self.maxima.len()) {
            std::cmp::Ordering::Less => self.maxima[bucket],
            std::cmp::Ordering::Equal => self.current_max,
            std::cmp::Ordering::Greater => self.level,
        };
        let highest = |part: u128| {
            let (from, to) = (span_ns * part / count as u128, span_ns * (part + 1) / count as u128);
            (bucket_at(from)..=bucket_at(to.saturating_sub(1).max(from)))
                .map(value)
                .max()
                .unwrap_or(0)
        };
        (0..count as u128).map(highest).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_spike_survives_thinning_and_a_plateau_fills_idle_time() {
        let mut curve = Curve::new(64, 0, 0);
        for (time_ns, level) in [(10, 5), (3_500_000, 900), (3_500_001, 7), (9_999_999, 0)] {
            curve.set(time_ns, level);
        }
        assert_eq!(curve.maxima(9_999_999, 10), [5, 5, 5, 900, 7, 7, 7, 7, 7, 7]);
    }
}
