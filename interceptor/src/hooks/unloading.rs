//! Tells when a library goes, since another may then be loaded at its addresses.
//!
//! Once `dlclose` returns it is too late: another thread may already be running the next library.
//! But a library's last destructor calls `__cxa_finalize`, while the loader still holds its lock and
//! before it unmaps anything. That also shows the unloads that the C library makes by itself.

use super::next::next_functions;
use super::process;
use crate::raw::{cpython, loader};

next_functions! {
    DLCLOSE = c"dlclose",
    FINALIZE = c"__cxa_finalize",
}

/// `library` is an address inside it.
#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn __cxa_finalize(library: usize) {
    // SAFETY: the caller's argument.
    unsafe { FINALIZE.call([library]) };
    // At exit all libraries run their destructors, and stay.
    if !process::are_destructors_running() {
        cpython::forget_if_at(library);
        loader::count_unload();
    }
}

/// This covers a library that was linked without the compiler's start files.
#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn dlclose(handle: usize) -> i32 {
    // SAFETY: the program's argument.
    let status = unsafe { DLCLOSE.call([handle]) } as i32;
    loader::catch_up_with_unloads();
    status
}
