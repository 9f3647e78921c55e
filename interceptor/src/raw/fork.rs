//! Notices a fork that ran no fork handler, such as a raw `clone`, without a system call each time.
//!
//! Linux can wipe a page in the child. gVisor and kernels before 4.14 cannot. But a fork takes far
//! longer than a plain system call, so a thread that was here a moment ago has not forked since, and
//! only one that was away for longer has to ask for its process id.

use super::memory::{self, Mapping};
use super::static_ref::StaticRef;
use super::{arch, process, thread};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// On Linux a fork takes as long as over 300 plain system calls. So a thread that has been away for
/// less than this many cannot have forked, and asking for the pid no more often costs at most 3%.
const SYSTEM_CALLS_WITHOUT_FORK: u64 = 32;
/// Under a tracer a plain call can be slow too, so the time is also kept within these.
const MIN_US_WITHOUT_FORK: u64 = 10;
const MAX_US_WITHOUT_FORK: u64 = 200;

/// A place that is `None` again in a forked child, if the kernel can do that.
pub fn wiped_in_children<T: Sync>() -> Option<&'static StaticRef<T>> {
    let page = Mapping::anonymous(memory::page_bytes()).ok()?;
    if page.wipe_on_fork().is_err() {
        page.unmap();
        return None;
    }
    // SAFETY: an aligned page of zeros that is never unmapped.
    Some(unsafe { &*(page.range().start as *const StaticRef<T>) })
}

/// Whether this thread is in the process that it was in at the last call. `ask_kernel` tells, where
/// enough time has passed for a fork.
#[inline(always)]
pub fn is_same_process(ask_kernel: impl FnOnce() -> bool) -> bool {
    static CYCLES_WITHOUT_FORK: AtomicU64 = AtomicU64::new(0);
    let (known_at, now) = (&thread::state().unforked_at_cycles, arch::cycle_count());
    if now.wrapping_sub(known_at.get()) < CYCLES_WITHOUT_FORK.load(Relaxed) {
        known_at.set(now);
        return true;
    }
    if CYCLES_WITHOUT_FORK.load(Relaxed) == 0 {
        CYCLES_WITHOUT_FORK.store(cycles_without_fork(), Relaxed);
    }
    let is_same = ask_kernel();
    if is_same {
        known_at.set(arch::cycle_count());
    }
    is_same
}

#[cold]
fn cycles_without_fork() -> u64 {
    let time_one_call = |_| {
        let start = arch::cycle_count();
        process::pid();
        arch::cycle_count().saturating_sub(start)
    };
    let [least, most] = [MIN_US_WITHOUT_FORK, MAX_US_WITHOUT_FORK]
        .map(|us| us * arch::rough_cycles_per_ms() / 1000);
    ((0..3).map(time_one_call).fold(most, u64::min) * SYSTEM_CALLS_WITHOUT_FORK).clamp(least, most)
}
