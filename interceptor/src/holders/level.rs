//! The tensors' total, followed roughly, to tell when a census would see the most.
//!
//! A peak is known only afterwards. But most programs loop, so once the total has fallen from a high
//! it is likely to return there, and that is the moment. Threads update these figures without a
//! lock: a lost update only moves a census.

use std::sync::atomic::{AtomicI64, AtomicU64, Ordering::Relaxed};

/// Lower highs are not worth a census of their own.
pub const MIN_HIGH_BYTES: i64 = 1 << 20;
/// The distance from the total's low to its high, its *swing*, is divided into this many parts.
const PARTS: i64 = 8;
const MAX_SLACK_PARTS: i64 = 4;

#[derive(Default)]
pub struct Level {
    total: AtomicI64,
    high: AtomicI64,
    /// The least since the total was last near its high.
    low: AtomicI64,
    /// The high at the last return to it.
    returned_to: AtomicI64,
    /// From here up the total counted as near its high, at that return.
    threshold: AtomicI64,
    /// The most that a census has seen.
    counted: AtomicI64,
    /// How often a high had passed before its census could start. After each miss, one more part of
    /// the swing counts as near the high.
    missed_count: AtomicI64,
}

/// The total is back near its high, where no census has been yet.
#[derive(Clone, Copy)]
pub enum Return {
    /// The loop may still be warming up.
    First,
    Repeated,
}

impl Level {
    pub fn add(&self, bytes: i64) {
        let total = self.total.fetch_add(bytes, Relaxed) + bytes;
        let high = self.high.load(Relaxed);
        if total < self.low.load(Relaxed) || total > high {
            self.low.store(total, Relaxed);
            self.high.store(high.max(total), Relaxed);
        }
    }

    pub fn is_used(&self) -> bool {
        self.high.load(Relaxed) > 0
    }

    /// Reports each return to the high only once.
    pub fn take_return(&self) -> Option<Return> {
        let [total, high, low] = [&self.total, &self.high, &self.low].map(|it| it.load(Relaxed));
        let part = (high - low) / PARTS;
        let slack_parts = (1 + self.missed_count.load(Relaxed)).min(MAX_SLACK_PARTS);
        let threshold = high - part * slack_parts;
        let has_swung = high >= MIN_HIGH_BYTES && high - low >= high / 16;
        (has_swung && total >= threshold).then_some(())?;
        self.low.store(total, Relaxed);
        self.threshold.store(threshold, Relaxed);
        let is_repeated = self.returned_to.swap(high, Relaxed) >= high - part;
        let is_new = self.counted.load(Relaxed) < threshold - part.max(high / 16);
        is_new.then_some(if is_repeated { Return::Repeated } else { Return::First })
    }

    /// For when Python answers a `Return`. A high inside an operator or a backward pass is over by
    /// then, and the next request is made lower down.
    pub fn confirm_high(&self) -> bool {
        let is_high = self.total.load(Relaxed) >= self.threshold.load(Relaxed);
        self.missed_count.fetch_add((!is_high).into(), Relaxed);
        is_high
    }

    pub fn is_in_top_quarter(&self) -> bool {
        self.total.load(Relaxed) >= self.high.load(Relaxed) / 4 * 3
    }

    /// Whether it is at its high, and `factor` times what any census has seen.
    pub fn has_outgrown_censuses(&self, factor: f64, min_bytes: i64) -> bool {
        let least = min_bytes.max((self.counted.load(Relaxed) as f64 * factor) as i64);
        self.total.load(Relaxed) >= self.high.load(Relaxed).max(least)
    }

    pub fn note_census(&self) {
        self.counted.fetch_max(self.total.load(Relaxed), Relaxed);
    }
}

/// By how much the CPU's total changes, as a block is made or, with no `bytes`, freed. A free does
/// not tell its size, so that is kept here. A block that loses its entry to another counts as freed.
pub fn cpu_change(address: u64, bytes: u64) -> i64 {
    /// Each holds a hash of the address over the size in KiB.
    static BLOCKS: [AtomicU64; 1 << 16] = [const { AtomicU64::new(0) }; _];
    let hash = address.wrapping_mul(0x9E37_79B9_7F4A_7C15);
    let (entry, tag) = (&BLOCKS[(hash >> 48) as usize], hash << 16 >> 32);
    let kib = (bytes >> 10).min(u32::MAX.into());
    if kib == 0 && entry.load(Relaxed) >> 32 != tag {
        return 0;
    }
    let before = entry.swap(tag << 32 | kib, Relaxed) as u32;
    (kib as i64 - i64::from(before)) << 10
}
