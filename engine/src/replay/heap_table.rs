//! Heap blocks by address, made for many millions of changes.
//!
//! Most blocks die young, and malloc soon gives their addresses out again. So there are two tiers.
//! `recent` is a small direct-mapped table that fits the processor's cache. It remembers the latest
//! addresses, even once they are free, so that reusing one touches nothing else. A live block that
//! is pushed out of it moves to the large table, `older`.

use super::heap_pages::{Block, HeapPages};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

const FREE: Block = (0, u32::MAX);
/// No block has this address.
const UNUSED: u64 = u64::MAX;
const ODD: u64 = 0x9E37_79B9_7F4A_7C15;
const MAX_RECENT: usize = 1 << 14;

pub struct HeapTable {
    /// By a hash of the address. None of these addresses is in `older`.
    recent: Vec<(u64, Block)>,
    older: HeapPages,
}

impl Default for HeapTable {
    fn default() -> Self {
        Self { recent: vec![(UNUSED, FREE)], older: HeapPages::default() }
    }
}

impl HeapTable {
    /// Returns the block that was live at this address before, if any.
    #[inline(always)]
    pub fn insert(&mut self, address: u64, block: Block) -> Option<Block> {
        // Neighbouring addresses get neighbouring entries, which suits the processor's caches.
        let hash = (address >> 4) + ((address >> 16).wrapping_mul(ODD) >> 40);
        let position = hash as usize & (self.recent.len() - 1);
        let (old_address, mut old) =
            std::mem::replace(&mut self.recent[position], (address, block));
        if old_address != address {
            old = self.swap_with_older(address, (old_address, old));
        }
        Some(old).filter(|&old| old != FREE)
    }

    #[inline(always)]
    pub fn remove(&mut self, address: u64) -> Option<Block> {
        self.insert(address, FREE)
    }

    #[inline(never)]
    fn swap_with_older(&mut self, address: u64, displaced: (u64, Block)) -> Block {
        let found = self.older.remove(address).unwrap_or(FREE);
        if displaced.1 != FREE {
            self.older.insert(displaced.0, displaced.1);
        }
        // A run may have thousands of small processes, so the table grows with its process.
        if self.recent.len() < MAX_RECENT.min(4 * self.older.count()) {
            let longer = vec![(UNUSED, FREE); 2 * self.recent.len()];
            self.older.extend(
                std::mem::replace(&mut self.recent, longer).into_iter().filter(|it| it.1 != FREE),
            );
        }
        found
    }

    pub fn iter(&self) -> impl Iterator<Item = (u64, Block)> {
        let recent = self.recent.iter().copied().filter(|it| it.1 != FREE);
        recent.chain(self.older.iter())
    }

    pub fn origins_mut(&mut self) -> impl Iterator<Item = &mut u32> {
        let recent = self.recent.iter_mut().map(|(_, block)| block).filter(|block| **block != FREE);
        recent.map(|(_, origin)| origin).chain(self.older.origins_mut())
    }
}

/// It is saved in order of address, each as the step from the last, which compresses far better.
impl Serialize for HeapTable {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let (mut blocks, mut last) = (Vec::from_iter(self.iter()), 0);
        blocks.sort_unstable_by_key(|it| it.0);
        blocks
            .iter_mut()
            .for_each(|(address, _)| *address -= std::mem::replace(&mut last, *address));
        blocks.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for HeapTable {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let (mut blocks, mut last) = (Vec::<(u64, Block)>::deserialize(deserializer)?, 0u64);
        for (address, _) in &mut blocks {
            last = last.wrapping_add(*address);
            *address = last;
        }
        let mut table = Self::default();
        table.older.extend(blocks);
        Ok(table)
    }
}
