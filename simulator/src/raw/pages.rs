//! The host's pages that play device memory, and cost nothing until they are touched.
//!
//! They are mapped by raw system calls, so that a tool which watches the C library's `mmap` does not
//! see them, as on real hardware. The driver passes only ranges that it got from here, or that the
//! program gave as the operands of a copy.

use crate::addresses;
use rustix::fd::BorrowedFd;
use rustix::mm::{self, MapFlags, ProtFlags};
use std::sync::atomic::AtomicU64;

pub const GRANULE_BYTES: usize = 2 << 20;
const READ_WRITE: ProtFlags = ProtFlags::READ.union(ProtFlags::WRITE);

fn map_anonymous(
    address: usize,
    bytes: usize,
    is_accessible: bool,
    placing: MapFlags,
) -> Option<usize> {
    let access = if is_accessible { READ_WRITE } else { ProtFlags::empty() };
    let flags = MapFlags::PRIVATE | MapFlags::NORESERVE | placing;
    // SAFETY: new pages, or a range of the driver's.
    unsafe { mm::mmap_anonymous(address as _, bytes, access, flags) }.ok().map(|it| it as usize)
}

fn unmap(address: usize, bytes: usize) {
    // SAFETY: a range of the driver's. An empty one is refused, and nothing happens.
    _ = unsafe { mm::munmap(address as _, bytes) };
}

pub fn new(bytes: usize, alignment: usize, is_accessible: bool) -> Option<usize> {
    if bytes.max(alignment) > usize::MAX / 4 {
        return None;
    }
    let page_bytes = rustix::param::page_size();
    let bytes = bytes.next_multiple_of(page_bytes);
    let alignment = alignment.max(if bytes >= GRANULE_BYTES { GRANULE_BYTES } else { page_bytes });
    let slack_bytes = if alignment > page_bytes { alignment } else { 0 };
    let wish = addresses::highest_gap(bytes + slack_bytes, alignment);
    let start = map_anonymous(wish, bytes + slack_bytes, is_accessible, MapFlags::empty())?;
    let aligned = start.next_multiple_of(alignment);
    unmap(start, aligned - start);
    unmap(aligned + bytes, start + slack_bytes - aligned);
    addresses::take(aligned, bytes);
    // A huge page would make a copy of a few bytes cost 2 MiB.
    // SAFETY: advice about pages of ours.
    _ = unsafe { mm::madvise(aligned as _, bytes, mm::Advice::LinuxNoHugepage) };
    Some(aligned)
}

/// Gives the range fresh pages.
pub fn replace(address: usize, bytes: usize, is_accessible: bool) {
    map_anonymous(address, bytes, is_accessible, MapFlags::FIXED).expect("replacing mapped pages");
}

pub fn delete(address: usize, bytes: usize) {
    unmap(address, bytes);
    addresses::give_back(address);
}

pub fn map_file(address: usize, bytes: usize, file: BorrowedFd, offset: usize) -> bool {
    let flags = MapFlags::SHARED | MapFlags::FIXED;
    // SAFETY: a range of the driver's.
    unsafe { mm::mmap(address as _, bytes, READ_WRITE, flags, file, offset as u64) }.is_ok()
}

/// Counters that other processes see, mapped for the rest of this one's life.
pub fn shared_counters(file: BorrowedFd, count: usize) -> rustix::io::Result<&'static [AtomicU64]> {
    // SAFETY: a new mapping, which is never removed and only reached through atomics.
    unsafe {
        let start =
            mm::mmap(std::ptr::null_mut(), count * 8, READ_WRITE, MapFlags::SHARED, file, 0)?;
        Ok(std::slice::from_raw_parts(start.cast(), count))
    }
}

/// A real driver gets pinned memory from the C library too, where tools for the host see it.
pub fn new_pinned(bytes: usize) -> Option<usize> {
    let (access, private) = (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE);
    let flags = private | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
    // SAFETY: new pages.
    let start = unsafe { libc::mmap(std::ptr::null_mut(), bytes, access, flags, -1, 0) };
    (start != libc::MAP_FAILED).then_some(start as usize)
}

pub fn delete_pinned(address: usize, bytes: usize) {
    // SAFETY: a range from `new_pinned`.
    unsafe { libc::munmap(address as _, bytes) };
}

pub fn copy(to: usize, from: usize, bytes: usize) {
    // SAFETY: the program's operands, which the driver has checked as far as it can.
    unsafe { libc::memmove(to as _, from as _, bytes) };
}

pub fn fill(to: usize, pattern: &[u8], count: usize) {
    // SAFETY: as for `copy`.
    let target = unsafe { std::slice::from_raw_parts_mut(to as *mut u8, pattern.len() * count) };
    match pattern {
        [byte] => target.fill(*byte),
        _ => target.chunks_mut(pattern.len()).for_each(|it| it.copy_from_slice(pattern)),
    }
}

/// Lends the bytes of one of the driver's blocks.
pub fn with_bytes<T>(address: usize, bytes: usize, read: impl FnOnce(&[u8]) -> T) -> T {
    // SAFETY: an accessible range of the driver's, which holds its lock meanwhile.
    read(unsafe { std::slice::from_raw_parts(address as *const u8, bytes) })
}
