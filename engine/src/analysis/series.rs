//! Whether one line's live bytes keep growing.
//!
//! Its level is read just before each of its allocations, so transients do not show. It is growing
//! if the floor of that level rises all through the later half of its growth, and if that goes on
//! until the program's own work is nearly over. Weights stop early; a cache levels off.

use serde::{Deserialize, Serialize};

const MAX_POINTS: usize = 64;
/// The later half is cut into so many parts, each of which must rise.
const PARTS: usize = 4;
const MIN_GROWTH_BYTES: u64 = 32 << 10;
/// Small host blocks have rough times, so a shorter span may look like none.
const MIN_SPAN_NS: u64 = 1_000_000;

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Reading {
    pub bytes: u64,
    pub time_ns: u64,
    /// How many allocations the process's own code had made.
    pub work: u64,
    /// How often the allocating line had changed.
    pub switches: u64,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Series {
    /// Bytes and blocks.
    pub live: [i64; 2],
    /// Each is the lowest of `readings_per_point` readings.
    points: Vec<Reading>,
    readings_per_point: u64,
    readings_in_last: u64,
    /// The highest reading, the point that it is in, and what was live after that allocation.
    high: (Reading, usize, [i64; 2]),
    /// When most of that was freed.
    released_ns: Option<u64>,
}

impl Series {
    pub fn read(&mut self, reading: Reading) {
        if self.readings_in_last == self.readings_per_point {
            if self.points.len() == MAX_POINTS {
                let lower = |pair: &[Reading]| {
                    if pair[1].bytes < pair[0].bytes { pair[1] } else { pair[0] }
                };
                self.points = self.points.chunks(2).map(lower).collect();
                self.readings_per_point *= 2;
                self.high.1 /= 2;
            }
            self.points.push(reading);
            (self.readings_per_point, self.readings_in_last) = (self.readings_per_point.max(1), 0);
        }
        self.readings_in_last += 1;
        if let Some(last) = self.points.last_mut().filter(|last| reading.bytes < last.bytes) {
            *last = reading;
        }
        if reading.bytes > self.high.0.bytes {
            (self.high, self.released_ns) = ((reading, self.points.len() - 1, self.live), None);
        }
    }

    #[inline(always)]
    pub fn note_release(&mut self, time_ns: u64) {
        if (self.live[0] as u64) < self.high.0.bytes / 2 {
            self.released_ns.get_or_insert(time_ns);
        }
    }

    /// The bytes and blocks that it has grown to.
    pub fn highest(&self) -> [u64; 2] {
        self.high.2.map(|figure| figure as u64)
    }

    pub fn start_over(&mut self) {
        *self = Self { live: self.live, ..Self::default() };
    }

    /// Bytes per second, if it is growing. `now` is the process's end.
    pub fn rate(&self, now: Reading, work_end_ns: Option<u64>) -> Option<u64> {
        let (high, last, _) = self.high;
        if last < 2 * PARTS - 1 {
            return None;
        }
        // The lowest point from each boundary on.
        let floors: [Reading; PARTS + 1] = std::array::from_fn(|part| {
            let from = last / 2 + (last - last / 2) * part / PARTS;
            self.points[from..=last].iter().copied().min_by_key(|point| point.bytes).unwrap_or(high)
        });
        let (first, end) = (floors[0], floors[PARTS]);
        let growth_bytes = end.bytes - first.bytes;
        let is_steady = floors
            .windows(2)
            .all(|pair| pair[1].bytes - pair[0].bytes > growth_bytes / (8 * PARTS as u64));

        let (span_ns, span_work) = (high.time_ns - first.time_ns, high.work - first.work);
        let work_end_ns = work_end_ns.unwrap_or(now.time_ns);
        let after_ns =
            work_end_ns.min(self.released_ns.unwrap_or(u64::MAX)).saturating_sub(high.time_ns);
        let after_work = now.work - high.work;
        // One step of a loop among others may well be followed by an evaluation or a report. A line
        // that grows all by itself is more likely to be loading something.
        let lasts = if high.switches - first.switches >= 2 * PARTS as u64 {
            after_work <= 2 * span_work + 16 && after_ns <= (4 * span_ns).max(1_000_000_000)
        } else {
            after_work <= span_work / 8 + 2 && after_ns <= span_ns / 2 + 20_000_000
        };
        let rate = u128::from(growth_bytes) * 1_000_000_000
            / u128::from((end.time_ns - first.time_ns).max(MIN_SPAN_NS));
        (growth_bytes >= MIN_GROWTH_BYTES && is_steady && lasts)
            .then(|| rate.try_into().unwrap_or(u64::MAX))
    }
}
