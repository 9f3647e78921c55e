//! Shares out the time that a process's censuses may take.
//!
//! The budget is a share of the run so far. The less a census is worth, the smaller the share up to
//! which it is taken, so that time is left for a better one. Times are those of the monotonic clock.

use super::level::{Level, MIN_HIGH_BYTES, Return};
use crate::raw::clock;
use memhook_format::record::CensusOccasion;
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU64, Ordering::Relaxed};

const MS: u64 = 1_000_000;
const BUDGET_PER_MILLE: u64 = 50;
/// The rest is kept for the exit.
const BEFORE_EXIT_PER_MILLE: u64 = 40;
/// Until a census has been timed. It takes about this long after `import torch`.
const ASSUMED_COST_NS: u64 = 20 * MS;
const MIN_LEAP_BYTES: i64 = 64 << 20;
/// Between routine ones lies a sixteenth of the run so far, within these limits.
const MIN_INTERVAL_NS: u64 = 250 * MS;
const MAX_INTERVAL_NS: u64 = 60_000 * MS;
/// The one at exit may take this long, however short the run, unless the process was forked.
const MIN_EXIT_ALLOWANCE_NS: u64 = 200 * MS;
/// So many out-of-memory errors get a census whatever it costs.
const FREE_FAILURES: u64 = 3;

/// Why a periodic census is wanted. The value is its share of the run, per mille.
#[derive(Clone, Copy)]
enum Wish {
    Routine = 10,
    FirstHigh = 12,
    /// The total is several times what any census has seen.
    Leap = 20,
    RepeatedHigh = 35,
}

const NO_WISH: u8 = 0;

/// The time that one census has.
#[derive(Clone, Copy)]
pub struct Allowance {
    pub start_ns: u64,
    pub deadline_ns: u64,
}

#[derive(Default)]
pub struct Schedule {
    /// When the process started, which is also its `Recorder::id`.
    pub origin_ns: u64,
    is_forked: bool,
    pub gpu: Level,
    pub cpu: Level,
    /// The main thread has yet to answer a request.
    pub is_call_pending: AtomicBool,
    wish: AtomicU8,
    spent_ns: AtomicU64,
    /// What the next census is likely to take.
    cost_ns: AtomicU64,
    /// When the last one ended, or else when the first tensor was made.
    last_ns: AtomicU64,
    failure_count: AtomicU64,
}

impl Schedule {
    pub fn new(origin_ns: u64, is_forked: bool) -> Self {
        Self { origin_ns, is_forked, cost_ns: ASSUMED_COST_NS.into(), ..Self::default() }
    }

    #[inline(always)]
    pub fn is_due(&self) -> bool {
        self.wish.load(Relaxed) != NO_WISH
    }

    /// The GPUs' total, if the program has used one.
    fn leading(&self) -> &Level {
        if self.gpu.is_used() { &self.gpu } else { &self.cpu }
    }

    fn left_ns(&self, per_mille: u64, now_ns: u64) -> u64 {
        let budget_ns = now_ns.saturating_sub(self.origin_ns) / 1000 * per_mille;
        budget_ns.saturating_sub(self.spent_ns.load(Relaxed))
    }

    /// After an allocation, wishes for a census if this is a good moment and the budget allows.
    pub fn consider(&self) {
        let (level, now_ns) = (self.leading(), clock::monotonic_ns());
        if self.last_ns.load(Relaxed) == 0 {
            self.last_ns.store(now_ns, Relaxed);
        }
        let waited_ns = now_ns.saturating_sub(self.last_ns.load(Relaxed));
        let cost_ns = self.cost_ns.load(Relaxed);
        let wish = match level.take_return() {
            Some(Return::Repeated) => Wish::RepeatedHigh,
            _ if level.has_outgrown_censuses(4.0, MIN_LEAP_BYTES) => Wish::Leap,
            // A burst of allocations is likely to go on.
            _ if waited_ns < cost_ns => return,
            Some(Return::First) => Wish::FirstHigh,
            None if !self.is_due() && self.is_time(now_ns, waited_ns) => Wish::Routine,
            None => return,
        };
        if cost_ns <= self.left_ns(wish as u64, now_ns) {
            self.wish.store(wish as u8, Relaxed);
        }
    }

    fn is_time(&self, now_ns: u64, waited_ns: u64) -> bool {
        let interval_ns =
            (now_ns.saturating_sub(self.origin_ns) / 16).clamp(MIN_INTERVAL_NS, MAX_INTERVAL_NS);
        waited_ns >= 2 * interval_ns
            || waited_ns >= interval_ns && self.leading().is_in_top_quarter()
            || self.leading().has_outgrown_censuses(1.5, MIN_HIGH_BYTES)
    }

    /// For a census that starts now. `None` if it should not.
    pub fn allowance(&self, start_ns: u64, occasion: CensusOccasion) -> Option<Allowance> {
        let wish = self.wish.swap(NO_WISH, Relaxed);
        let is_exit = occasion == CensusOccasion::Exit;
        let left_ns =
            self.left_ns(if is_exit { BUDGET_PER_MILLE } else { BEFORE_EXIT_PER_MILLE }, start_ns);
        let cost_ns = self.cost_ns.load(Relaxed);
        let allowed_ns = match occasion {
            CensusOccasion::Periodic => {
                let is_for_high = [Wish::RepeatedHigh as u8, Wish::FirstHigh as u8].contains(&wish);
                let is_wanted = wish != NO_WISH && (!is_for_high || self.leading().confirm_high());
                is_wanted.then_some(left_ns)?
            }
            CensusOccasion::OutOfMemory => match self.failure_count.fetch_add(1, Relaxed) {
                ..FREE_FAILURES => u64::MAX,
                _ => (cost_ns <= left_ns).then_some(left_ns)?,
            },
            CensusOccasion::Exit => {
                self.stop();
                match self.is_forked {
                    true => (cost_ns <= left_ns).then_some(left_ns)?,
                    false => left_ns.max(MIN_EXIT_ALLOWANCE_NS),
                }
            }
        };
        Some(Allowance { start_ns, deadline_ns: start_ns.saturating_add(allowed_ns) })
    }

    pub fn note_census(&self, start_ns: u64, is_done: bool) {
        let now_ns = clock::monotonic_ns();
        let took_ns = now_ns - start_ns;
        // One that finds all tensors early is far quicker than the next may be.
        let before_ns = self.cost_ns.load(Relaxed) / 4 * 3;
        self.cost_ns.store(before_ns.max(if is_done { took_ns } else { 2 * took_ns }), Relaxed);
        self.spent_ns.fetch_add(took_ns, Relaxed);
        self.last_ns.store(now_ns, Relaxed);
        if is_done {
            self.gpu.note_census();
            self.cpu.note_census();
        }
    }

    /// No periodic census is wished for from now on.
    pub fn stop(&self) {
        self.cost_ns.store(u64::MAX, Relaxed);
    }
}
