//! Keeps a series of readings short, without losing its peaks.

use serde::{Deserialize, Serialize};

pub trait Reading: Copy {
    fn time_ns(&self) -> u64;
    /// The figures whose highs and lows stay.
    fn figures(&self) -> impl Iterator<Item = Option<u64>>;
}

/// All readings until there are too many. Then only those that are a high or a low within their
/// stretch of time, and the stretches double as often as needed.
#[derive(Clone, Serialize, Deserialize)]
pub struct Thinning<R> {
    pub readings: Vec<R>,
    max_count: usize,
    stretch_ns: u64,
}

impl<R: Reading> Thinning<R> {
    pub fn new(max_count: usize) -> Self {
        Self { readings: Vec::new(), max_count, stretch_ns: 1_000_000 }
    }

    pub fn add(&mut self, reading: R) {
        if self.readings.len() >= self.max_count {
            self.thin();
            while self.readings.len() > self.max_count / 2 && self.stretch_ns < u64::MAX {
                self.stretch_ns = self.stretch_ns.saturating_mul(2);
                self.thin();
            }
        }
        self.readings.push(reading);
    }

    fn thin(&mut self) {
        let stretch = |reading: &R| reading.time_ns() / self.stretch_ns;
        let mut kept = Vec::with_capacity(self.readings.len());
        for together in self.readings.chunk_by(|a, b| stretch(a) == stretch(b)) {
            let mut positions = Vec::new();
            for figure in 0..together[0].figures().count() {
                let known = together
                    .iter()
                    .zip(0..)
                    .filter_map(|(it, at)| Some((it.figures().nth(figure)??, at)));
                positions.extend(
                    [known.clone().min(), known.max()].into_iter().flatten().map(|it| it.1),
                );
            }
            positions.sort_unstable();
            positions.dedup();
            kept.extend(positions.into_iter().map(|at: usize| together[at]));
        }
        self.readings = kept;
    }
}
