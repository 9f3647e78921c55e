//! A lock-free map for the few contexts, pools and graphs that hooks must remember.

use crate::raw::registry::Registry;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU64, AtomicUsize};

const VACANT: usize = 0;
const BEING_FILLED: usize = 1;

pub struct HandleMap(Registry<(AtomicUsize, AtomicU64)>);

impl HandleMap {
    pub const fn new() -> Self {
        Self(Registry::new())
    }

    pub fn iter(&self) -> impl Iterator<Item = (usize, &'static AtomicU64)> + use<> {
        let entries = self.0.iter().map(|(handle, value)| (handle.load(Acquire), value));
        entries.filter(|&(handle, _)| handle > BEING_FILLED)
    }

    pub fn get(&self, handle: usize) -> Option<&'static AtomicU64> {
        self.iter().find(|entry| entry.0 == handle).map(|entry| entry.1)
    }

    pub fn insert(&self, handle: usize, value: u64) {
        if let Some(known) = self.get(handle) {
            return known.store(value, Release);
        }
        let mut entries = self.0.iter();
        match entries
            .find(|entry| entry.0.compare_exchange(VACANT, BEING_FILLED, Acquire, Relaxed).is_ok())
        {
            Some(entry) => {
                entry.1.store(value, Relaxed);
                entry.0.store(handle, Release);
            }
            None => _ = self.0.add((handle.into(), value.into())),
        }
    }

    /// Call this before the real call that ends the handle, which may then be given out again.
    pub fn remove(&self, handle: usize) -> Option<u64> {
        let holds_it =
            self.0.iter().filter(|entry| handle > BEING_FILLED && entry.0.load(Acquire) == handle);
        // Two threads that insert one handle at once may each have made an entry.
        holds_it.fold(None, |_, entry| {
            let value = entry.1.load(Relaxed);
            entry.0.store(VACANT, Release);
            Some(value)
        })
    }
}
