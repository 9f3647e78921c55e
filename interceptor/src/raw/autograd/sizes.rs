//! How large a C++ object is. Only its allocator knows.

use crate::raw::call::invoke;
use crate::raw::elf;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

static USABLE_SIZE: AtomicUsize = AtomicUsize::new(0);

/// Finds the `malloc_usable_size` that knows the blocks of `operator new`. Takes the loader's lock.
pub fn find_size_function() -> Option<()> {
    let (allocator, function) = elf::find_map(|module| {
        module.symbol(c"malloc").filter(|_| !module.is_own())?;
        Some((module.bias, module.symbol(c"malloc_usable_size")))
    })?;
    // The C++ library's own `operator new` calls malloc. Another's may not.
    let is_from_malloc = elf::find_map(|module| {
        module.symbol(c"_Znwm").filter(|_| !module.is_own())?;
        Some(module.bias == allocator || module.symbol(c"__cxa_throw").is_some())
    })?;
    function.filter(|_| is_from_malloc).map(|function| USABLE_SIZE.store(function, Relaxed))
}

/// # Safety
/// `block` must be a live block of `operator new`.
pub(super) unsafe fn usable_bytes(block: usize) -> Option<usize> {
    let function = Some(USABLE_SIZE.load(Relaxed)).filter(|&it| it != 0)?;
    // SAFETY: the caller's promise.
    Some(unsafe { invoke(function, [block]) })
}
