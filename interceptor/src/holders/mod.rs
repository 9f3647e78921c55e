//! What keeps each of PyTorch's tensors alive: a census of Python's objects, on request.
//!
//! A census runs under the GIL and only reads. It calls no Python code, makes no object and changes
//! no reference count, so the program cannot tell that there was one, except by the clock.
//!
//! | Question | Answered by |
//! |---|---|
//! | When is one taken? | `schedule`, with `level` for the tensors' total |
//! | What refers to what? | `graph` |
//! | Which root reaches a block first? | `census` orders the roots, and `search` follows them |
//! | What is garbage? | `unreached` |
//! | How does a path read? | `paths`, and `steps` for each reference |

mod census;
mod graph;
mod level;
mod paths;
mod schedule;
mod search;
mod steps;
mod unreached;

use crate::raw::cpython::{self, Callback, Collector, Gil};
use crate::raw::{autograd, clock, process};
use crate::recorder::{Notice, Recorder, current};
use level::Level;
use memhook_format::record::CensusOccasion;
use schedule::{SCHEDULE, Wish};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed};

static UNKNOWN_INTERPRETER: Notice =
    Notice::new("holders are missing: memhook cannot read the objects of this build of Python");
static UNKNOWN_ALLOCATOR: Notice = Notice::new(
    "holders lack what autograd has saved: this allocator does not tell the size of a block",
);
static GIVEN_UP: Notice =
    Notice::new("a census of holders was given up, for lack of memory or of its share of the time");

/// The `Recorder::id` of the process that loaded PyTorch. Its forked children have others.
static HOME: AtomicU64 = AtomicU64::new(0);
static IS_EXIT_WATCHED: AtomicBool = AtomicBool::new(false);
/// The main thread has yet to answer a request.
static IS_CALL_PENDING: AtomicBool = AtomicBool::new(false);
/// The handle of a thread whose last request for a block has failed, or 0.
static FAILED_THREAD: AtomicUsize = AtomicUsize::new(0);

/// PyTorch has been loaded into Python.
pub fn start(recorder: &Recorder) {
    if cpython::current().is_none() {
        return UNKNOWN_INTERPRETER.give();
    }
    if autograd::find_size_function().is_none() {
        UNKNOWN_ALLOCATOR.give();
    }
    HOME.store(recorder.id(), Relaxed);
}

/// This runs under the allocator's lock, so it only asks for a census.
pub fn note_gpu_change(recorder: &Recorder, change_bytes: i64) {
    if is_home(recorder) {
        after_change(recorder, &level::GPU, change_bytes);
    }
    note_recovery(change_bytes > 0);
}

/// A block is made, or with no `bytes` freed.
pub fn note_cpu_block(recorder: &Recorder, address: u64, bytes: u64) {
    if is_home(recorder) {
        after_change(recorder, &level::CPU, level::cpu_change(address, bytes));
    }
    note_recovery(bytes > 0);
}

fn is_home(recorder: &Recorder) -> bool {
    HOME.load(Relaxed) == recorder.id()
}

fn after_change(recorder: &Recorder, level: &Level, change_bytes: i64) {
    let at_high = level.change(change_bytes).filter(|_| std::ptr::eq(level, level::leading()));
    SCHEDULE.consider(recorder.id(), at_high);
    if (is_due() || !IS_EXIT_WATCHED.load(Relaxed))
        && !IS_CALL_PENDING.swap(true, Relaxed)
        && cpython::call_soon::<BetweenInstructions>().is_none()
    {
        IS_CALL_PENDING.store(false, Relaxed);
    }
}

/// PyTorch is about to throw its out-of-memory error.
pub fn note_failure() {
    FAILED_THREAD.store(process::thread_handle(), Relaxed);
}

/// C++ code may catch that error and make do with less, as a convolution does.
fn note_recovery(has_allocated: bool) {
    let failed = FAILED_THREAD.load(Relaxed);
    if has_allocated && failed != 0 && failed == process::thread_handle() {
        FAILED_THREAD.store(0, Relaxed);
    }
}

/// A C++ exception is about to become a Python one, maybe on another thread than it came from.
pub fn before_exception(gil: &Gil) {
    if FAILED_THREAD.swap(0, Relaxed) != 0 {
        take(gil, CensusOccasion::OutOfMemory);
    }
}

#[inline(always)]
pub fn is_due() -> bool {
    SCHEDULE.wish() != Wish::None
}

/// Only the main thread answers pending calls, and it may be waiting for this one.
#[cold]
pub fn after_operator(gil: &Gil) {
    if process::tid() != process::pid() {
        take(gil, CensusOccasion::Periodic);
    }
}

struct BetweenInstructions;

impl Callback for BetweenInstructions {
    fn run(gil: &Gil) {
        IS_CALL_PENDING.store(false, Relaxed);
        // Only `import torch` itself could make a tensor before `atexit` is imported.
        if !IS_EXIT_WATCHED.load(Relaxed) && gil.is_imported("atexit") {
            IS_EXIT_WATCHED.store(true, Relaxed);
            if gil.call_at_exit::<AtExit>().is_none() {
                static NO_EXIT: Notice =
                    Notice::new("there is no census at exit: `atexit.register` has been replaced");
                NO_EXIT.give();
            }
        }
        if is_due() {
            take(gil, CensusOccasion::Periodic);
        }
    }
}

struct AtExit;

impl Callback for AtExit {
    fn run(gil: &Gil) {
        take(gil, CensusOccasion::Exit);
    }
}

fn take(gil: &Gil, occasion: CensusOccasion) -> Option<()> {
    let is_failure = occasion == CensusOccasion::OutOfMemory;
    let wish = SCHEDULE.take_wish();
    let recorder = current::get().filter(|it| is_failure || is_home(it))?;
    let start_ns = clock::monotonic_ns();
    let deadline_ns = SCHEDULE.deadline_ns(recorder.id(), start_ns, occasion, wish)?;
    let Some(collector) = Collector::find(gil) else {
        SCHEDULE.stop();
        UNKNOWN_INTERPRETER.give();
        return None;
    };
    let is_periodic = occasion == CensusOccasion::Periodic;
    (!is_periodic || !collector.is_collecting()).then_some(())?;
    let is_done = census::take(gil, collector, occasion, deadline_ns).is_some();
    SCHEDULE.note_census(start_ns, is_done);
    if is_done {
        level::note_census();
    } else if !is_periodic {
        GIVEN_UP.give();
    }
    Some(())
}
