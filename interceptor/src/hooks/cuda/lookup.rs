//! The calls that hand out driver functions. One name means several, by version and flags.

use super::{CudaCall, SUCCESS, table};
use std::ffi::{CStr, c_char};

const FLAG_PER_THREAD: usize = 2;

/// `(name, out, version, flags)`, and in `_v2` a status.
pub fn get_proc_address(call: &CudaCall) -> usize {
    wrap_answer(call, call.argument(2) as u32, call.argument(3))
}

/// `(name, out, version, flags, status)`
pub fn get_entry_point_by_version(call: &CudaCall) -> usize {
    wrap_answer(call, call.argument(2) as u32, runtime_flags(call, 3))
}

/// `(name, out, flags, status)`. Forms that differ by version have the same handler.
pub fn get_entry_point(call: &CudaCall) -> usize {
    wrap_answer(call, u32::MAX, runtime_flags(call, 2))
}

fn runtime_flags(call: &CudaCall, index: usize) -> usize {
    match call.argument(index) {
        0 if call.hook.is_per_thread() => FLAG_PER_THREAD,
        flags => flags,
    }
}

fn wrap_answer(call: &CudaCall, version: u32, flags: usize) -> usize {
    let status = call.pass();
    let (name, answer) = (call.argument(0) as *const c_char, call.argument(1) as *mut usize);
    if status != SUCCESS || name.is_null() || answer.is_null() {
        return status;
    }
    // SAFETY: the real function has accepted the string.
    let name = unsafe { CStr::from_ptr(name) }.to_bytes();
    let wants_per_thread = flags & FLAG_PER_THREAD != 0;
    let hook = table::hooks()
        .filter(|hook| {
            !hook.is_runtime() && hook.base_name.as_bytes() == name && hook.since <= version
        })
        .max_by_key(|hook| (hook.since, hook.is_per_thread() == wants_per_thread));
    if let Some(hook) = hook {
        // SAFETY: the real function has just stored its answer there.
        unsafe { answer.write(hook.wrap(answer.read())) };
    }
    status
}
