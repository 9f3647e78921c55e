//! How much of PyTorch's pinned memory its tensors need. It rounds each block up to a power of two,
//! and keeps those whose tensors have gone.

use crate::replay::heap::Heap;
use memhook_common::FastMap;
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
struct Block {
    bytes: u64,
    origin: u32,
    /// A tensor has been seen in it, so it is PyTorch's.
    is_known: bool,
    /// The address of its tensor's storage, and the size of that tensor.
    user: Option<(u64, u64)>,
}

/// Of the blocks that are known to be PyTorch's.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct PinnedBytes {
    pub pinned: u64,
    /// The blocks that have a tensor.
    pub in_use: u64,
    pub asked: u64,
}

#[derive(Default, Serialize, Deserialize)]
pub struct PinnedTensors {
    /// By address.
    blocks: FastMap<u64, Block>,
    /// By the address of a storage, that of its block.
    by_storage: FastMap<u64, u64>,
    now: PinnedBytes,
    /// The most that was pinned, with the other two from when the tensors needed most.
    pub highest: PinnedBytes,
    /// How much each origin has pinned in all.
    pub by_origin: Vec<(u32, u64)>,
}

impl PinnedTensors {
    pub(in crate::replay) fn allocate(&mut self, address: u64, bytes: u64, origin: u32) {
        self.free(address);
        self.blocks.insert(address, Block { bytes, origin, is_known: false, user: None });
    }

    pub(in crate::replay) fn free(&mut self, address: u64) {
        self.vacate(address);
        if let Some(Block { bytes, is_known: true, .. }) = self.blocks.remove(&address) {
            self.now.pinned -= bytes;
        }
    }

    fn vacate(&mut self, address: u64) {
        if let Some(block) = self.blocks.get_mut(&address)
            && let Some((storage, asked_bytes)) = block.user.take()
        {
            self.by_storage.remove(&storage);
            self.now.in_use -= block.bytes;
            self.now.asked -= asked_bytes;
        }
    }

    /// Where the heap is not recorded, a tensor is taken to live until its block is used again.
    pub(in crate::replay) fn put_tensor(
        &mut self,
        heap: &mut Heap,
        [address, bytes, storage]: [u64; 3],
    ) {
        for gone in heap.take_freed_of_watched().into_iter().chain([storage]) {
            self.by_storage.get(&gone).copied().into_iter().for_each(|block| self.vacate(block));
        }
        self.vacate(address);
        let Some(block) = self.blocks.get_mut(&address).filter(|it| bytes <= it.bytes) else {
            return;
        };
        let now = &mut self.now;
        if !std::mem::replace(&mut block.is_known, true) {
            now.pinned += block.bytes;
            match self.by_origin.iter_mut().find(|it| it.0 == block.origin) {
                Some((_, sum)) => *sum = sum.saturating_add(block.bytes),
                None => self.by_origin.push((block.origin, block.bytes)),
            }
        }
        (now.in_use, now.asked, block.user) =
            (now.in_use + block.bytes, now.asked + bytes, Some((storage, bytes)));
        self.by_storage.insert(storage, address);
        heap.watch(storage);
        let pinned = self.highest.pinned.max(now.pinned);
        let fullest = if now.asked > self.highest.asked { *now } else { self.highest };
        self.highest = PinnedBytes { pinned, ..fullest };
    }

    pub(super) fn origins_mut(&mut self) -> impl Iterator<Item = &mut u32> {
        let of_blocks = self.blocks.values_mut().map(|block| &mut block.origin);
        of_blocks.chain(self.by_origin.iter_mut().map(|it| &mut it.0))
    }
}
