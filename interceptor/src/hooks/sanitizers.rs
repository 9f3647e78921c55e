//! Programs that were built with a sanitizer.
//!
//! Its reports show who called its allocator, and a frame of ours would take that caller's place. So
//! the malloc hooks jump straight on, and the heap is recorded from the callbacks that it offers.

use super::heap;
use super::next::Next;
use crate::config;
use crate::raw::call::invoke;
use crate::raw::thread;
use crate::recorder::Notice;
use memhook_format::record::HeapApi;
use std::ffi::{CStr, CString, c_char};

static CAVEATS: Notice = Notice::new(
    "the heap is as the program's sanitizer reports it: calls are named malloc, a realloc holds both blocks for a moment, and failed calls are not seen",
);

/// To be called once, before the sanitizer's first allocation.
pub fn listen() {
    if let Some(install) = config::get().and_then(|config| config.sanitizer?.install_hooks) {
        // SAFETY: it takes these two callbacks, and only stores them.
        unsafe {
            invoke(install, [on_malloc as *const () as usize, on_free as *const () as usize])
        };
    }
}

extern "C" fn on_malloc(address: usize, bytes: usize) {
    if address != 0 {
        CAVEATS.give();
        // Zero, unless `record_unless_reported` is asking. A leak checker searches this variable.
        let last_block = &thread::state().last_block;
        last_block.set(if last_block.get() == ASKING { address } else { 0 });
        heap::record_allocation(HeapApi::Malloc, address, bytes, None);
    }
}

extern "C" fn on_free(address: usize) {
    if address != 0 {
        heap::record_free(address);
    }
}

/// No block has this address.
const ASKING: usize = 1;

/// For a call that only some releases of the sanitizer report.
pub fn record_unless_reported(api: HeapApi, bytes: usize, real: impl FnOnce() -> usize) -> usize {
    let last_block = &thread::state().last_block;
    last_block.set(ASKING);
    let address = real();
    if last_block.replace(0) != address && address != 0 {
        heap::record_allocation(api, address, bytes, None);
    }
    address
}

/// AddressSanitizer refuses to start unless it is the first library, lest another take its calls.
/// We pass them all on, so the check is turned off. A library's own defaults follow ours.
#[unsafe(no_mangle)]
extern "C" fn __asan_default_options() -> *const c_char {
    static THEIRS: Next = Next::new(c"__asan_default_options");
    heap::decide_mode();
    // SAFETY: the function takes nothing, and gives a C string or null.
    let theirs = unsafe {
        let options = THEIRS.call([]) as *const c_char;
        if options.is_null() { c"" } else { CStr::from_ptr(options) }
    };
    let options = [memhook_format::settings::ASAN_AFTER_US.as_bytes(), b":", theirs.to_bytes()];
    CString::new(options.concat()).unwrap_or_default().into_raw()
}
