//! The blocks that are freed during a census, by threads that need no GIL, as in a backward pass.
//! The census may have met another block at such an address than the one that was there at its start.

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::SeqCst};

const NOT_WATCHING: usize = usize::MAX;

static ADDRESSES: [AtomicU64; 1 << 15] = [const { AtomicU64::new(0) }; _];
static COUNT: AtomicUsize = AtomicUsize::new(NOT_WATCHING);

/// This must come before the real free.
#[inline(always)]
pub fn note(address: u64) {
    let next = |count: usize| count.checked_add(1);
    if let Some(entry) =
        COUNT.fetch_update(SeqCst, SeqCst, next).ok().and_then(|at| ADDRESSES.get(at))
    {
        entry.store(address, SeqCst);
    }
}

/// Frees are noted while this lives.
pub struct Watch(());

impl Watch {
    pub fn start() -> Self {
        COUNT.store(0, SeqCst);
        Self(())
    }

    /// `None` if they were too many to keep.
    pub fn finish(self) -> Option<impl Iterator<Item = usize>> {
        let noted = ADDRESSES.get(..COUNT.load(SeqCst))?;
        Some(noted.iter().map(|entry| entry.swap(0, SeqCst) as usize))
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        COUNT.store(NOT_WATCHING, SeqCst);
    }
}
