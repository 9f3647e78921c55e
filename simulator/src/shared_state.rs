//! What each process holds on each physical device, shared through the file `SIMGPU_STATE`.
//!
//! A process owns an entry by locking its first byte. The kernel drops the lock however the process
//! ends, so a killed one holds no memory.

use crate::machine::{self, MAX_DEVICES};
use crate::raw::{pages, process};
use rustix::fd::AsFd;
use std::fs::File;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

const MAX_PROCESSES: usize = 256;
/// The pid, then the bytes and the contexts on each device.
const ENTRY_WORDS: usize = 1 + 2 * MAX_DEVICES;

#[derive(Clone, Copy)]
pub struct Entry(&'static [AtomicU64]);

impl Entry {
    pub fn pid(self) -> u32 {
        self.0[0].load(Relaxed) as u32
    }

    pub fn bytes(self, index: usize) -> usize {
        self.0[1 + 2 * index].load(Relaxed) as usize
    }

    pub fn has_context(self, index: usize) -> bool {
        self.0[2 + 2 * index].load(Relaxed) > 0
    }

    pub fn add_bytes(self, index: usize, change: isize) {
        self.0[1 + 2 * index].fetch_add(change as u64, Relaxed);
    }

    pub fn add_contexts(self, index: usize, change: isize) {
        self.0[2 + 2 * index].fetch_add(change as u64, Relaxed);
    }
}

static TABLE: LazyLock<Option<(File, &[AtomicU64])>> = LazyLock::new(|| {
    let path = machine::setting("SIMGPU_STATE")?;
    let open = || {
        let file =
            File::options().read(true).write(true).create(true).truncate(false).open(&path)?;
        file.set_len((MAX_PROCESSES * ENTRY_WORDS * 8) as u64)?;
        let words = pages::shared_counters(file.as_fd(), MAX_PROCESSES * ENTRY_WORDS)?;
        std::io::Result::Ok((file, words))
    };
    let give_up = |error| process::give_up(&format!("SIMGPU_STATE={}: {error}", path.display()));
    Some(open().unwrap_or_else(give_up))
});

fn entries(words: &'static [AtomicU64]) -> impl Iterator<Item = (usize, Entry)> {
    words.chunks(ENTRY_WORDS).enumerate().map(|(at, words)| (at * ENTRY_WORDS * 8, Entry(words)))
}

/// This process's entry. It is private if there is no state file.
pub fn join() -> Entry {
    static PRIVATE: [AtomicU64; ENTRY_WORDS] = [const { AtomicU64::new(0) }; _];
    let Some((file, words)) = &*TABLE else { return Entry(&PRIVATE) };
    let free = entries(words).find(|&(offset, _)| process::try_lock_byte(file.as_fd(), offset));
    let (_, entry) = free.unwrap_or_else(|| process::give_up("too many processes share the GPUs"));
    entry.0.iter().for_each(|word| word.store(0, Relaxed));
    entry.0[0].store(std::process::id().into(), Relaxed);
    entry
}

/// The entries of living processes, but not the one that this library joined with.
pub fn others() -> impl Iterator<Item = Entry> {
    TABLE.iter().flat_map(|(file, words)| {
        let is_alive = |&(offset, entry): &(usize, Entry)| {
            entry.pid() != 0 && process::is_byte_locked_by_other(file.as_fd(), offset)
        };
        entries(words).filter(is_alive).map(|(_, entry)| entry)
    })
}

pub fn bytes_of_others(index: usize) -> usize {
    others().map(|entry| entry.bytes(index)).sum()
}
