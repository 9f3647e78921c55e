//! Stamps put all threads' events in one causal order.
//!
//! If thread A frees a block and thread B is then given its address, the reader must see the free
//! first. Each record therefore has a stamp, and the reader merges the lanes by stamp.
//!
//! ```text
//! counter    1       2               3
//! lane A     1 1 1 1                 3 3    A lane keeps its stamp while no other takes one,
//! lane B             2 2 2 2 2 2 2          as its own records are in order anyway.
//! ```
//!
//! A thread that learns of another's event, through a lock in malloc for example, also sees the
//! counter as that event left it. So it takes a higher stamp.
//!
//! The counter is cheap until several cores fight over it. Then the process changes to stamps from
//! the monotonic clock, for good. Those are all above counted ones, and a thread that learns of an
//! event from after the change also sees the change. So the order holds across it.

use crate::raw::clock;
use memhook_format::stamp::{self, CLOCK_UNIT_NS};
use std::sync::atomic::Ordering::{Acquire, Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64};

/// Aligned so that no other data shares the counter's cache lines.
#[repr(align(128))]
pub struct Stamps {
    /// The last stamp that was given out. It starts at 1, above the 0 of a new lane.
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
