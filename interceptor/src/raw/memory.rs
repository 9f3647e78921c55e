//! Mappings of our own, which no hook sees, and careful reads of the program's memory.

use super::file::Fd;
use super::{Errno, syscall};
use std::ops::Range;
use std::sync::atomic::AtomicU64;

const READ_WRITE: usize = (libc::PROT_READ | libc::PROT_WRITE) as usize;
const ANONYMOUS: i32 = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;

pub fn page_bytes() -> usize {
    // SAFETY: reads the auxiliary vector. This entry always exists, so `errno` stays.
    unsafe { libc::getauxval(libc::AT_PAGESZ) as usize }
}

/// Zeroed or file-backed pages that stay mapped unless `unmap` is called.
pub struct Mapping {
    start: usize,
    length: usize,
}

impl Mapping {
    pub fn anonymous(length: usize) -> Result<Self, Errno> {
        Self::new(length, ANONYMOUS, Fd(-1), 0)
    }

    /// Part of a file. A forked child does not get it, so it cannot write to its parent's log.
    pub fn of_file(file: Fd, offset: u64, length: usize) -> Result<Self, Errno> {
        Ok(Self::new(length, libc::MAP_SHARED, file, offset)?.kept_from_children())
    }

    fn new(length: usize, flags: i32, file: Fd, offset: u64) -> Result<Self, Errno> {
        let arguments = [0, length, READ_WRITE, flags as usize, file.0 as usize, offset as usize];
        // SAFETY: the kernel picks unused addresses.
        Ok(Self { start: unsafe { syscall(libc::SYS_mmap, arguments) }?, length })
    }

    pub fn kept_from_children(self) -> Self {
        _ = self.advise(libc::MADV_DONTFORK);
        self
    }

    /// Asks that a forked child sees zeros here. Kernels before 4.14 refuse.
    pub fn wipe_on_fork(&self) -> Result<(), Errno> {
        self.advise(libc::MADV_WIPEONFORK)
    }

    fn advise(&self, advice: i32) -> Result<(), Errno> {
        // SAFETY: both kinds of advice only affect children, which check for a fork before any use.
        unsafe { syscall(libc::SYS_madvise, [self.start, self.length, advice as usize]) }.map(drop)
    }

    /// False in a forked child, for a mapping that was kept from it.
    pub fn exists(&self) -> bool {
        // SAFETY: an asynchronous msync changes nothing.
        let synced = unsafe { syscall(libc::SYS_msync, [self.start, 1, libc::MS_ASYNC as usize]) };
        synced != Err(Errno(libc::ENOMEM))
    }

    /// In a forked child, puts private pages where the parent's are missing.
    pub fn stand_in(&self) {
        if !self.exists() {
            let flags = (ANONYMOUS | libc::MAP_FIXED) as usize;
            // SAFETY: nothing is mapped there.
            _ = unsafe {
                syscall(libc::SYS_mmap, [self.start, self.length, READ_WRITE, flags, !0])
            };
        }
    }

    pub fn range(&self) -> Range<usize> {
        self.start..self.start + self.length
    }

    /// The word at an offset that is a multiple of 8.
    #[inline(always)]
    pub fn word(&self, offset: usize) -> &AtomicU64 {
        assert!(offset.is_multiple_of(8) && offset < self.length);
        // SAFETY: aligned and inside the mapping.
        unsafe { AtomicU64::from_ptr((self.start + offset) as *mut u64) }
    }

    pub fn bytes_mut(&mut self) -> &mut [u8] {
        // SAFETY: the mapping's own pages, borrowed exclusively.
        unsafe { std::slice::from_raw_parts_mut(self.start as *mut u8, self.length) }
    }

    pub fn unmap(self) {
        // SAFETY: the mapping's own pages, of which no borrow is left.
        unsafe { unmap(self.range()) }
    }
}

/// # Safety
/// Nothing may use `range` afterwards.
pub(super) unsafe fn unmap(range: Range<usize>) {
    // SAFETY: the caller's promise.
    _ = unsafe { syscall(libc::SYS_munmap, [range.start, range.len()]) };
}

/// Resizes a mapping without copying it, and gives its new start.
///
/// # Safety
/// If this succeeds, nothing may use `range` afterwards.
pub(super) unsafe fn remap(range: Range<usize>, length: usize) -> Result<usize, Errno> {
    // SAFETY: the caller's promise.
    unsafe {
        syscall(libc::SYS_mremap, [range.start, range.len(), length, libc::MREMAP_MAYMOVE as usize])
    }
}

/// # Safety
/// Nothing may use the pages of `range` in a way that `protection` forbids.
pub(super) unsafe fn protect(range: Range<usize>, protection: i32) -> Result<(), Errno> {
    let start = range.start & !(page_bytes() - 1);
    // SAFETY: the caller's promise.
    unsafe { syscall(libc::SYS_mprotect, [start, range.end - start, protection as usize]) }
        .map(drop)
}

/// Whether the 8 bytes at `address` can be read just now.
pub(super) fn is_readable(address: usize) -> bool {
    // SAFETY: the kernel reads the new mask, and only then refuses the invalid request.
    let refusal = unsafe { syscall(libc::SYS_rt_sigprocmask, [!0, address, 0, 8]) };
    refusal == Err(Errno(libc::EINVAL))
}

/// # Safety
/// `address` must hold a `T`.
#[inline(always)]
pub unsafe fn read<T: Copy>(address: usize) -> T {
    // SAFETY: the caller's promise.
    unsafe { (address as *const T).read_unaligned() }
}
