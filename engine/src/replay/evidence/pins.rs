//! The live blocks that keep an allocator from giving back the free memory around them.

use crate::log::LocalAccount;
use crate::replay::cuda::Cuda;
use crate::replay::heap::{Heap, MALLOC_MAPS_FROM_BYTES};
use crate::replay::tensors::Tensors;
use serde::{Deserialize, Serialize};
use std::cmp::Reverse;
use std::collections::BTreeMap;

const MAX_PINS: usize = 32;
const MIN_HIGH_BYTES: u64 = 4 << 20;
const MIN_LOW_NS: u64 = 100_000_000;
/// Sorting more would slow down every summary of a large Python program.
const MAX_HEAP_BLOCKS: usize = 50_000;
/// glibc's arenas for threads are made of pieces of this size, aligned to it.
const ARENA_PIECE_BYTES: u64 = 64 << 20;
/// Blocks that lie further apart are in different parts of the address space.
const MAX_GAP_BYTES: u64 = 1 << 30;

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Pin {
    pub origin: u32,
    pub bytes: u64,
    pub blocks: u64,
    /// Its blocks' share of the free memory around them.
    pub free_bytes: u64,
}

/// Each block comes as its origin, its size and the free bytes that it pins. Those that pin most are first.
fn by_origin(blocks: impl Iterator<Item = (u32, u64, u64)>) -> Vec<Pin> {
    let mut pins = BTreeMap::<u32, Pin>::new();
    for (origin, bytes, free_bytes) in blocks.filter(|block| block.2 > 0) {
        let pin = pins.entry(origin).or_insert(Pin { origin, ..Pin::default() });
        (pin.bytes, pin.blocks) = (pin.bytes + bytes, pin.blocks + 1);
        pin.free_bytes = pin.free_bytes.saturating_add(free_bytes);
    }
    let mut pins: Vec<_> = pins.into_values().collect();
    pins.sort_by_key(|pin| Reverse((pin.free_bytes, pin.bytes)));
    pins.truncate(MAX_PINS);
    pins
}

/// A framework gives a segment back only once it is empty, so its tensors share the blame.
pub fn of_segments(tensors: &Tensors, cuda: &Cuda, account: LocalAccount) -> Vec<Pin> {
    let mut segments = BTreeMap::<_, Vec<_>>::new();
    for (address, charge) in tensors.by_address().filter(|it| it.1.account == account) {
        if let Some(segment) = cuda.block_around(address) {
            segments.entry(segment).or_default().push(charge);
        }
    }
    by_origin(segments.iter().flat_map(|(&(_, segment_bytes), inside)| {
        let free_bytes = segment_bytes.saturating_sub(inside.iter().map(|it| it.bytes).sum());
        inside.iter().map(move |it| (it.origin, it.bytes, free_bytes / inside.len() as u64))
    }))
}

/// The blocks that keep malloc from giving back what is free below them. They are looked for when the
/// heap has stayed far below its high for a while, as they may be gone by the process's end.
#[derive(Default, Serialize, Deserialize)]
pub struct HeapPins {
    /// From when they pinned most.
    pub most: Vec<Pin>,
    high_bytes: u64,
    low_since_ns: Option<u64>,
    next_look_ns: u64,
}

impl HeapPins {
    /// The heap has had `total_bytes` all through this span of the process's life.
    pub(in crate::replay) fn pass_time(
        &mut self,
        heap: &Heap,
        total_bytes: u64,
        [from_ns, to_ns]: [u64; 2],
    ) {
        self.high_bytes = self.high_bytes.max(total_bytes);
        if total_bytes > self.high_bytes / 2 || self.high_bytes < MIN_HIGH_BYTES {
            self.low_since_ns = None;
        } else if to_ns
            >= self.next_look_ns.max(*self.low_since_ns.get_or_insert(from_ns) + MIN_LOW_NS)
        {
            self.look(heap);
            self.next_look_ns = to_ns + to_ns / 4;
        }
    }

    pub(in crate::replay) fn end(&mut self, heap: &Heap) {
        if self.high_bytes > 0 {
            self.look(heap);
        }
    }

    fn look(&mut self, heap: &Heap) {
        let pinned_bytes =
            |pins: &Vec<Pin>| pins.iter().map(|pin| pin.free_bytes).fold(0, u64::saturating_add);
        self.most =
            std::cmp::max_by_key(std::mem::take(&mut self.most), of_heap(heap), pinned_bytes);
    }
}

/// malloc shrinks an arena only from its top, so each block pins the gap below it.
fn of_heap(heap: &Heap) -> Vec<Pin> {
    let mut blocks: Vec<_> = heap.by_address().take(MAX_HEAP_BLOCKS).collect();
    if blocks.len() == MAX_HEAP_BLOCKS {
        return Vec::new();
    }
    blocks.sort_unstable_by_key(|block| block.0);
    by_origin(blocks.windows(2).filter(|pair| pair[1].1.bytes < MALLOC_MAPS_FROM_BYTES).map(
        |pair| {
            let [(below_address, below), (address, block)] = [pair[0], pair[1]];
            let gap_bytes = match (address - below_address).saturating_sub(below.bytes) {
                MAX_GAP_BYTES.. => 0,
                gap_bytes => gap_bytes.min(address % ARENA_PIECE_BYTES),
            };
            (block.origin, block.bytes, gap_bytes)
        },
    ))
}
