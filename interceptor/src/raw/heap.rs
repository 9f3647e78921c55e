//! The allocator of this library's own Rust code, which must not re-enter the hooks.
//!
//! It never waits, so a signal handler or a forked child can always use it.

use super::memory::{self, Mapping};
use std::alloc::{GlobalAlloc, Layout};
use std::cell::UnsafeCell;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicUsize};

/// Larger blocks are mappings of their own.
const MAX_SMALL_BYTES: usize = 16 << 10;
const CLASS_COUNT: usize = MAX_SMALL_BYTES.ilog2() as usize + 1;
const REFILL_BYTES: usize = 16 << 10;
const RESERVE_BYTES: usize = 1 << 20;
/// The reserve's first part saves system calls at start-up. The rest is for when mapping fails:
/// the program is then out of memory, and a failed allocation here would abort it.
const START_UP_BYTES: usize = 256 << 10;

#[repr(align(4096))]
struct Reserve(UnsafeCell<[u8; RESERVE_BYTES]>);
// SAFETY: each part is handed out once, through `RESERVE_USED`.
unsafe impl Sync for Reserve {}

static RESERVE: Reserve = Reserve(UnsafeCell::new([0; RESERVE_BYTES]));
static RESERVE_USED: AtomicUsize = AtomicUsize::new(0);
static FREE_LISTS: [FreeList; CLASS_COUNT] =
    [const { FreeList { head: AtomicUsize::new(0), is_popping: AtomicBool::new(false) } }; _];

/// Anyone may push. One thread pops at a time, which rules out the ABA problem.
struct FreeList {
    head: AtomicUsize,
    is_popping: AtomicBool,
}

impl FreeList {
    /// # Safety
    /// `block` must be unused, and of this list's size.
    unsafe fn push(&self, block: usize) {
        _ = self.head.fetch_update(Release, Relaxed, |head| {
            // SAFETY: the caller's promise.
            unsafe { (block as *mut usize).write(head) };
            Some(block)
        });
    }

    /// `Err` if another thread, or the code that a signal interrupted, is popping.
    fn pop(&self) -> Result<Option<usize>, ()> {
        if self.is_popping.swap(true, Acquire) {
            return Err(());
        }
        // SAFETY: a listed block starts with the next one's address, and only we can unlist it.
        let next = |head| (head != 0).then(|| unsafe { memory::read(head) });
        let block = self.head.fetch_update(AcqRel, Acquire, next).ok();
        self.is_popping.store(false, Release);
        Ok(block)
    }
}

/// A thread that was popping is not in the child, where its list would stay busy for ever.
pub fn after_fork_in_child() {
    FREE_LISTS.iter().for_each(|list| list.is_popping.store(false, Release));
}

/// LeakSanitizer takes any address in a library's static memory for a reference that keeps a block
/// alive. So that our notes hide no leak, they then go to mappings, which it does not search.
pub fn avoid_static_memory() {
    RESERVE_USED.fetch_max(START_UP_BYTES, Relaxed);
}

fn from_reserve(bytes: usize, limit_bytes: usize) -> Option<usize> {
    let grow =
        |used: usize| Some(used + bytes.next_multiple_of(4096)).filter(|&end| end <= limit_bytes);
    Some(RESERVE.0.get() as usize + RESERVE_USED.fetch_update(Relaxed, Relaxed, grow).ok()?)
}

fn is_from_reserve(block: usize) -> bool {
    block.wrapping_sub(RESERVE.0.get() as usize) < RESERVE_BYTES
}

fn pages(bytes: usize) -> Option<usize> {
    match Mapping::anonymous(bytes) {
        Ok(mapping) => Some(mapping.range().start),
        // Larger requests are tables, which cope with a refusal.
        Err(_) if bytes <= 4 * MAX_SMALL_BYTES => from_reserve(bytes, RESERVE_BYTES),
        Err(_) => None,
    }
}

fn size_class(layout: Layout) -> Option<(&'static FreeList, usize)> {
    let bytes = layout.size().max(layout.align()).max(16).checked_next_power_of_two()?;
    Some((FREE_LISTS.get(bytes.ilog2() as usize)?, bytes))
}

fn small_block(list: &FreeList, bytes: usize) -> Option<usize> {
    // A busy list is free again at once, unless its user was interrupted.
    if let Some(Some(block)) = (0..64).find_map(|_| list.pop().ok()) {
        return Some(block);
    }
    let refill_bytes = (16 * bytes).clamp(4096, REFILL_BYTES);
    let start = from_reserve(refill_bytes, START_UP_BYTES).or_else(|| pages(refill_bytes))?;
    // SAFETY: fresh memory, cut into blocks of the list's size.
    (start + bytes..start + refill_bytes)
        .step_by(bytes)
        .for_each(|block| unsafe { list.push(block) });
    Some(start)
}

pub struct PrivateHeap;

// SAFETY: blocks are aligned to their size or to a page, and each has one owner at a time.
unsafe impl GlobalAlloc for PrivateHeap {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let block = match size_class(layout) {
            _ if layout.align() > 4096 => None,
            Some((list, bytes)) => small_block(list, bytes),
            None => pages(layout.size()),
        };
        block.unwrap_or(0) as *mut u8
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, bytes: usize) -> *mut u8 {
        let range = block as usize..block as usize + layout.size();
        // SAFETY: `alloc` gave out the block for this layout, and the caller vouches for the size.
        unsafe {
            if layout.size().min(bytes) > MAX_SMALL_BYTES && !is_from_reserve(range.start) {
                return memory::remap(range, bytes).unwrap_or(0) as *mut u8;
            }
            let moved = self.alloc(Layout::from_size_align_unchecked(bytes, layout.align()));
            if !moved.is_null() {
                moved.copy_from_nonoverlapping(block, layout.size().min(bytes));
                self.dealloc(block, layout);
            }
            moved
        }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        let block = block as usize;
        // SAFETY: `alloc` gave out the block for this layout.
        unsafe {
            match size_class(layout) {
                Some((list, _)) => list.push(block),
                None if is_from_reserve(block) => {}
                None => memory::unmap(block..block + layout.size()),
            }
        }
    }
}
