//! The allocator of the `memhook` command.

use std::alloc::{GlobalAlloc, Layout, System};

/// Ends with a clear message where Rust would abort. A log may hold more live blocks than fit.
pub struct ExitOnExhaustion;

/// glibc would otherwise raise this limit to 32 MiB, and keep the tables that a replay has outgrown.
pub fn give_back_large_blocks() {
    // SAFETY: only sets a figure of the allocator's.
    unsafe { libc::mallopt(libc::M_MMAP_THRESHOLD, 2 << 20) };
}

fn or_exit(block: *mut u8) -> *mut u8 {
    const MESSAGE: &str = "memhook: out of memory: the log holds more than fits here; pick fewer processes with --pid or --rank\n";
    if block.is_null() {
        // SAFETY: writes a constant, and ends the process.
        unsafe {
            libc::write(2, MESSAGE.as_ptr().cast(), MESSAGE.len());
            libc::_exit(2);
        }
    }
    block
}

// SAFETY: every method passes its caller's promises on to the system allocator.
unsafe impl GlobalAlloc for ExitOnExhaustion {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: see above.
        or_exit(unsafe { System.alloc(layout) })
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: see above.
        or_exit(unsafe { System.alloc_zeroed(layout) })
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, bytes: usize) -> *mut u8 {
        // SAFETY: see above.
        or_exit(unsafe { System.realloc(block, layout, bytes) })
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: see above.
        unsafe { System.dealloc(block, layout) }
    }
}
