//! Forks and exits.

use super::next::{Next, next_functions};
use crate::raw::{elf, heap, loader};
use crate::recorder::{LaneState, current};
use crate::stacks;
use memhook_format::header::Ending;
use once_cell::race::OnceBox;
use std::ffi::{c_int, c_void};
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

next_functions! {
    EXIT_NOW = c"_exit",
    QUICK_EXIT = c"quick_exit",
}

static ARE_DESTRUCTORS_RUNNING: AtomicBool = AtomicBool::new(false);

/// The code of the C library's functions that run exit handlers.
fn exit_functions() -> &'static [Range<usize>; 2] {
    static SPANS: OnceBox<[Range<usize>; 2]> = OnceBox::new();
    SPANS.get_or_init(|| {
        let spans = elf::find_map(|module| {
            let span = |name| module.symbol_span(name).unwrap_or_default();
            module.answers_to(c"libc.so.6").then(|| [c"exit", c"quick_exit"].map(span))
        });
        Box::new(spans.unwrap_or_default())
    })
}

pub(super) fn resolve() {
    exit_functions();
}

/// Whether the process is exiting, and has got as far as the libraries' destructors.
pub(super) fn are_destructors_running() -> bool {
    ARE_DESTRUCTORS_RUNNING.load(Relaxed)
}

/// Whether this thread is in an exit handler. Only its stack tells: a return from `main` reaches
/// `exit` inside the C library, and a handler of ours would run after those that were added later.
pub(super) fn is_exiting(lane: &mut LaneState) -> bool {
    let is_in_exit = |address| exit_functions().iter().any(|span| span.contains(&address));
    are_destructors_running() || stacks::has_caller(lane, is_in_exit)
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
        ARE_DESTRUCTORS_RUNNING.store(true, Relaxed);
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
