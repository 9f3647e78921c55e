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
//! | What did other threads free meanwhile? | `freed` |
//! | How does a path read? | `paths`, and `steps` for each reference |

mod census;
mod freed;
mod graph;
mod level;
mod paths;
mod schedule;
mod search;
mod steps;
mod unreached;

use crate::raw::cpython::{self, Callback, Collector, Gil};
use crate::raw::probe::Probe;
use crate::raw::static_ref::StaticRef;
use crate::raw::{autograd, clock, process};
use crate::recorder::{Notice, Recorder, current};
use memhook_format::record::CensusOccasion;
use schedule::Schedule;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

static UNKNOWN_INTERPRETER: Notice =
    Notice::new("holders are missing: memhook cannot read the objects of this build of Python");
static UNKNOWN_ALLOCATOR: Notice = Notice::new(
    "holders lack what autograd has saved: this allocator does not tell the size of a block",
);
static NO_EXIT: Notice =
    Notice::new("there is no census of holders at exit: `atexit.register` has been replaced");
static GIVEN_UP: Notice = Notice::new(
    "a census of holders at a failure or at exit was given up, for lack of time or of memory",
);

/// Empty unless holders are recorded and PyTorch has been loaded.
static SCHEDULE: StaticRef<Schedule> = StaticRef::none();
static IS_EXIT_WATCHED: AtomicBool = AtomicBool::new(false);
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
    SCHEDULE.set(Some(Box::leak(Box::new(Schedule::new(recorder.id(), false)))));
}

/// A forked child starts a schedule of its own, and so has no time to spend at first.
#[inline(always)]
fn schedule_of(recorder: &Recorder) -> Option<&'static Schedule> {
    let latest = SCHEDULE.get()?;
    if latest.origin_ns == recorder.id() {
        return Some(latest);
    }
    SCHEDULE.replace_if(Some(latest), Box::leak(Box::new(Schedule::new(recorder.id(), true))));
    SCHEDULE.get()
}

/// This may run under the allocator's lock, so it only asks for a census.
#[inline(always)]
pub fn note_gpu_block(recorder: &Recorder, address: u64, change_bytes: i64) {
    if let Some(schedule) = schedule_of(recorder) {
        schedule.gpu.add(change_bytes);
        if change_bytes > 0 { after_allocation(schedule) } else { freed::note(address) }
    }
}

/// A block is made, or with no `bytes` about to be freed.
#[inline(always)]
pub fn note_cpu_block(recorder: &Recorder, address: u64, bytes: u64) {
    if let Some(schedule) = schedule_of(recorder) {
        schedule.cpu.add(level::cpu_change(address, bytes));
        if bytes > 0 { after_allocation(schedule) } else { freed::note(address) }
    }
}

fn after_allocation(schedule: &Schedule) {
    // C++ code may catch an out-of-memory error and make do with less, as a convolution does.
    let failed = FAILED_THREAD.load(Relaxed);
    if failed != 0 && failed == process::thread_handle() {
        FAILED_THREAD.store(0, Relaxed);
    }
    schedule.consider();
    if (schedule.is_due() || !IS_EXIT_WATCHED.load(Relaxed))
        && !schedule.is_call_pending.swap(true, Relaxed)
        && cpython::call_soon::<BetweenInstructions>().is_none()
    {
        schedule.is_call_pending.store(false, Relaxed);
    }
}

/// PyTorch is about to throw its out-of-memory error.
pub fn note_failure() {
    FAILED_THREAD.store(process::thread_handle(), Relaxed);
}

/// A C++ exception is about to become a Python one, maybe on another thread than it came from.
pub fn before_exception(gil: &Gil) {
    if FAILED_THREAD.swap(0, Relaxed) != 0 {
        take(gil, CensusOccasion::OutOfMemory);
    }
}

#[inline(always)]
pub fn is_due() -> bool {
    SCHEDULE.get().is_some_and(Schedule::is_due)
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
        SCHEDULE.get().inspect(|schedule| schedule.is_call_pending.store(false, Relaxed));
        // Only `import torch` itself could make a tensor before `atexit` is imported.
        if !IS_EXIT_WATCHED.load(Relaxed) && gil.is_imported("atexit") {
            IS_EXIT_WATCHED.store(true, Relaxed);
            if gil.call_at_exit::<AtExit>().is_none() {
                NO_EXIT.give();
            }
        }
        take(gil, CensusOccasion::Periodic);
    }
}

struct AtExit;

impl Callback for AtExit {
    fn run(gil: &Gil) {
        take(gil, CensusOccasion::Exit);
    }
}

fn take(gil: &Gil, occasion: CensusOccasion) -> Option<()> {
    let schedule = schedule_of(current::get()?)?;
    let start_ns = clock::monotonic_ns();
    let allowance = schedule.allowance(start_ns, occasion)?;
    let is_periodic = occasion == CensusOccasion::Periodic;
    let taken = Probe::new().and_then(|probe| {
        let Some(collector) = Collector::find(gil, &probe) else {
            schedule.stop();
            UNKNOWN_INTERPRETER.give();
            return None;
        };
        (!is_periodic || !collector.is_collecting()).then_some(())?;
        census::take(gil, collector, probe, occasion, allowance)
    });
    schedule.note_census(start_ns, taken.is_some());
    if taken.is_none() && !is_periodic {
        GIVEN_UP.give_without_memory();
    }
    taken
}
