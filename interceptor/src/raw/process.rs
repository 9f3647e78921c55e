//! Facts about this process and its threads.

use super::{Errno, query, syscall};

fn id(number: libc::c_long) -> u32 {
    // SAFETY: these calls take no arguments.
    unsafe { syscall(number, []) }.unwrap_or(0) as u32
}

pub fn pid() -> u32 {
    id(libc::SYS_getpid)
}

pub fn parent_pid() -> u32 {
    id(libc::SYS_getppid)
}

pub fn tid() -> u32 {
    id(libc::SYS_gettid)
}

pub fn thread_has_ended(pid: u32, tid: u32) -> bool {
    // SAFETY: signal 0 only checks.
    unsafe { syscall(libc::SYS_tgkill, [pid as usize, tid as usize, 0]) == Err(Errno(libc::ESRCH)) }
}

/// This thread's `pthread_t`. The C library keeps it at the top of the thread's stack.
pub fn thread_handle() -> usize {
    // SAFETY: reads a register.
    unsafe { libc::pthread_self() as usize }
}

/// The kernel's id of a thread, or 0 if it has ended. This makes no system call.
///
/// # Safety
/// `handle` must be a valid `pthread_t`.
pub unsafe fn tid_of(handle: usize) -> u32 {
    let mut clock = 0;
    // SAFETY: the caller's promise.
    let status = unsafe { libc::pthread_getcpuclockid(handle as libc::pthread_t, &mut clock) };
    // The kernel numbers a thread's clock by the complement of its id, over three bits of flags.
    if status == 0 { !(clock >> 3) as u32 } else { 0 }
}

/// Padded with zeros.
pub fn thread_name() -> [u8; 16] {
    // SAFETY: the kernel writes 16 bytes.
    unsafe { query(libc::SYS_prctl, |out| [libc::PR_GET_NAME as usize, out]) }.unwrap_or_default()
}

pub fn until_zero(padded: &[u8]) -> &[u8] {
    padded.split(|&byte| byte == 0).next().unwrap_or_default()
}

pub fn host_name() -> Vec<u8> {
    // SAFETY: a `utsname` is six fields of 65 bytes.
    let fields: Result<[[u8; 65]; 6], _> = unsafe { query(libc::SYS_uname, |out| [out]) };
    fields.map(|fields| until_zero(&fields[1]).to_vec()).unwrap_or_default()
}

pub fn soft_limit(resource: libc::__rlimit_resource_t) -> u64 {
    // SAFETY: fills in two limits.
    let limits: Result<[u64; 2], _> =
        unsafe { query(libc::SYS_prlimit64, |out| [0, resource as usize, 0, out]) };
    limits.map_or(u64::MAX, |[soft, _]| soft)
}

pub fn yield_processor() {
    // SAFETY: takes no arguments.
    _ = unsafe { syscall(libc::SYS_sched_yield, []) };
}

pub fn errno() -> i32 {
    // SAFETY: this thread's own variable.
    unsafe { *libc::__errno_location() }
}

pub fn set_errno(code: i32) {
    // SAFETY: this thread's own variable.
    unsafe { *libc::__errno_location() = code }
}

/// False if the loader itself was run, with the program as its argument.
pub fn was_started_with_interpreter() -> bool {
    // SAFETY: reads the auxiliary vector. This entry always exists, so `errno` stays.
    unsafe { libc::getauxval(libc::AT_BASE) != 0 }
}
