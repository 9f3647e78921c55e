//! Forks and exits.

use super::next::{Next, next_functions};
use crate::raw::{heap, loader};
use crate::recorder::current;
use memhook_format::header::Ending;
use std::ffi::{c_int, c_void};

next_functions! {
    EXIT_NOW = c"_exit",
    QUICK_EXIT = c"quick_exit",
}

pub fn watch_forks() {
    extern "C" fn in_child() {
        loader::after_fork_in_child();
        heap::after_fork_in_child();
        current::restart_in_child();
    }
    // SAFETY: the handlers do only what is allowed around a fork.
    unsafe {
        libc::pthread_atfork(
            Some(loader::before_fork),
            Some(loader::after_fork_in_parent),
            Some(in_child),
        )
    };
}

pub(super) fn set_ending(ending: Ending) {
    if let Some(recorder) = current::get() {
        recorder.set_ending(ending);
    }
}

/// Other libraries' destructors may run after ours, and be killed. A handler that is added while
/// the process exits runs after them all.
#[used]
#[unsafe(link_section = ".fini_array")]
static ON_UNLOAD: extern "C" fn() = {
    unsafe extern "C" {
        fn on_exit(handler: extern "C" fn(c_int, *mut c_void), data: *mut c_void) -> c_int;
    }
    extern "C" fn mark_exit(status: c_int, _: *mut c_void) {
        set_ending(Ending::Exit(status as u8));
    }
    extern "C" fn add_handler() {
        if current::get().is_some() {
            // SAFETY: a library that records was preloaded, so this is the exit and not a `dlclose`.
            unsafe { on_exit(mark_exit, std::ptr::null_mut()) };
        }
    }
    add_handler
};

fn exit_through(next: &Next, status: c_int) {
    set_ending(Ending::Exit(status as u8));
    // SAFETY: both functions take a status.
    unsafe { next.call([status as usize]) };
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn _exit(status: c_int) {
    exit_through(&EXIT_NOW, status);
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn _Exit(status: c_int) {
    exit_through(&EXIT_NOW, status);
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn quick_exit(status: c_int) {
    exit_through(&QUICK_EXIT, status);
}
