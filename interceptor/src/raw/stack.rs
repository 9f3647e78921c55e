//! The calling thread's stack, read without a fault. Unwind rules can be wrong, and stacks foreign.
//!
//! The stack that a thread was started on stays mapped for as long as the thread lives, so how far
//! it is readable is remembered. Any other, such as a coroutine's, may be freed at any time, so its
//! pages are checked anew for each event.

use super::{memory, process, thread};
use std::cell::Cell;
use std::marker::PhantomData;

/// Every page size is a multiple of this.
const PROBE_BYTES: usize = 4096;
/// A stack pointer further from the top than this is taken to be on some other stack.
const MAX_STACK_BYTES: usize = 64 << 20;

/// Of a thread's own stack. It starts as zeros.
pub(super) struct Extent {
    top: Cell<usize>,
    /// All from here to the top has been seen to be readable.
    low: Cell<usize>,
    /// Whatever lies below this may be another's, even if it is readable.
    floor: Cell<usize>,
}

impl Extent {
    fn begin(&self, top: usize, floor: usize) {
        self.floor.set(floor.max(top.saturating_sub(MAX_STACK_BYTES)));
        self.low.set(top);
        self.top.set(top);
    }

    /// Whether `sp` is on the thread's own stack, all of which is then readable from there up.
    #[cold]
    fn extend_to(&self, sp: usize) -> bool {
        unsafe extern "C" {
            static __libc_stack_end: usize;
        }
        // A thread that no hook saw start is the main one or the C library's, and has a guard.
        if self.top.get() == 0 && process::tid() == process::pid() {
            // SAFETY: the loader sets this before any other code runs.
            self.begin(unsafe { __libc_stack_end }, 0);
        } else if self.top.get() == 0 {
            Bottom::Guarded.adopt();
        }
        if !(self.floor.get()..self.top.get()).contains(&sp) {
            return false;
        }
        while self.low.get() > sp {
            let page = page_of(self.low.get() - 1);
            if !memory::is_readable(page) {
                self.floor.set(self.low.get());
                return false;
            }
            self.low.set(page.max(self.floor.get()));
        }
        true
    }
}

/// How to tell where a new thread's stack ends.
#[derive(Clone, Copy)]
pub enum Bottom {
    /// At a page that cannot be read.
    Guarded,
    /// The program has supplied the stack, from this address up.
    At(usize),
    /// The C library makes one of this size, with no guard.
    Unguarded { bytes: usize },
}

impl Bottom {
    /// # Safety
    /// `attributes` must be null, or what the program passes to `pthread_create`.
    pub unsafe fn of(attributes: *const libc::pthread_attr_t) -> Self {
        if attributes.is_null() {
            return Self::Guarded;
        }
        let (mut start, mut bytes, mut guard_bytes) = (std::ptr::null_mut(), 0, 0);
        // SAFETY: the caller's promise; these only read the attributes.
        unsafe {
            libc::pthread_attr_getstack(attributes, &mut start, &mut bytes);
            // glibc keeps the stack's end, which is null unless the program has supplied one.
            if (start as usize).wrapping_add(bytes) != 0 {
                return Self::At(start as usize);
            }
            libc::pthread_attr_getguardsize(attributes, &mut guard_bytes);
            if guard_bytes > 0 {
                return Self::Guarded;
            }
            libc::pthread_attr_getstacksize(attributes, &mut bytes);
        }
        Self::Unguarded { bytes }
    }

    /// For the new thread, before it runs any of the program's code.
    pub fn adopt(self) {
        let top = process::thread_handle();
        let floor = match self {
            Self::Guarded => 0,
            Self::At(start) => start,
            // An unknown part of the size lies above the handle, for the thread's own variables.
            Self::Unguarded { bytes } => top.saturating_sub(bytes / 2),
        };
        thread::state().stack.begin(top, floor);
    }
}

#[inline(always)]
fn page_of(address: usize) -> usize {
    address & !(PROBE_BYTES - 1)
}

/// The part of the thread's own stack that is in use. It is empty while the thread runs on another.
#[derive(Clone, Copy)]
pub struct LiveStack {
    start: usize,
    /// A word may start at any offset below this.
    limit_bytes: usize,
    on_this_thread: PhantomData<*const u8>,
}

impl LiveStack {
    /// From `sp`, the stack pointer of a function that is running, to the top.
    #[inline(always)]
    pub fn from(sp: usize) -> Self {
        let extent = &thread::state().stack;
        let is_own = (extent.low.get()..extent.top.get()).contains(&sp) || extent.extend_to(sp);
        let limit_bytes = if is_own { (extent.top.get() - sp) & !7 } else { 0 };
        // The top is itself readable, so a word may reach into it.
        Self { start: sp, limit_bytes, on_this_thread: PhantomData }
    }

    #[inline(always)]
    pub fn is_empty(self) -> bool {
        self.limit_bytes == 0
    }

    #[inline(always)]
    pub fn contains(self, address: usize) -> bool {
        address.wrapping_sub(self.start) < self.limit_bytes
    }

    #[inline(always)]
    pub fn word(self, address: usize) -> Option<usize> {
        // SAFETY: seen to be readable, and in a stack that lives as long as this thread.
        self.contains(address).then(|| unsafe { memory::read(address) })
    }

    #[inline(always)]
    pub fn above(self, address: usize) -> Words {
        let count = self.limit_bytes.saturating_sub(address.wrapping_sub(self.start)) / 8;
        Words { start: address, count, on_this_thread: PhantomData }
    }
}

/// The words of a `LiveStack` from some address up.
#[derive(Clone, Copy)]
pub struct Words {
    start: usize,
    count: usize,
    on_this_thread: PhantomData<*const u8>,
}

impl Words {
    #[inline(always)]
    pub fn get(self, group: &SlotGroup) -> Option<impl Iterator<Item = usize>> {
        // SAFETY: the highest of them is inside the live stack.
        let word = move |&index| unsafe { memory::read(self.start + 8 * usize::from(index)) };
        (usize::from(group.0[GROUP_SLOTS - 1]) < self.count).then(|| group.0.iter().map(word))
    }
}

pub const GROUP_SLOTS: usize = 8;

/// Positions in `Words`. The last is the highest, so that one comparison checks them all. Lists come
/// in whole groups, since a loop of few and equal rounds is what a processor predicts best.
#[derive(Clone, Copy, Hash)]
pub struct SlotGroup([u16; GROUP_SLOTS]);

impl SlotGroup {
    pub fn new(mut positions: [u16; GROUP_SLOTS]) -> Self {
        positions.sort_unstable();
        Self(positions)
    }
}

/// Reads whichever stack the thread is running on, for one event.
pub struct StackReader {
    pub live: LiveStack,
    /// The last page outside `live` that was found readable.
    checked_page: usize,
}

impl StackReader {
    /// `sp` is as for `LiveStack::from`.
    #[inline(always)]
    pub fn from(sp: usize) -> Self {
        let in_this_frame = 0u8;
        let checked_page = page_of(&raw const in_this_frame as usize);
        Self { live: LiveStack::from(sp), checked_page }
    }

    /// The word at `address`, if it can be read.
    #[inline(always)]
    pub fn word(&mut self, address: usize) -> Option<usize> {
        self.live.word(address).or_else(|| self.foreign_word(address))
    }

    #[cold]
    fn foreign_word(&mut self, address: usize) -> Option<usize> {
        let page = page_of(address);
        if !address.is_multiple_of(8)
            || page == 0
            || (page != self.checked_page && !memory::is_readable(page))
        {
            return None;
        }
        self.checked_page = page;
        // SAFETY: the page is readable, and an aligned word does not cross its end.
        Some(unsafe { memory::read(address) })
    }
}
