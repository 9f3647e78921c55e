//! A bounded record of a line's readings, and the climb in it.
//!
//! The *floor* at a reading is the lowest level from there on, which is what has survived:
//!
//! ```text
//! levels of a leak      10  40  20  50  30  60  40      of a cache   10  20  30  40  40  40  40
//! their floor           10  20  20  30  30  40  40                   10  20  30  40  40  40  40
//! ```
//!
//! A line *climbs* if its floor rises in each quarter of the later half of its readings. A spike
//! leaves the floor as it is, and a cache's floor levels off.
//!
//! Readings are summed up in at most `MAX_POINTS` points, each with the lowest and the highest of
//! its readings. When there are too many, neighbours are joined in pairs.

use super::clock::Clock;
use serde::{Deserialize, Serialize};

const MAX_POINTS: usize = 64;
const PARTS: usize = 4;
/// A history that has stayed below this is forgotten whenever its line is empty.
pub const SLIGHT_BYTES: u64 = 32 << 10;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Level {
    pub bytes: u64,
    pub blocks: u64,
}

impl Level {
    #[inline(always)]
    pub fn plus(self, other: Self) -> Self {
        let (bytes, blocks) = (self.bytes.saturating_add(other.bytes), self.blocks + other.blocks);
        Self { bytes, blocks }
    }

    #[inline(always)]
    pub fn minus(self, other: Self) -> Self {
        let bytes = self.bytes.saturating_sub(other.bytes);
        Self { bytes, blocks: self.blocks.saturating_sub(other.blocks) }
    }
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Reading {
    pub live: Level,
    /// All that the line has allocated so far.
    pub born: Level,
    pub clock: Clock,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
struct Point {
    lowest: Reading,
    highest_bytes: u64,
}

/// Estimates what a line has grown to. The last reading is too low, as it was taken before the
/// line's last blocks. The highest level since then is too high, as it includes temporaries. So the
/// last round of the loop is assumed to keep as much as the rounds before it did.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Top {
    /// The levels at which the last rounds began, the latest first.
    rounds: [Level; 3],
    /// How many readings the previous round had. `round_length` counts those of the current one.
    last_round_length: u64,
    round_length: u64,
    highest: Level,
}

impl Top {
    fn level(&self) -> Level {
        let [last, before, earlier] = self.rounds;
        let kept = last.minus(before).max(before.minus(earlier));
        let is_in_usual_round = self.round_length <= self.last_round_length;
        if is_in_usual_round { self.highest.min(last.plus(kept)) } else { self.highest }
    }
}

#[derive(Default, Serialize, Deserialize)]
pub struct History {
    points: Vec<Point>,
    readings_per_point: u64,
    readings_in_last: u64,
    last: Reading,
    top: Top,
    /// The highest reading, the point that it is in, and what the line grew to from there.
    high: (Reading, usize, Level),
}

pub struct Climb {
    /// The floors at the climb's start, at the start of its later half, and at its end.
    pub start: Reading,
    pub middle: Reading,
    pub end: Reading,
    pub last: Reading,
    pub reading_count: u64,
    pub top: Level,
}

impl History {
    pub fn is_empty(&self) -> bool {
        self.points.is_empty()
    }

    pub fn is_slight(&self) -> bool {
        self.high.0.live.bytes < SLIGHT_BYTES
    }

    pub fn last(&self) -> &Reading {
        &self.last
    }

    pub fn top(&self) -> Level {
        self.top.level()
    }

    #[inline(always)]
    pub fn clear(&mut self) {
        self.points.clear();
        (self.readings_per_point, self.readings_in_last) = (0, 0);
        (self.top, self.high) = Default::default();
    }

    #[inline(always)]
    pub fn note_level(&mut self, live: Level) {
        // The same order as that of levels, with no branch.
        let rank = |it: Level| u128::from(it.bytes) << 64 | u128::from(it.blocks);
        let highest = rank(self.top.highest).max(rank(live));
        self.top.highest = Level { bytes: (highest >> 64) as u64, blocks: highest as u64 };
    }

    /// A round is one turn of the program's loop, as far as that can be told.
    #[inline(always)]
    pub fn read(&mut self, reading: Reading, begins_round: bool) {
        let bytes = reading.live.bytes;
        if bytes == 0 && self.is_slight() {
            self.clear();
        } else if self.last.live.bytes == self.high.0.live.bytes {
            self.high.2 = self.high.2.max(self.top.level());
        }
        if self.readings_in_last == self.readings_per_point {
            self.add_point(reading);
        }
        self.readings_in_last += 1;
        if let Some(point) = self.points.last_mut() {
            point.highest_bytes = point.highest_bytes.max(bytes);
            if bytes < point.lowest.live.bytes {
                point.lowest = reading;
            }
        }
        if bytes > self.high.0.live.bytes {
            self.high = (reading, self.points.len() - 1, reading.live);
        }
        let Top { rounds, last_round_length, round_length, highest } = &mut self.top;
        if begins_round {
            *rounds = [reading.live, rounds[0], rounds[1]];
            *last_round_length = std::mem::take(round_length);
        }
        (*round_length, *highest, self.last) = (*round_length + 1, reading.live, reading);
    }

    fn add_point(&mut self, reading: Reading) {
        if self.points.len() == MAX_POINTS {
            let joined = |pair: &[Point]| Point {
                lowest: std::cmp::min_by_key(pair[0].lowest, pair[1].lowest, |it| it.live.bytes),
                highest_bytes: pair[0].highest_bytes.max(pair[1].highest_bytes),
            };
            self.points = self.points.chunks(2).map(joined).collect();
            (self.readings_per_point, self.high.1) = (2 * self.readings_per_point, self.high.1 / 2);
        }
        self.points.push(Point { lowest: reading, highest_bytes: 0 });
        (self.readings_per_point, self.readings_in_last) = (self.readings_per_point.max(1), 0);
    }

    /// Looks for a climb up to the last reading. If there is none, and most of the memory has been
    /// freed since the highest reading, looks for one up to that.
    pub fn climb(&self) -> Option<Climb> {
        let (high, high_position, high_top) = self.high;
        let to_high = || {
            (self.last.live.bytes < high.live.bytes / 2).then_some(())?;
            // The point with the highest reading may also include the fall after it, and is then
            // left out.
            let is_whole =
                self.points[high_position].lowest.clock.allocations <= high.clock.allocations;
            self.climb_to(high_position + usize::from(is_whole), high, high_top)
        };
        self.climb_to(self.points.len(), self.last, self.top.level()).or_else(to_high)
    }

    fn climb_to(&self, count: usize, last: Reading, top: Level) -> Option<Climb> {
        let points = &self.points[..count];
        let floor =
            |from: usize| points[from..].iter().map(|it| it.lowest).min_by_key(|it| it.live.bytes);
        let start = points.iter().enumerate().rev().min_by_key(|(_, it)| it.lowest.live.bytes)?.0;
        // The last point is left out. It may be a passing high, and no later point could show that.
        let end = count.checked_sub(2).filter(|&end| end >= start + PARTS)?;
        let middle = start.midpoint(end).min(end - PARTS);
        let floors: Vec<_> =
            (0..=PARTS).filter_map(|part| floor(middle + (end - middle) * part / PARTS)).collect();
        let (start_floor, [middle, end]) = (points[start].lowest, [floors[0], floors[PARTS]]);
        let growth_bytes = end.live.bytes - middle.live.bytes;
        let is_steady = floors.windows(2).all(|pair| {
            let [from_bytes, to_bytes] = [pair[0].live.bytes, pair[1].live.bytes];
            to_bytes - from_bytes > (growth_bytes / (8 * PARTS as u64)).min(from_bytes / 4)
        });
        // A line that has slowly climbed about as high before, and come down again, is a sawtooth.
        let span_ns = last.clock.since(start_floor.clock).time_ns;
        let is_earlier_tooth = |point: &Point| {
            point.highest_bytes / 2 >= end.live.bytes / 4 + start_floor.live.bytes / 4
                && point.lowest.clock.since(points[0].lowest.clock).time_ns >= span_ns / 4
        };
        let reading_count = (count - start - 1) as u64 * self.readings_per_point + 1;
        (is_steady && !points[..start].iter().any(is_earlier_tooth)).then_some(Climb {
            start: start_floor,
            middle,
            end,
            last,
            reading_count,
            top,
        })
    }
}
