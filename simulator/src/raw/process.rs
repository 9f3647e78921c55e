//! Threads, forks, exits and the program's descriptors.

use rustix::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

pub fn thread_id() -> usize {
    // SAFETY: it takes nothing and cannot fail.
    unsafe { libc::pthread_self() as usize }
}

pub fn at_exit(handler: extern "C" fn()) {
    // SAFETY: a function of this library, which is never unloaded.
    unsafe { libc::atexit(handler) };
}

pub fn in_forked_child(handler: extern "C" fn()) {
    // SAFETY: as above.
    unsafe { libc::pthread_atfork(None, None, Some(handler)) };
}

/// For a setting that cannot be honoured. Going on would simulate another machine than was asked for.
pub fn give_up(message: &str) -> ! {
    eprintln!("simgpu: {message}");
    // SAFETY: it ends the process, without handlers that might call us again.
    unsafe { libc::_exit(2) }
}

pub fn with_descriptor<T>(number: i32, read: impl FnOnce(BorrowedFd) -> T) -> Option<T> {
    // SAFETY: the program passed it, and keeps it open during the call.
    (number >= 0).then(|| read(unsafe { BorrowedFd::borrow_raw(number) }))
}

/// For a call that takes over the program's descriptor.
pub fn adopt_descriptor(number: i32) -> Option<OwnedFd> {
    // SAFETY: the API says that the program may no longer use it.
    (number >= 0).then(|| unsafe { OwnedFd::from_raw_fd(number) })
}

/// A lock on one byte of a file, which the kernel drops however its process ends.
fn byte_lock(file: BorrowedFd, offset: usize, command: i32) -> Option<libc::flock> {
    // SAFETY: zeros are a valid `flock`, and both commands take one.
    unsafe {
        let mut lock: libc::flock = std::mem::zeroed();
        (lock.l_type, lock.l_start, lock.l_len) = (libc::F_WRLCK as _, offset as _, 1);
        (libc::fcntl(file.as_raw_fd(), command, &mut lock) == 0).then_some(lock)
    }
}

pub fn try_lock_byte(file: BorrowedFd, offset: usize) -> bool {
    byte_lock(file, offset, libc::F_OFD_SETLK).is_some()
}

pub fn is_byte_locked_by_other(file: BorrowedFd, offset: usize) -> bool {
    byte_lock(file, offset, libc::F_OFD_GETLK)
        .is_some_and(|it| i32::from(it.l_type) != libc::F_UNLCK)
}
