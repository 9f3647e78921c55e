//! Goes through the loader's list of modules, which takes its lock.
//!
//! glibc does not reset that lock in a forked child. A child that was forked while we held it would
//! hang in its next `dlopen`, so forks and our walks wait for each other.

use super::gate::Gate;
use super::{imports, thread};
use std::ffi::{c_int, c_void};
use std::sync::atomic::{AtomicU64, Ordering};

static WALKS: Gate = Gate::new(100_000_000);
static UNLOAD_COUNT: AtomicU64 = AtomicU64::new(0);

/// Whatever was learnt about an address holds only while this stays the same.
#[inline(always)]
pub fn unload_count() -> u64 {
    UNLOAD_COUNT.load(Ordering::Acquire)
}

pub fn count_unload() {
    UNLOAD_COUNT.fetch_add(1, Ordering::AcqRel);
}

/// Counts an unload if the loader has made any since the last call.
pub fn catch_up_with_unloads() {
    static LOADERS_COUNT: AtomicU64 = AtomicU64::new(0);
    walk(|first| {
        if LOADERS_COUNT.swap(first.dlpi_subs, Ordering::Relaxed) != first.dlpi_subs {
            count_unload();
        }
        true
    });
}

/// Offers each module to `is_last`, in load order, until that says yes.
pub(super) fn walk(is_last: impl FnMut(&libc::dl_phdr_info) -> bool) {
    imports::bind_to_libc();
    // Other libraries' fork handlers run between ours, and may call hooks.
    let _inside = WALKS.enter(thread::state().is_forking.get());
    walk_again(is_last);
}

/// For use inside a `walk`. The lock is recursive.
pub(super) fn walk_again(mut is_last: impl FnMut(&libc::dl_phdr_info) -> bool) {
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

pub extern "C" fn before_fork() {
    thread::state().is_forking.set(true);
    WALKS.shut();
}

pub extern "C" fn after_fork_in_parent() {
    thread::state().is_forking.set(false);
    WALKS.open();
}

pub fn after_fork_in_child() {
    thread::state().is_forking.set(false);
    WALKS.reset();
}
