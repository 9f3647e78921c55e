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
/// The expected cost until a census has been timed. One takes about this long after `import torch`.
const ASSUMED_COST_NS: u64 = 20 * MS;
/// A search of all objects takes up to so many times as long as a census that needs none.
const FULL_SEARCH_FACTOR: u64 = 6;
const MIN_LEAP_BYTES: i64 = 64 << 20;
/// The time between routine censuses is a sixteenth of the run so far, within these limits.
const MIN_INTERVAL_NS: u64 = 250 * MS;
const MAX_INTERVAL_NS: u64 = 60_000 * MS;
/// The one at exit may take this long, however short the run, unless the process was forked.
const MIN_EXIT_ALLOWANCE_NS: u64 = 1000 * MS;
/// So many out-of-memory errors get a census whatever it costs.
const FREE_FAILURES: u64 = 3;

/// Why a periodic census is wanted. It is taken only while all censuses have used less than this
/// many thousandths of the run.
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
    /// For the program's own variables.
    pub first_deadline_ns: u64,
    pub deadline_ns: u64,
    /// It should spare itself a search of all objects if that would tell little.
    pub is_tight: bool,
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
            None if !self.is_due() && self.is_time(now_ns) => Wish::Routine,
            None => return,
        };
        if cost_ns <= self.left_ns(wish as u64, now_ns) {
            self.wish.store(wish as u8, Relaxed);
        }
    }

    fn is_time(&self, now_ns: u64) -> bool {
        let waited_ns = now_ns.saturating_sub(self.last_ns.load(Relaxed));
        let interval_ns =
            (now_ns.saturating_sub(self.origin_ns) / 16).clamp(MIN_INTERVAL_NS, MAX_INTERVAL_NS);
        waited_ns >= 4 * interval_ns
            || waited_ns >= interval_ns && self.leading().is_in_top_quarter()
            || self.leading().has_outgrown_censuses(1.5, MIN_HIGH_BYTES)
    }

    /// Python may answer only after a long operator or a backward pass, when the moment is over.
    fn is_still_wanted(&self, wish: u8, now_ns: u64) -> bool {
        match wish {
            NO_WISH => false,
            _ if wish == Wish::Routine as u8 => self.is_time(now_ns),
            _ if wish == Wish::Leap as u8 => self.leading().is_in_top_quarter(),
            _ => self.leading().confirm_high(),
        }
    }

    /// For a census that starts now. `None` if it should not.
    pub fn allowance(&self, start_ns: u64, occasion: CensusOccasion) -> Option<Allowance> {
        let wish = self.wish.swap(NO_WISH, Relaxed);
        let left_ns = self.left_ns(BUDGET_PER_MILLE, start_ns);
        let cost_ns = self.cost_ns.load(Relaxed);
        let allowed_ns = match occasion {
            CensusOccasion::Periodic => self.is_still_wanted(wish, start_ns).then_some(left_ns)?,
            CensusOccasion::OutOfMemory => match self.failure_count.fetch_add(1, Relaxed) {
                ..FREE_FAILURES => u64::MAX,
                // The one at exit shows the last failure, if that ends the program.
                _ => (cost_ns <= left_ns / 2).then_some(left_ns)?,
            },
            CensusOccasion::Exit => {
                self.stop();
                match self.is_forked {
                    true => (cost_ns <= left_ns).then_some(left_ns)?,
                    false => left_ns.max(MIN_EXIT_ALLOWANCE_NS),
                }
            }
        };
        let full_search_ns = cost_ns.saturating_mul(FULL_SEARCH_FACTOR);
        let is_tight = occasion == CensusOccasion::Periodic && left_ns / 4 < full_search_ns;
        // One that takes far longer than expected stops early, and leaves the budget to the next.
        let first_ns = if is_tight { allowed_ns.min(full_search_ns) } else { allowed_ns };
        let [first_deadline_ns, deadline_ns] =
            [first_ns, allowed_ns].map(|it| start_ns.saturating_add(it));
        Some(Allowance { first_deadline_ns, deadline_ns, is_tight })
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
