//! Goes through the loader's list of modules, which takes its lock.
//!
//! glibc does not reset that lock in a forked child. A child that was forked while we held it would
//! hang in its next `dlopen`, so forks and our walks wait for each other. Each wait has a bound, as
//! the other side may be waiting for a lock of the program's.

use super::process;
use std::ffi::{c_int, c_void};
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

const MAX_YIELDS: u32 = 100_000;

static WALK_COUNT: AtomicU32 = AtomicU32::new(0);
static FORK_COUNT: AtomicU32 = AtomicU32::new(0);

/// Offers each module to `is_last`, in load order, until that says yes.
pub fn walk(is_last: impl FnMut(&libc::dl_phdr_info) -> bool) {
    for yield_count in 0.. {
        WALK_COUNT.fetch_add(1, SeqCst);
        if FORK_COUNT.load(SeqCst) == 0 || yield_count == MAX_YIELDS {
            break;
        }
        count_down(&WALK_COUNT);
        process::yield_processor();
    }
    walk_again(is_last);
    count_down(&WALK_COUNT);
}

/// For use inside a `walk`. The lock is recursive.
pub fn walk_again(mut is_last: impl FnMut(&libc::dl_phdr_info) -> bool) {
    type Visit<'a> = &'a mut dyn FnMut(&libc::dl_phdr_info) -> bool;
    unsafe extern "C" fn call(
        info: *mut libc::dl_phdr_info,
        _: usize,
        visit: *mut c_void,
    ) -> c_int {
        // SAFETY: the loader's description of a module, and the closure below.
        unsafe { (*visit.cast::<Visit>())(&*info).into() }
    }
    let mut visit: Visit = &mut is_last;
    // SAFETY: `call` receives the closure, which outlives the iteration.
    unsafe { libc::dl_iterate_phdr(Some(call), (&raw mut visit).cast()) };
}

/// A signal handler may have forked inside a walk, and so cleared the count.
fn count_down(count: &AtomicU32) {
    _ = count.fetch_update(SeqCst, SeqCst, |count| count.checked_sub(1));
}

pub extern "C" fn before_fork() {
    FORK_COUNT.fetch_add(1, SeqCst);
    let waits = (0..MAX_YIELDS).take_while(|_| WALK_COUNT.load(SeqCst) != 0);
    waits.for_each(|_| process::yield_processor());
}

pub extern "C" fn after_fork_in_parent() {
    count_down(&FORK_COUNT);
}

pub fn after_fork_in_child() {
    FORK_COUNT.store(0, SeqCst);
    WALK_COUNT.store(0, SeqCst);
}
