//! What a bounded run keeps of its older timeline: for each of a bounded number of equal stretches,
//! an account's highest, lowest and last level, each with its time. The stretches double as time goes on.

use crate::replay::{Burst, Kind, Observer, Step};
use memhook_common::grown;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Level {
    pub time_ns: u64,
    pub bytes: u64,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
struct Stretch {
    high: Level,
    low: Level,
    last: Level,
}

impl Stretch {
    #[inline(always)]
    fn join(&mut self, later: Self) {
        if later.high.bytes > self.high.bytes {
            self.high = later.high;
        }
        if later.low.bytes < self.low.bytes {
            self.low = later.low;
        }
        self.last = later.last;
    }
}

#[derive(Default, Serialize, Deserialize)]
struct InAccount {
    /// Only those in which it changed.
    stretches: Vec<Stretch>,
    /// A stretch lasts two to this power of nanoseconds.
    length_bits: u32,
}

#[derive(Serialize, Deserialize)]
pub struct Outline {
    max_stretches: usize,
    accounts: Vec<InAccount>,
}

impl Outline {
    pub fn new(max_stretches: usize) -> Self {
        Self { max_stretches, accounts: Vec::new() }
    }

    /// In order of time.
    pub fn levels(&self, account: usize) -> Vec<Level> {
        let stretches = self.accounts.get(account).into_iter().flat_map(|it| &it.stretches);
        let in_order = |&Stretch { high, low, last }: &Stretch| match low.time_ns < high.time_ns {
            true => [low, high, last],
            false => [high, low, last],
        };
        let mut levels: Vec<_> = stretches.flat_map(in_order).collect();
        levels.dedup_by_key(|level| level.bytes);
        levels
    }

    fn add(&mut self, account: usize, time_ns: u64, [high, low, last]: [u64; 3]) {
        let InAccount { stretches, length_bits } =
            grown(&mut self.accounts, account, Default::default);
        // A process that is found late brings changes that are a little older.
        let time_ns = stretches.last().map_or(time_ns, |it| it.last.time_ns.max(time_ns));
        let [high, low, last] = [high, low, last].map(|bytes| Level { time_ns, bytes });
        match stretches.last_mut() {
            Some(open) if open.last.time_ns >> *length_bits == time_ns >> *length_bits => {
                open.join(Stretch { high, low, last })
            }
            _ => stretches.push(Stretch { high, low, last }),
        }
        while stretches.len() > self.max_stretches {
            *length_bits += 1;
            stretches.dedup_by(|later, earlier| {
                let is_same =
                    later.last.time_ns >> *length_bits == earlier.last.time_ns >> *length_bits;
                is_same.then(|| earlier.join(*later)).is_some()
            });
        }
    }
}

impl Observer for Outline {
    fn step(&mut self, &Step { account, total_bytes, change, .. }: &Step) {
        if !matches!(change.kind, Kind::Gauge(_) | Kind::Anomaly) {
            self.add(account, change.time_ns, [total_bytes; 3]);
        }
    }

    fn burst(&mut self, burst: &Burst) {
        let totals = burst.steps().map(|step| step.total_bytes);
        let levels =
            totals.fold([0, u64::MAX, 0], |[high, low, _], it| [high.max(it), low.min(it), it]);
        self.add(burst.account, burst.time_ns(), levels);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_spike_a_dip_and_the_level_of_an_idle_time_survive() {
        let mut outline = Outline::new(8);
        for time_ns in (0..10_000).chain(900_000..910_000) {
            let bytes = match time_ns {
                1234 => 9000,
                4321 => 1,
                9999 => 555,
                _ => 500 + time_ns % 7,
            };
            outline.add(0, time_ns, [bytes; 3]);
        }
        let levels = Vec::from_iter(outline.levels(0).iter().map(|it| (it.time_ns, it.bytes)));
        assert!(levels.len() <= 3 * 8 && levels.is_sorted_by_key(|it| it.0));
        assert!([(1234, 9000), (4321, 1), (9999, 555)].iter().all(|it| levels.contains(it)));
    }
}
