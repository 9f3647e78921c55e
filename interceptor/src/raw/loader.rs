//! Goes through the loader's list of modules, which takes its lock.
//!
//! glibc does not reset that lock in a forked child. A child that was forked while we held it would
//! hang in its next `dlopen`, so forks and our walks wait for each other. Each wait has a bound, as
//! the other side may be waiting for a lock of the program's.

use super::{clock, process, thread};
use std::ffi::{c_int, c_void};
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

const MAX_WAIT_NS: u64 = 100_000_000;

static WALK_COUNT: AtomicU32 = AtomicU32::new(0);
static FORK_COUNT: AtomicU32 = AtomicU32::new(0);

/// Offers each module to `is_last`, in load order, until that says yes.
pub fn walk(is_last: impl FnMut(&libc::dl_phdr_info) -> bool) {
    let has_entered = || {
        WALK_COUNT.fetch_add(1, SeqCst);
        // Other libraries' fork handlers run between ours, and may call hooks.
        let may_walk = FORK_COUNT.load(SeqCst) == 0 || thread::state().is_forking.get();
        if !may_walk {
            count_down(&WALK_COUNT);
        }
        may_walk
    };
    if !wait_until(has_entered) {
        WALK_COUNT.fetch_add(1, SeqCst);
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

/// False if the time ran out.
fn wait_until(is_done: impl Fn() -> bool) -> bool {
    let mut deadline_ns = None;
    while !is_done() {
        let now_ns = clock::monotonic_ns();
        if now_ns > *deadline_ns.get_or_insert(now_ns + MAX_WAIT_NS) {
            return false;
        }
        process::yield_processor();
    }
    true
}

/// A signal handler may have forked inside a walk, and so cleared the count.
fn count_down(count: &AtomicU32) {
    _ = count.fetch_update(SeqCst, SeqCst, |count| count.checked_sub(1));
}

pub extern "C" fn before_fork() {
    thread::state().is_forking.set(true);
    FORK_COUNT.fetch_add(1, SeqCst);
    wait_until(|| WALK_COUNT.load(SeqCst) == 0);
}

pub extern "C" fn after_fork_in_parent() {
    thread::state().is_forking.set(false);
    count_down(&FORK_COUNT);
}

pub fn after_fork_in_child() {
    thread::state().is_forking.set(false);
    FORK_COUNT.store(0, SeqCst);
    WALK_COUNT.store(0, SeqCst);
}
