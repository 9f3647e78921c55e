//! Tells when a thread has released the GIL, and so when its outer frames cannot change.
//!
//! PyTorch releases the GIL around each operator, and an operator calls malloc a dozen times. Until
//! the thread has taken the GIL back it cannot return to the interpreter. So its Python frames, and
//! the native frames from the interpreter outwards, need to be checked only once in that time.
//!
//! The interpreter is often part of the program, whose symbols come before ours. So we cannot export
//! these two hooks, and put them in PyTorch's table of imports instead.

use super::Interpreter;
use crate::raw::call::invoke;
use crate::raw::elf::Module;
use crate::raw::{arch, imports, thread};
use std::cell::Cell;
use std::ffi::CStr;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU64, AtomicUsize, compiler_fence};

const RELEASE: &CStr = c"PyEval_SaveThread";
const TAKE_BACK: &CStr = c"PyEval_RestoreThread";
static REAL_RELEASE: AtomicUsize = AtomicUsize::new(0);
static REAL_TAKE_BACK: AtomicUsize = AtomicUsize::new(0);

/// One stretch in which a thread is without the GIL.
#[derive(Clone, Copy)]
pub struct GilRelease {
    /// No other release has it, in any thread. It is never 0.
    pub serial: u64,
    /// An interpreter's frame above this address was running before the release.
    pub stack_pointer: usize,
}

/// A thread's last release. It starts as zeros.
pub struct Released {
    /// 0 once the thread has taken the GIL back.
    serial: Cell<u64>,
    stack_pointer: Cell<usize>,
    thread_state: Cell<usize>,
    newest_frame: Cell<usize>,
}

/// In place of `PyEval_SaveThread`, which returns the thread's state.
unsafe extern "C-unwind" fn release() -> usize {
    static LAST_SERIAL: AtomicU64 = AtomicU64::new(0);
    let released = &thread::state().gil;
    released.serial.set(0);
    // SAFETY: the function that this one replaced.
    let state = unsafe { invoke(REAL_RELEASE.load(Relaxed), []) };
    if let Some(frame) = super::current().and_then(|it| it.newest_frame_of(state)) {
        // Under no Python frame, nothing would show that a greenlet has swapped the stack.
        released.stack_pointer.set(if frame == 0 { usize::MAX } else { arch::registers()[1] });
        released.thread_state.set(state);
        released.newest_frame.set(frame);
        // A signal handler on this thread must not see the serial before the rest.
        compiler_fence(SeqCst);
        released.serial.set(LAST_SERIAL.fetch_add(1, Relaxed) + 1);
    }
    state
}

/// In place of `PyEval_RestoreThread`.
unsafe extern "C-unwind" fn take_back(state: usize) {
    thread::state().gil.serial.set(0);
    // SAFETY: the function that this one replaced, with its argument.
    unsafe { invoke(REAL_TAKE_BACK.load(Relaxed), [state]) };
}

/// The release that this thread is in. `None` while an operator has called back into Python.
#[inline(always)]
pub fn gil_release() -> Option<GilRelease> {
    let Released { serial, stack_pointer, thread_state, newest_frame } = &thread::state().gil;
    let serial = Some(serial.get()).filter(|&serial| serial != 0)?;
    (super::current()?.newest_frame_of(thread_state.get())? == newest_frame.get())
        .then(|| GilRelease { serial, stack_pointer: stack_pointer.get() })
}

/// Has `gil_release` tell of those that `caller` makes. If anyone else has hooked either function,
/// it stays theirs.
pub fn watch_gil_releases(caller: &Module) -> Option<()> {
    let [real_release, real_take_back] = super::current()?.gil_functions?;
    REAL_RELEASE.store(real_release, SeqCst);
    REAL_TAKE_BACK.store(real_take_back, SeqCst);
    // SAFETY: each hook has its function's signature, and calls it. The end of a release is hooked
    // first, so that none is seen to begin without it.
    unsafe {
        imports::redirect(caller, TAKE_BACK, real_take_back, take_back as *const () as usize)?;
        imports::redirect(caller, RELEASE, real_release, release as *const () as usize)
    }
}

pub(super) fn functions_of(interpreter: &Module) -> Option<[usize; 2]> {
    Some([interpreter.symbol(RELEASE)?, interpreter.symbol(TAKE_BACK)?])
}

impl Interpreter {
    /// `state` is that of a release that this thread is still in.
    #[inline(always)]
    fn newest_frame_of(&self, state: usize) -> Option<usize> {
        // SAFETY: the thread will give its state to `PyEval_RestoreThread`, so only finalisation
        // may have freed it.
        unsafe {
            let is_live = invoke(self.is_finalizing, []) as i32 == 0;
            is_live.then(|| self.frames_of(state).address().unwrap_or(0))
        }
    }
}
