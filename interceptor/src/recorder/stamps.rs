//! Stamps put all threads' events in one causal order.
//!
//! A lane keeps its stamp for as long as no other takes one, as its own events are in order anyway.
//! Whoever learns of an event also sees the counter as that event left it, and so takes a higher one.
//!
//! The counter is cheapest until cores fight over it. Then the process changes to the clock, for
//! good. Clock stamps are all above counted ones, and a thread that learns of an event from after
//! the change also sees the change, so the order holds across it.

use crate::raw::clock;
use memhook_format::stamp::{self, CLOCK_UNIT_NS};
use std::sync::atomic::Ordering::{Acquire, Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64};

/// It has its cache lines to itself.
#[repr(align(128))]
pub struct Stamps {
    /// The last stamp that it gave. It starts above a new lane's.
    counter: AtomicU64,
    uses_clock: AtomicBool,
    clock_is_coarse: AtomicBool,
    start_ns: u64,
}

impl Stamps {
    pub fn new(start_ns: u64) -> Self {
        Self {
            counter: AtomicU64::new(1),
            uses_clock: AtomicBool::new(false),
            clock_is_coarse: AtomicBool::new(false),
            start_ns,
        }
    }

    /// Whether a lane may keep its last stamp.
    #[inline(always)]
    pub fn is_current(&self, last: u64) -> bool {
        !self.uses_clock.load(Acquire) && self.counter.load(Relaxed) == last
    }

    /// `last` is the lane's last stamp, or 0.
    #[inline(always)]
    pub fn next(&self, last: u64) -> u64 {
        if self.uses_clock.load(Acquire) {
            stamp::from_clock(self.elapsed_ns()).max(last)
        } else if self.counter.load(Relaxed) == last {
            last
        } else {
            self.counter.fetch_add(1, Relaxed) + 1
        }
    }

    #[inline(always)]
    pub fn elapsed_ns(&self) -> u64 {
        clock::monotonic_ns().saturating_sub(self.start_ns)
    }

    /// Changes to the clock, unless it could give two events the same time or is a system call.
    pub fn relieve_contention(&self) {
        if self.clock_is_coarse.load(Relaxed) {
            return;
        }
        let readings: [u64; 32] = std::array::from_fn(|_| clock::monotonic_ns());
        let shortest_step_ns =
            readings.windows(2).map(|pair| pair[1].saturating_sub(pair[0])).min();
        match shortest_step_ns {
            Some(CLOCK_UNIT_NS..=100) => self.uses_clock.store(true, SeqCst),
            _ => self.clock_is_coarse.store(true, Relaxed),
        }
    }
}
