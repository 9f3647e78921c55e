//! Per-thread state in one initial-exec slot. `thread_local!` may call malloc on first use.

use std::cell::Cell;

pub(super) const THREAD_STATE_BYTES: usize = size_of::<ThreadState>();

/// Starts as zeros.
pub struct ThreadState {
    /// The address of a `per_thread::Pool`, and of the thread's first entry in it.
    pub(super) pool_and_entry: Cell<(usize, usize)>,
    /// What is known of the stack that the thread was started on.
    pub(super) stack: super::stack::Extent,
    /// When the thread last knew that it was not in a forked child.
    pub(super) unforked_at_cycles: Cell<u64>,
    /// The thread's number in the log, once it has one.
    pub serial: Cell<u64>,
    /// The next allocator is running, so what it allocates and maps is already counted.
    pub is_in_allocator: Cell<bool>,
    /// The last block that malloc was seen to give this thread, above an allocator other than glibc's.
    pub last_block: Cell<usize>,
    /// A hooked CUDA call or `operator new` is running, so what it maps is already counted.
    pub is_in_hooked_call: Cell<bool>,
    /// A hook further in has dealt with the running CUDA or framework call.
    pub was_handled: Cell<bool>,
    /// A framework's allocator is running, which may pass one tensor through several hooks.
    pub is_in_framework: Cell<bool>,
    /// It is between our two fork handlers.
    pub is_forking: Cell<bool>,
    /// It is using a descriptor of ours, or replacing one.
    pub holds_descriptors: Cell<bool>,
    /// Since a failure: how many more of its host allocations, and of its others, may show that it
    /// has recovered.
    pub allocations_to_watch: [Cell<u8>; 2],
    pub(super) gil: super::cpython::Released,
    pub torch: TorchThread,
}

/// What one of PyTorch's hooks leaves for another on the same thread.
pub struct TorchThread {
    /// How many of autograd's nodes it is running, one inside the other, and the innermost's module.
    pub backward: Cell<(u32, u32)>,
    /// PyTorch's number for the thread, once it is known.
    pub(super) id: Cell<u64>,
    /// A node is about to add to a gradient, and will first ask its variable for it.
    pub is_accumulating: Cell<bool>,
    /// That variable's `TensorImpl`, until the node has run.
    pub accumulated: Cell<usize>,
    /// The tensor that autograd is saving has gone to the program's hooks.
    pub has_offered: Cell<bool>,
    /// The running operator's result may be a moved weight or a loaded optimizer's state.
    pub awaits_result: Cell<bool>,
    /// The next CPU tensor stands for a Python number, as in `x * 2`.
    pub is_wrapping_number: Cell<bool>,
    pub is_in_optimizer: Cell<bool>,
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
