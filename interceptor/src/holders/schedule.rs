//! Shares out the time that censuses may take.
//!
//! The budget is a share of the run so far. The less a census is worth, the more of the budget it
//! must leave for those that may follow, so that the one at exit always has its part.

use super::level::{self, Return};
use crate::raw::clock;
use memhook_format::record::CensusOccasion;
use std::sync::atomic::{AtomicU8, AtomicU64, Ordering::Relaxed};

const MS: u64 = 1_000_000;
const BUDGET_PERCENT: u64 = 4;
/// Until a census has been timed.
const ASSUMED_COST_NS: u64 = 40 * MS;
/// Between periodic ones lies a sixteenth of the run so far, within these limits.
const MIN_INTERVAL_NS: u64 = 500 * MS;
const MAX_INTERVAL_NS: u64 = 60_000 * MS;
const MIN_INTERVAL_IN_GROWTH_NS: u64 = 100 * MS;
/// The one at exit gets this long, however short the run.
const MIN_EXIT_ALLOWANCE_NS: u64 = 1000 * MS;
/// So many out-of-memory errors get a census whatever it costs.
const FREE_FAILURES: u64 = 3;

/// Why a periodic census is wanted. The value is how many censuses the budget must have room for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Wish {
    None = 0,
    RepeatedHigh = 2,
    FirstHigh = 3,
    Routine = 4,
}

pub static SCHEDULE: Schedule = Schedule {
    wish: AtomicU8::new(Wish::None as u8),
    spent_ns: AtomicU64::new(0),
    cost_ns: AtomicU64::new(0),
    last_ns: AtomicU64::new(0),
    failure_count: AtomicU64::new(0),
};

/// Times are those of the monotonic clock. `origin_ns` is when the process started.
pub struct Schedule {
    wish: AtomicU8,
    spent_ns: AtomicU64,
    /// What the next census is likely to take, once there has been one.
    cost_ns: AtomicU64,
    /// When the last one ended, or else when the first tensor was made.
    last_ns: AtomicU64,
    failure_count: AtomicU64,
}

impl Wish {
    #[inline(always)]
    fn from_code(code: u8) -> Self {
        let mut all = [Self::RepeatedHigh, Self::FirstHigh, Self::Routine].into_iter();
        all.find(|&wish| wish as u8 == code).unwrap_or(Self::None)
    }
}

impl Schedule {
    #[inline(always)]
    pub fn wish(&self) -> Wish {
        Wish::from_code(self.wish.load(Relaxed))
    }

    pub fn take_wish(&self) -> Wish {
        Wish::from_code(self.wish.swap(Wish::None as u8, Relaxed))
    }

    fn budget_left_ns(&self, origin_ns: u64, now_ns: u64) -> u64 {
        let budget_ns = now_ns.saturating_sub(origin_ns) / 100 * BUDGET_PERCENT;
        budget_ns.saturating_sub(self.spent_ns.load(Relaxed))
    }

    /// Wishes for a census, if this is a good moment and the budget allows.
    pub fn consider(&self, origin_ns: u64, at_high: Option<Return>) {
        let now_ns = clock::monotonic_ns();
        let wish = match at_high {
            Some(Return::Repeated) => Wish::RepeatedHigh,
            Some(Return::First) => Wish::FirstHigh,
            None if self.wish() == Wish::None && self.is_time(origin_ns, now_ns) => Wish::Routine,
            None => return,
        };
        let cost_ns = match self.cost_ns.load(Relaxed) {
            // A wrong guess must not cost a short run its census at the high.
            0 if wish == Wish::RepeatedHigh => 0,
            0 => ASSUMED_COST_NS,
            known => known,
        };
        if cost_ns.saturating_mul(wish as u64) <= self.budget_left_ns(origin_ns, now_ns) {
            self.wish.store(wish as u8, Relaxed);
        }
    }

    fn is_time(&self, origin_ns: u64, now_ns: u64) -> bool {
        if self.last_ns.load(Relaxed) == 0 {
            self.last_ns.store(now_ns, Relaxed);
        }
        let (level, waited_ns) =
            (level::leading(), now_ns.saturating_sub(self.last_ns.load(Relaxed)));
        let interval_ns =
            (now_ns.saturating_sub(origin_ns) / 16).clamp(MIN_INTERVAL_NS, MAX_INTERVAL_NS);
        waited_ns >= 2 * interval_ns
            || waited_ns >= interval_ns && level.is_in_top_quarter()
            || waited_ns >= MIN_INTERVAL_IN_GROWTH_NS && level.has_outgrown_census()
    }

    /// When a census that starts now must give up. `None` if it should not start.
    pub fn deadline_ns(
        &self,
        origin_ns: u64,
        now_ns: u64,
        occasion: CensusOccasion,
        wish: Wish,
    ) -> Option<u64> {
        let left_ns = self.budget_left_ns(origin_ns, now_ns);
        let allowance_ns = match occasion {
            CensusOccasion::Exit => left_ns.max(MIN_EXIT_ALLOWANCE_NS),
            CensusOccasion::OutOfMemory => {
                if self.failure_count.fetch_add(1, Relaxed) < FREE_FAILURES {
                    return Some(u64::MAX);
                }
                (self.cost_ns.load(Relaxed) <= left_ns / 2).then_some(left_ns)?
            }
            CensusOccasion::Periodic => {
                let is_wanted = match wish {
                    Wish::None => false,
                    Wish::Routine => true,
                    Wish::FirstHigh | Wish::RepeatedHigh => level::leading().confirm_high(),
                };
                is_wanted.then_some(left_ns / 4 * 3)?
            }
        };
        Some(now_ns + allowance_ns)
    }

    pub fn note_census(&self, start_ns: u64, is_done: bool) {
        let now_ns = clock::monotonic_ns();
        let took_ns = now_ns - start_ns;
        // One that finds all tensors early is far quicker than the next may be.
        let before_ns = self.cost_ns.load(Relaxed) / 4 * 3;
        self.cost_ns.store(before_ns.max(if is_done { took_ns } else { 2 * took_ns }), Relaxed);
        self.spent_ns.fetch_add(took_ns, Relaxed);
        self.last_ns.store(now_ns, Relaxed);
    }

    /// No periodic census is wished for from now on.
    pub fn stop(&self) {
        self.cost_ns.store(u64::MAX, Relaxed);
    }
}
