//! Who started each thread, and what it is called.

use super::next::next_functions;
use crate::raw::arch::jump_to_handler;
use crate::raw::call::{Call, Outcome, intercept};
use crate::raw::stack::Bottom;
use crate::raw::{process, thread};
use crate::recorder::lane::Timing;
use crate::recorder::{self, Scope};
use crate::{config, stacks};
use memhook_format::record::Record;
use memhook_format::settings::StackMode;
use std::ffi::{CStr, c_char};

next_functions! {
    CREATE = c"pthread_create",
    SET_NAME = c"pthread_setname_np",
}

struct Start {
    routine: usize,
    argument: usize,
    serial: u64,
    stack_bottom: Bottom,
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
        call.replace_argument(0, start.argument);
        Outcome::passing_on_to(start.routine)
    }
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
        }));
        call.replace_argument(2, start_thread as *const () as usize);
        call.replace_argument(3, start as usize);
        // A sanitizer's reports name its caller, which is worth losing the box after a failure.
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
