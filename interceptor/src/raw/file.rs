//! Files, by raw system calls.

use super::gate::{Gate, Inside};
use super::thread::{self, Raised};
use super::{Errno, query, syscall};
use std::ffi::CStr;

const AT_FDCWD: usize = libc::AT_FDCWD as usize;

/// A descriptor's number. It is never closed by itself, as the program may have reused it.
#[derive(Clone, Copy)]
pub struct Fd(pub i32);

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct FileIdentity {
    device: u64,
    inode: u64,
}

pub struct Status {
    pub identity: FileIdentity,
    pub is_deleted: bool,
    pub is_character_device: bool,
}

pub struct DiskSpace {
    pub total_bytes: u64,
    pub available_bytes: u64,
}

/// Between checking where a descriptor leads and writing to it, the program must not put a file of
/// its own under that number.
static NUMBERS: Gate = Gate::new(2_000_000_000);

pub struct HeldNumbers {
    _inside: Inside,
    _flag: Raised,
}

/// While the result lives, the program's calls that would close or replace a descriptor of ours
/// wait. Signals must be blocked.
pub fn hold_numbers() -> HeldNumbers {
    let flag = Raised::new(&thread::state().holds_descriptors);
    HeldNumbers { _inside: NUMBERS.enter(flag.was_raised), _flag: flag }
}

/// Runs such a call. Signals must be blocked.
pub fn change_numbers<T>(real: impl FnOnce() -> T) -> T {
    /// `close` is a cancellation point, which unwinds.
    struct Reopen;
    impl Drop for Reopen {
        fn drop(&mut self) {
            NUMBERS.open();
        }
    }
    let _flag = Raised::new(&thread::state().holds_descriptors);
    NUMBERS.shut();
    let _reopen = Reopen;
    real()
}

pub fn after_fork_in_child() {
    NUMBERS.reset();
}

/// Opens close-on-exec; a new file is its owner's alone.
pub fn open(path: &CStr, flags: i32) -> Result<Fd, Errno> {
    let flags = (flags | libc::O_CLOEXEC) as usize;
    // SAFETY: a C string and plain numbers.
    let number =
        unsafe { syscall(libc::SYS_openat, [AT_FDCWD, path.as_ptr() as _, flags, 0o600]) }?;
    Ok(Fd(number as i32))
}

pub fn make_folder(path: &CStr) -> Result<(), Errno> {
    // SAFETY: a C string and plain numbers.
    unsafe { syscall(libc::SYS_mkdirat, [AT_FDCWD, path.as_ptr() as usize, 0o777]) }.map(drop)
}

pub fn remove(path: &CStr) {
    // SAFETY: a C string and plain numbers.
    _ = unsafe { syscall(libc::SYS_unlinkat, [AT_FDCWD, path.as_ptr() as usize, 0]) };
}

pub fn read_link(path: &CStr) -> Option<Vec<u8>> {
    let mut target = vec![0; libc::PATH_MAX as usize];
    let arguments = [AT_FDCWD, path.as_ptr() as usize, target.as_mut_ptr() as usize, target.len()];
    // SAFETY: the kernel writes at most the buffer's length.
    target.truncate(unsafe { syscall(libc::SYS_readlinkat, arguments) }.ok()?);
    Some(target)
}

pub fn working_folder() -> Option<Vec<u8>> {
    let mut path = vec![0; libc::PATH_MAX as usize];
    // SAFETY: the kernel writes at most the buffer's length.
    let length = unsafe { syscall(libc::SYS_getcwd, [path.as_mut_ptr() as usize, path.len()]) };
    path.truncate(length.ok()?.saturating_sub(1));
    path.starts_with(b"/").then_some(path)
}

/// Up to about `limit_bytes` of a file.
pub fn read_all(path: &CStr, limit_bytes: usize) -> Option<Vec<u8>> {
    let file = open(path, libc::O_RDONLY).ok()?;
    let (mut contents, mut block) = (Vec::new(), [0; 1024]);
    while contents.len() < limit_bytes
        && let Ok(count @ 1..) = file.read_at(&mut block, contents.len() as u64)
        && contents.try_reserve(count).is_ok()
    {
        contents.extend_from_slice(&block[..count]);
    }
    file.close();
    Some(contents)
}

impl Fd {
    pub const STDERR: Self = Self(2);

    fn number(self) -> usize {
        self.0 as usize
    }

    pub fn close(self) {
        // SAFETY: touches no memory.
        _ = unsafe { syscall(libc::SYS_close, [self.number()]) };
    }

    /// A close-on-exec copy at the first free number from `lowest`.
    pub fn duplicate_from(self, lowest: u64) -> Result<Self, Errno> {
        let arguments = [self.number(), libc::F_DUPFD_CLOEXEC as usize, lowest as usize];
        // SAFETY: touches no memory.
        Ok(Self(unsafe { syscall(libc::SYS_fcntl, arguments) }? as i32))
    }

    /// Takes a shared lock, which lasts while the file is open or mapped.
    pub fn lock_shared(self) {
        // SAFETY: touches no memory.
        _ = unsafe {
            syscall(libc::SYS_flock, [self.number(), (libc::LOCK_SH | libc::LOCK_NB) as _])
        };
    }

    pub fn status(self) -> Result<Status, Errno> {
        // SAFETY: fills in one `stat`.
        let stat: libc::stat = unsafe { query(libc::SYS_fstat, |out| [self.number(), out]) }?;
        let identity = FileIdentity { device: stat.st_dev, inode: stat.st_ino };
        let is_character_device = stat.st_mode & libc::S_IFMT == libc::S_IFCHR;
        Ok(Status { identity, is_deleted: stat.st_nlink == 0, is_character_device })
    }

    pub fn disk_space(self) -> Result<DiskSpace, Errno> {
        // SAFETY: fills in one `statfs`.
        let disk: libc::statfs = unsafe { query(libc::SYS_fstatfs, |out| [self.number(), out]) }?;
        let bytes = |blocks: u64| blocks.saturating_mul(disk.f_frsize as u64);
        Ok(DiskSpace { total_bytes: bytes(disk.f_blocks), available_bytes: bytes(disk.f_bavail) })
    }

    pub fn read_at(self, buffer: &mut [u8], offset: u64) -> Result<usize, Errno> {
        let arguments =
            [self.number(), buffer.as_mut_ptr() as usize, buffer.len(), offset as usize];
        // SAFETY: the kernel writes at most the buffer's length.
        unsafe { syscall(libc::SYS_pread64, arguments) }
    }

    pub fn write(self, bytes: &[u8]) -> Result<usize, Errno> {
        // SAFETY: the kernel only reads the slice.
        unsafe { syscall(libc::SYS_write, [self.number(), bytes.as_ptr() as usize, bytes.len()]) }
    }

    /// Writes `head` and then `body`.
    pub fn write_all_at(
        self,
        mut head: &[u8],
        mut body: &[u8],
        mut offset: u64,
    ) -> Result<(), Errno> {
        while head.len() + body.len() > 0 {
            let pieces = [head, body].map(|piece| [piece.as_ptr() as usize, piece.len()]);
            let arguments = [self.number(), pieces.as_ptr() as usize, 2, offset as usize, 0];
            // SAFETY: `pieces` has the layout of two `iovec`s, which the kernel only reads.
            let written = match unsafe { syscall(libc::SYS_pwritev, arguments) } {
                Ok(0) => return Err(Errno(libc::ENOSPC)),
                Err(Errno(libc::EINTR)) => 0,
                result => result?,
            };
            body = &body[written.saturating_sub(head.len())..];
            head = &head[written.min(head.len())..];
            offset += written as u64;
        }
        Ok(())
    }
}
