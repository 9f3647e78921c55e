//! Who started each thread, and what it is called.

use super::next::next_functions;
use crate::raw::arch::jump_to_handler;
use crate::raw::call::{Call, Outcome};
use crate::raw::{memory, thread};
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
}

/// Leaves no frame of ours under the thread's own routine.
#[unsafe(naked)]
unsafe extern "C" fn start_thread() {
    jump_to_handler!(adopt_serial)
}

extern "C-unwind" fn adopt_serial(call: Call) -> Outcome {
    // SAFETY: `pthread_create` below made this box, and the routine takes its argument.
    unsafe {
        let start = Box::from_raw(call.argument(0) as *mut Start);
        thread::state().serial.set(start.serial);
        call.replace_argument(0, start.argument);
        Outcome::passing_on_to(start.routine)
    }
}

fn announce_thread() -> Option<u64> {
    config::get().filter(|config| config.stacks != StackMode::None)?;
    let mut lane = recorder::enter(Scope::Other)?;
    let (serial, stack) = (recorder::new_thread_serial(), stacks::capture(&mut lane));
    lane.write(Timing::Rough, &Record::ThreadCreated { serial, stack });
    Some(serial)
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn pthread_create(
    out: usize,
    attributes: usize,
    routine: usize,
    argument: usize,
) -> i32 {
    // SAFETY: the program's arguments, or a routine that calls the program's with its argument.
    // The box is the new thread's if there is one, and else still ours.
    unsafe {
        let Some(serial) = announce_thread() else {
            return CREATE.call([out, attributes, routine, argument]) as i32;
        };
        let start = Box::into_raw(Box::new(Start { routine, argument, serial }));
        let status =
            CREATE.call([out, attributes, start_thread as *const () as usize, start as usize])
                as i32;
        if status != 0 {
            drop(Box::from_raw(start));
        } else if memory::is_readable(out) {
            // A detached thread may already have freed the place of its own handle.
            recorder::write(&Record::ThreadHandle { serial, handle: memory::read(out) });
        }
        status
    }
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn pthread_setname_np(handle: usize, name: *const c_char) -> i32 {
    // SAFETY: the program's arguments.
    let status = unsafe { SET_NAME.call([handle, name as usize]) } as i32;
    if status == 0
        && let Some(mut lane) = recorder::enter(Scope::Other)
    {
        // SAFETY: the real function has accepted the string.
        let name = unsafe { CStr::from_ptr(name) }.to_bytes();
        lane.write(Timing::Rough, &Record::ThreadName { handle: handle as u64, name });
    }
    status
}
