//! Keeping signals away from our work, and our work's signals away from the program.

use super::{query, syscall};

/// Blocks every signal of this thread until it is dropped.
pub struct Blocked {
    previous_mask: Option<u64>,
}

fn set_mask(mask: u64) -> Option<u64> {
    let how = libc::SIG_SETMASK as usize;
    // SAFETY: reads one 8-byte mask and writes another.
    unsafe { query(libc::SYS_rt_sigprocmask, |old| [how, &raw const mask as usize, old, 8]) }.ok()
}

impl Blocked {
    pub fn new() -> Self {
        Self { previous_mask: set_mask(!0) }
    }
}

impl Drop for Blocked {
    fn drop(&mut self) {
        self.previous_mask.map(set_mask);
    }
}

/// Takes back the SIGPIPE or SIGXFSZ that a failed write raised. Signals must be blocked.
pub fn withdraw(error: super::Errno) {
    let signal = match error.0 {
        libc::EPIPE => libc::SIGPIPE,
        libc::EFBIG => libc::SIGXFSZ,
        _ => return,
    };
    let (mask, no_wait) = (1u64 << (signal - 1), [0u64; 2]);
    let arguments = [&raw const mask as usize, 0, &raw const no_wait as usize, 8];
    // SAFETY: reads a mask and a timespec.
    _ = unsafe { syscall(libc::SYS_rt_sigtimedwait, arguments) };
}
