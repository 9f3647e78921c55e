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
    /// How many have ended and wait to be released, now and when the latest thread began.
    waiting_counts: [usize; 2],
    /// The most that waited while more were still being started, if they have been joined since.
    pub joined_late: Vec<ThreadStack>,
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
        self.waiting_counts[0] -=
            usize::from(self.by_handle.insert(handle, stack).is_some_and(|it| it.has_ended));
        self.waiting_counts[1] = self.waiting_counts[0];
    }

    pub(in crate::replay) fn end(&mut self, handle: u64) {
        self.change(handle, |stack| stack.has_ended = true);
    }

    pub(in crate::replay) fn release(&mut self, handle: u64) {
        if !self.by_handle.contains_key(&handle) && self.released_early.len() < MAX_EARLY_RELEASES {
            self.released_early.insert(handle);
        }
        let [now, at_last_start] = self.waiting_counts;
        if at_last_start > self.joined_late.len() * 9 / 8 && now >= at_last_start {
            self.joined_late = self.live().filter(|it| it.has_ended).copied().collect();
        }
        self.change(handle, |stack| stack.is_released = true);
    }

    fn change(&mut self, handle: u64, change: impl FnOnce(&mut ThreadStack)) {
        let Some(stack) = self.by_handle.get_mut(&handle) else { return };
        self.waiting_counts[0] -= usize::from(stack.has_ended);
        change(stack);
        if stack.has_ended && stack.is_released {
            self.by_handle.remove(&handle);
        } else {
            self.waiting_counts[0] += usize::from(stack.has_ended);
        }
    }

    pub(super) fn origins_mut(&mut self) -> impl Iterator<Item = &mut u32> {
        self.by_handle.values_mut().chain(&mut self.joined_late).map(|stack| &mut stack.origin)
    }
}
