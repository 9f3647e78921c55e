//! Which stack memory can be read without a fault. Unwind rules can be wrong, and stacks foreign.

use crate::raw::{memory, process, thread};

/// Every page size is a multiple of this.
const PROBE_BYTES: usize = 4096;
/// A stack pointer further from the top than this is on some other stack.
const MAX_STACK_BYTES: usize = 64 << 20;

/// The part of the thread's own stack that has been seen to be readable, up to its top.
#[derive(Default)]
pub struct StackBounds {
    pub thread_serial: u64,
    low: usize,
    pub top: usize,
    /// The last page found readable on another stack, such as a coroutine's, during this walk.
    foreign_page: usize,
}

impl StackBounds {
    #[inline(always)]
    pub fn holds(&mut self, sp: usize) -> bool {
        (self.thread_serial == thread::state().serial.get() && (self.low..self.top).contains(&sp))
            || self.extend_to(sp)
    }

    #[cold]
    fn extend_to(&mut self, sp: usize) -> bool {
        unsafe extern "C" {
            static __libc_stack_end: usize;
        }
        self.foreign_page = 0;
        if self.thread_serial != thread::state().serial.get() {
            self.thread_serial = thread::state().serial.get();
            // SAFETY: the loader sets this before any other code runs.
            let main_top = unsafe { __libc_stack_end };
            let is_main =
                main_top.wrapping_sub(sp) < MAX_STACK_BYTES && process::thread_handle() < sp;
            self.top = if is_main { main_top } else { process::thread_handle() };
            self.low = self.top;
        }
        if self.top.wrapping_sub(sp) > MAX_STACK_BYTES {
            return false;
        }
        // A guard page or a gap ends this before it reaches another stack.
        while self.low > sp {
            let page = (self.low - 1) & !(PROBE_BYTES - 1);
            if !memory::is_readable(page) {
                return false;
            }
            self.low = page;
        }
        true
    }

    /// The word at `address`, if it can be read.
    #[inline(always)]
    pub fn read(&mut self, address: usize) -> Option<usize> {
        if !address.is_multiple_of(8) {
            return None;
        }
        if !(self.low..self.top).contains(&address) {
            let page = address & !(PROBE_BYTES - 1);
            if page == 0 || (page != self.foreign_page && !memory::is_readable(page)) {
                return None;
            }
            self.foreign_page = page;
        }
        // SAFETY: the page is readable, and an aligned word does not cross its end.
        Some(unsafe { memory::read(address) })
    }

    pub fn start_walk(&mut self) {
        self.foreign_page = 0;
    }
}
