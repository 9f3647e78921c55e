//! Maps that are bounded, and that forget rather than fail when memory runs out.

use foldhash::fast::FixedState;
use std::hash::Hash;

/// A hash map that is emptied whenever it reaches `MAX` entries.
pub struct Cache<K, V, const MAX: usize>(hashbrown::HashMap<K, V, FixedState>);

impl<K, V, const MAX: usize> Default for Cache<K, V, MAX> {
    fn default() -> Self {
        Self(hashbrown::HashMap::default())
    }
}

impl<K: Hash + Eq, V, const MAX: usize> Cache<K, V, MAX> {
    #[inline(always)]
    pub fn get(&self, key: &K) -> Option<&V> {
        self.0.get(key)
    }

    #[inline(always)]
    pub fn get_mut(&mut self, key: &K) -> Option<&mut V> {
        self.0.get_mut(key)
    }

    pub fn put(&mut self, key: K, value: V) {
        if self.0.len() >= MAX {
            self.clear();
        }
        if self.0.try_reserve(1).is_ok() {
            self.0.insert(key, value);
        }
    }

    pub fn clear(&mut self) {
        self.0.clear();
    }
}

/// A direct-mapped cache by address: a new entry replaces any other with the same hash. A lookup
/// reads a single cache line.
pub struct Recent<V, const SLOTS: usize>(Vec<(usize, Option<V>)>);

impl<V: Copy, const SLOTS: usize> Default for Recent<V, SLOTS> {
    fn default() -> Self {
        let mut slots = Vec::new();
        if slots.try_reserve_exact(SLOTS).is_ok() {
            slots.resize(SLOTS, (0, None));
        }
        Self(slots)
    }
}

impl<V: Copy, const SLOTS: usize> Recent<V, SLOTS> {
    #[inline(always)]
    fn slot(address: usize) -> usize {
        (address ^ address >> SLOTS.ilog2()) % SLOTS
    }

    #[inline(always)]
    pub fn get(&self, address: usize) -> Option<V> {
        self.0.get(Self::slot(address)).filter(|slot| slot.0 == address)?.1
    }

    pub fn put(&mut self, address: usize, value: V) {
        if let Some(slot) = self.0.get_mut(Self::slot(address)) {
            *slot = (address, Some(value));
        }
    }

    pub fn clear(&mut self) {
        self.0.fill((0, None));
    }
}
