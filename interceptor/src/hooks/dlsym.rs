//! `dlsym`, through which most programs find CUDA.
//!
//! glibc decides which libraries to search from its caller's return address. So a lookup that does
//! not concern us must jump to the real function and not call it, which keeps the program's return
//! address.

use super::next::next_functions;
use super::{cuda, frameworks, heap, mapping, routes};
use crate::raw::call::{Call, Outcome, intercept};
use crate::raw::elf;
use std::ffi::{CStr, c_char};

next_functions! {
    DLSYM = c"dlsym",
}

const DEFAULT: usize = 0;
const NEXT_AFTER_CALLER: usize = usize::MAX;

intercept!("dlsym", look_up);

extern "C-unwind" fn look_up(call: Call) -> Outcome {
    // A sanitizer starts by looking up the functions that it replaces, before it allocates anything.
    heap::decide_mode();
    // SAFETY: dlsym's second argument is a C string.
    let name = unsafe { CStr::from_ptr(call.argument(1) as *const c_char) };
    match own_answer(call.argument(0), name, call.return_address()) {
        Some(address) => Outcome::returning(address),
        // SAFETY: the real dlsym.
        None => unsafe { Outcome::passing_on_to(DLSYM.find().unwrap_or(0)) },
    }
}

/// The real lookup, in this library's scope. Each one sets or clears `dlerror`.
#[inline(never)]
fn real(handle: usize, name: &CStr) -> usize {
    // SAFETY: the program's handle or a special one, and a C string.
    std::hint::black_box(unsafe { DLSYM.call([handle, name.as_ptr() as usize]) })
}

fn own_answer(handle: usize, name: &CStr, caller: usize) -> Option<usize> {
    if let Some(hook) = cuda::hook_named(name) {
        return Some(hook.wrap(without_our_export(handle, name, caller)?));
    }
    if frameworks::is_hooked(name) {
        return without_our_export(handle, name, caller);
    }
    if name.to_bytes().starts_with(b"PyInit_") {
        frameworks::check_versions();
    }
    // As `ctypes.CDLL("libc.so.6").malloc` does. The block may be freed through the hook.
    let next = heap::NEXT.iter().chain(mapping::NEXT).find(|next| next.name == name)?;
    if handle == DEFAULT || handle == NEXT_AFTER_CALLER {
        return None;
    }
    let found = real(handle, name);
    let ours = || elf::find_map(|module| module.symbol(name).filter(|_| module.is_own()));
    (Some(found) == next.find()).then(ours).flatten().or(Some(found))
}

/// What the lookup would give if we did not export `name`; `None` if it would not meet us anyway.
fn without_our_export(handle: usize, name: &CStr, caller: usize) -> Option<usize> {
    let is_before_us = || {
        elf::find_map(|module| {
            (module.is_own() || module.contains(caller)).then(|| !module.is_own())
        })
    };
    if handle != NEXT_AFTER_CALLER {
        let found = real(handle, name);
        if !elf::own_span().contains(&found) {
            return Some(found);
        }
    } else if is_before_us() != Some(true) {
        return None;
    }
    let global = real(NEXT_AFTER_CALLER, name);
    if global != 0 || handle != DEFAULT {
        return Some(global);
    }
    let local = elf::with_all(|modules| {
        routes::in_scope_of(modules, modules.iter().find(|module| module.contains(caller))?, name)
    });
    if local.is_some() {
        // A lookup that succeeds, to clear the error of the one that failed.
        real(DEFAULT, name);
    }
    local.or(Some(0))
}
