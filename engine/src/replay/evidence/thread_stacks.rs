//! The threads whose stacks the C library still has. One goes once its thread has ended, and has
//! been joined or detached.

use memhook_common::{FastMap, FastSet};
use serde::{Deserialize, Serialize};

/// Handles of threads that we never saw begin, as those of C11, must not pile up.
const MAX_EARLY_RELEASES: usize = 4096;

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct ThreadStack {
    /// Its stack is where the thread was started.
    pub origin: u32,
    pub bytes: u64,
    pub start_ns: u64,
    pub has_ended: bool,
    is_released: bool,
}

#[derive(Default, Serialize, Deserialize)]
pub struct ThreadStacks {
    by_handle: FastMap<u64, ThreadStack>,
    /// A creator may join or detach a thread before that has run.
    released_early: FastSet<u64>,
}

impl ThreadStacks {
    pub fn live(&self) -> impl Iterator<Item = &ThreadStack> {
        self.by_handle.values()
    }

    pub(in crate::replay) fn begin(
        &mut self,
        [handle, bytes, start_ns]: [u64; 3],
        origin: u32,
        is_joinable: bool,
    ) {
        let is_released = self.released_early.remove(&handle) || !is_joinable;
        let stack = ThreadStack { origin, bytes, start_ns, has_ended: false, is_released };
        self.by_handle.insert(handle, stack);
    }

    pub(in crate::replay) fn end(&mut self, handle: u64) {
        self.change(handle, |stack| stack.has_ended = true);
    }

    pub(in crate::replay) fn release(&mut self, handle: u64) {
        if !self.by_handle.contains_key(&handle) && self.released_early.len() < MAX_EARLY_RELEASES {
            self.released_early.insert(handle);
        }
        self.change(handle, |stack| stack.is_released = true);
    }

    fn change(&mut self, handle: u64, change: impl FnOnce(&mut ThreadStack)) {
        let Some(stack) = self.by_handle.get_mut(&handle) else { return };
        change(stack);
        if stack.has_ended && stack.is_released {
            self.by_handle.remove(&handle);
        }
    }

    pub(super) fn origins_mut(&mut self) -> impl Iterator<Item = &mut u32> {
        self.by_handle.values_mut().map(|stack| &mut stack.origin)
    }
}
