//! Keeps our short operations apart from a rare call of the program's that would spoil them, such
//! as a `dup2` during our write to the log.
//!
//! Any number of our threads may be inside the gate, or any number of the program's may keep it
//! shut. Each wait has a time limit, as the other side may be waiting for one of the program's
//! locks.

use super::clock;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

pub struct Gate {
    inside_count: AtomicU32,
    shut_count: AtomicU32,
    max_wait_ns: u64,
}

/// Leaves the gate when it is dropped.
pub struct Inside(&'static Gate);

impl Gate {
    pub const fn new(max_wait_ns: u64) -> Self {
        Self { inside_count: AtomicU32::new(0), shut_count: AtomicU32::new(0), max_wait_ns }
    }

    /// A thread that is inside already, or has shut the gate itself, must say that it `may_pass`.
    pub fn enter(&'static self, may_pass: bool) -> Inside {
        let has_entered = || {
            self.inside_count.fetch_add(1, SeqCst);
            let is_open = may_pass || self.shut_count.load(SeqCst) == 0;
            if !is_open {
                count_down(&self.inside_count);
            }
            is_open
        };
        if !clock::wait_until(self.max_wait_ns, has_entered) {
            self.inside_count.fetch_add(1, SeqCst);
        }
        Inside(self)
    }

    /// Returns once nobody is inside.
    pub fn shut(&self) {
        self.shut_count.fetch_add(1, SeqCst);
        clock::wait_until(self.max_wait_ns, || self.inside_count.load(SeqCst) == 0);
    }

    pub fn open(&self) {
        count_down(&self.shut_count);
    }

    /// For a forked child, which lacks the threads that were counted.
    pub fn reset(&self) {
        self.shut_count.store(0, SeqCst);
        self.inside_count.store(0, SeqCst);
    }
}

impl Drop for Inside {
    fn drop(&mut self) {
        count_down(&self.0.inside_count);
    }
}

/// A signal handler may have forked meanwhile, and so reset the count.
fn count_down(count: &AtomicU32) {
    _ = count.fetch_update(SeqCst, SeqCst, |count| count.checked_sub(1));
}
