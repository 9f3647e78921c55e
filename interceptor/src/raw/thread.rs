//! Per-thread state in one initial-exec slot. `thread_local!` may call malloc on first use.

use std::cell::Cell;

pub(super) const THREAD_STATE_BYTES: usize = size_of::<ThreadState>();

/// Starts as zeros.
pub struct ThreadState {
    /// The address of the thread's first `Lane`.
    pub lane: Cell<usize>,
    /// The thread's number in the log, once it has one.
    pub serial: Cell<u64>,
    /// The next allocator is running, so what it allocates and maps is already counted.
    pub is_in_allocator: Cell<bool>,
    /// What malloc last gave this thread, above an allocator other than glibc's.
    pub last_block: Cell<usize>,
    /// A hooked CUDA call or `operator new` is running, so what it maps is already counted.
    pub is_in_hooked_call: Cell<bool>,
    /// A hook further in has dealt with the running CUDA or framework call.
    pub was_handled: Cell<bool>,
    /// A framework's allocator is running, which may pass one tensor through several hooks.
    pub is_in_framework: Cell<bool>,
    /// It is between our two fork handlers.
    pub is_forking: Cell<bool>,
}

/// The reference cannot leave its thread, as `Cell` is not `Sync`.
#[inline(always)]
pub fn state() -> &'static ThreadState {
    // SAFETY: the slot has this size, lives as long as the thread, and zeros are a valid state.
    unsafe { &*(super::arch::thread_state_address() as *const ThreadState) }
}

/// Sets a flag until it is dropped, which an exception passing through does too.
pub struct Raised {
    flag: &'static Cell<bool>,
    pub was_raised: bool,
}

impl Raised {
    #[inline(always)]
    pub fn new(flag: &'static Cell<bool>) -> Self {
        Self { flag, was_raised: flag.replace(true) }
    }
}

impl Drop for Raised {
    #[inline(always)]
    fn drop(&mut self) {
        self.flag.set(self.was_raised);
    }
}
