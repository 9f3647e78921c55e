//! Who started each thread, what it is called, and how long its stack stays.

use super::next::{Next, next_functions};
use crate::config::{self, Config};
use crate::raw::arch::jump_to_handler;
use crate::raw::call::{Call, Outcome, intercept};
use crate::raw::stack::Bottom;
use crate::raw::thread_life::{self, OwnedStack};
use crate::raw::{process, thread};
use crate::recorder::lane::{Event, Timing};
use crate::recorder::{self, Scope};
use crate::stacks;
use memhook_format::record::Record;
use memhook_format::settings::StackMode;
use std::ffi::{CStr, c_char, c_void};

next_functions! {
    CREATE = c"pthread_create",
    SET_NAME = c"pthread_setname_np",
    DETACH = c"pthread_detach",
    JOIN = c"pthread_join",
    TRY_JOIN = c"pthread_tryjoin_np",
    TIMED_JOIN = c"pthread_timedjoin_np",
    CLOCK_JOIN = c"pthread_clockjoin_np",
}

struct Start {
    routine: usize,
    argument: usize,
    serial: u64,
    stack_bottom: Bottom,
    /// If its stack is recorded.
    stack: Option<OwnedStack>,
}

/// Leaves no frame of ours under the thread's own routine.
#[unsafe(naked)]
unsafe extern "C" fn start_thread() {
    jump_to_handler!(adopt_serial)
}

extern "C-unwind" fn adopt_serial(call: Call) -> Outcome {
    // SAFETY: `create` below made this box, and the routine takes its argument.
    unsafe {
        let start = Box::from_raw(call.argument(0) as *mut Start);
        thread::state().serial.set(start.serial);
        start.stack_bottom.adopt();
        start.stack.into_iter().for_each(begin_stack);
        call.replace_argument(0, start.argument);
        Outcome::passing_on_to(start.routine)
    }
}

fn write_of_stack(event: &Event) {
    if let Some(mut lane) = recorder::enter(Scope::Host) {
        lane.write(Timing::Rough, event);
    }
}

fn records_stacks(config: &Config) -> bool {
    // A sanitizer knows nothing of a thread before its own routine has run, or after.
    config.records_host && config.stacks != StackMode::None && config.sanitizer.is_none()
}

fn begin_stack(OwnedStack { bytes, is_joinable }: OwnedStack) {
    extern "C" fn end_stack(_: *mut c_void) {
        write_of_stack(&Record::ThreadEnd { handle: process::thread_handle() as u64 });
    }
    if thread_life::call_at_end(end_stack) {
        let (handle, stack_bytes) = (process::thread_handle() as u64, bytes as u64);
        write_of_stack(&Record::ThreadBegin {
            handle,
            stack_bytes,
            is_joinable: is_joinable.into(),
        });
    }
}

/// For `pthread_join` and `pthread_detach`, whose first argument is the handle. A join may wait and
/// be cancelled, so the hook jumps to the real function and assumes that it succeeds.
fn release(call: Call, next: &Next) -> Outcome {
    if config::get().is_some_and(records_stacks) {
        write_of_stack(&Record::ThreadRelease { handle: call.argument(0) as u64 });
    }
    match next.find() {
        // SAFETY: the real function of this hook's name.
        Some(real) => unsafe { Outcome::passing_on_to(real) },
        None => Outcome::returning(libc::ENOSYS as usize),
    }
}

macro_rules! releasing_hooks {
    ($($symbol:literal => $next:ident,)*) => {$(
        const _: () = {
            extern "C-unwind" fn handler(call: Call) -> Outcome {
                release(call, &$next)
            }
            intercept!($symbol, handler);
        };
    )*};
}

releasing_hooks! {
    "pthread_detach" => DETACH,
    "pthread_join" => JOIN,
    "pthread_tryjoin_np" => TRY_JOIN,
    "pthread_timedjoin_np" => TIMED_JOIN,
    "pthread_clockjoin_np" => CLOCK_JOIN,
}

/// Gives the new thread's serial number.
fn announce_thread(stack_mode: StackMode) -> u64 {
    let serial = recorder::new_thread_serial();
    if stack_mode != StackMode::None
        && let Some(mut lane) = recorder::enter(Scope::Other)
    {
        let stack = stacks::capture(&mut lane);
        lane.write(Timing::Rough, &Record::ThreadCreated { serial, stack });
    }
    serial
}

intercept!("pthread_create", create);

/// `(out, attributes, routine, argument)`. Nothing is read through `out`: by the time that the real
/// function returns, a detached thread may have freed the place of its own handle.
extern "C-unwind" fn create(call: Call) -> Outcome {
    let real = CREATE.find().unwrap_or(0);
    // SAFETY: the program's arguments, or a routine that calls the program's with its argument.
    // The box is the new thread's if there is one, and else still ours.
    unsafe {
        let Some(config) = config::get() else { return Outcome::passing_on_to(real) };
        let start = Box::into_raw(Box::new(Start {
            routine: call.argument(2),
            argument: call.argument(3),
            serial: announce_thread(config.stacks),
            stack_bottom: Bottom::of(call.argument(1) as *const _),
            stack: OwnedStack::of(call.argument(1) as *const _).filter(|_| records_stacks(config)),
        }));
        call.replace_argument(2, start_thread as *const () as usize);
        call.replace_argument(3, start as usize);
        // A sanitizer's reports name the caller of `pthread_create`, so we must jump there and
        // leave no frame. If the call then fails, our box leaks, which is the lesser harm.
        if config.sanitizer.is_some() {
            return Outcome::passing_on_to(real);
        }
        let status = call.forward(real, 0);
        if status as i32 != 0 {
            drop(Box::from_raw(start));
        }
        Outcome::returning(status)
    }
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn pthread_setname_np(handle: usize, name: *const c_char) -> i32 {
    // SAFETY: the program's arguments. The thread may end during the call, so its id is asked first.
    let (tid, status) =
        unsafe { (process::tid_of(handle).into(), SET_NAME.call([handle, name as usize]) as i32) };
    if status == 0 {
        // SAFETY: the real function has accepted the string.
        let name = unsafe { CStr::from_ptr(name) }.to_bytes();
        recorder::write(&Record::ThreadName { handle: handle as u64, name, tid });
    }
    status
}
