//! Memory that can appear at several addresses, or in several processes: a slice of one sparse file.
//! A file for each would run out of descriptors.

use crate::raw::pages::{self, GRANULE_BYTES};
use crate::raw::process;
use rustix::fd::{AsFd, AsRawFd};
use rustix::fs::{FallocateFlags, MemfdFlags};
use std::fs::File;
use std::os::unix::fs::FileExt;

/// Another process reaches the bytes through `/proc/PID/fd/DESCRIPTOR`.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Backing {
    pub pid: u32,
    pub descriptor: i32,
    pub offset: usize,
    pub bytes: usize,
}

impl Backing {
    pub fn map(self, address: usize, bytes: usize) -> bool {
        if self.pid == std::process::id() {
            let map =
                |file: rustix::fd::BorrowedFd| pages::map_file(address, bytes, file, self.offset);
            return process::with_descriptor(self.descriptor, map) == Some(true);
        }
        let path = format!("/proc/{}/fd/{}", self.pid, self.descriptor);
        let file = File::options().read(true).write(true).open(path);
        file.is_ok_and(|file| pages::map_file(address, bytes, file.as_fd(), self.offset))
    }
}

#[derive(Default)]
pub struct SharedFile {
    file: Option<File>,
    end: usize,
}

impl SharedFile {
    pub fn add(&mut self, bytes: usize) -> Option<Backing> {
        if self.file.is_none() {
            self.file = Some(rustix::fs::memfd_create("simgpu", MemfdFlags::CLOEXEC).ok()?.into());
        }
        let (file, offset) = (self.file.as_ref()?, self.end);
        let end = offset.checked_add(bytes.checked_next_multiple_of(GRANULE_BYTES)?)?;
        file.set_len(end as u64).ok()?;
        self.end = end;
        Some(Backing { pid: std::process::id(), descriptor: file.as_raw_fd(), offset, bytes })
    }

    /// Pages of zeros stay holes, so that sharing an untouched block costs no memory.
    pub fn add_copy(&mut self, contents: &[u8]) -> Option<Backing> {
        const PAGE: [u8; 4096] = [0; _];
        let (backing, file) = (self.add(contents.len())?, self.file.as_ref()?);
        for (index, page) in contents.chunks(PAGE.len()).enumerate() {
            if page != &PAGE[..page.len()] {
                file.write_all_at(page, (backing.offset + index * PAGE.len()) as u64).ok()?;
            }
        }
        Some(backing)
    }

    pub fn delete(&self, backing: Backing) {
        let flags = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
        let bytes = backing.bytes.next_multiple_of(GRANULE_BYTES);
        if let Some(file) = &self.file {
            _ = rustix::fs::fallocate(file, flags, backing.offset as u64, bytes as u64);
        }
    }
}
