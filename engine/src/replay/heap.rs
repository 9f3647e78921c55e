//! The live heap blocks. There may be many millions, so each takes 16 bytes.

use super::books::{Books, Charge};
use super::change::Kind;
use super::heap_table::HeapTable;
use crate::log::LocalAccount;
use memhook_common::FastMap;
use memhook_format::chunk::Malformed;
use memhook_format::record::Layer;
use serde::{Deserialize, Serialize};

pub const HEAP: LocalAccount = LocalAccount::on_host(Layer::Heap);
/// glibc may give a block of this size a mapping of its own. A smaller one is always in an arena.
pub const MALLOC_MAPS_FROM_BYTES: u64 = 128 << 10;
/// Stands in place of the size of a block whose real size is in `huge`. A watched block is stored
/// in the same way, so that freeing an ordinary block needs only one test.
const HUGE: u32 = u32::MAX;

#[derive(Default, Serialize, Deserialize)]
pub struct Heap {
    blocks: HeapTable,
    huge: FastMap<u64, u64>,
    freed_of_watched: Vec<u64>,
}

impl Heap {
    #[inline(always)]
    pub fn allocate(
        &mut self,
        books: &mut Books,
        address: u64,
        bytes: u64,
        origin: u32,
    ) -> Result<(), Malformed> {
        let small_bytes = u32::try_from(bytes).unwrap_or(HUGE);
        if let Some(old) = self.blocks.insert(address, (small_bytes, origin)) {
            books.anomaly(HEAP);
            self.release(books, address, old);
        }
        if small_bytes == HUGE {
            self.huge.insert(address, bytes);
        }
        books
            .allocate(address, Charge { account: HEAP, origin, bytes })
            .inspect_err(|_| _ = self.blocks.remove(address))
    }

    #[inline(always)]
    pub fn free(&mut self, books: &mut Books, address: u64) {
        match self.blocks.remove(address) {
            Some(block) => self.release(books, address, block),
            None => books.unknown_free(HEAP),
        }
    }

    #[inline(always)]
    fn release(&mut self, books: &mut Books, address: u64, block: (u32, u32)) {
        books.release(Kind::Free, address, self.charge(address, block));
        if block.0 == HUGE && self.huge.remove(&address) < Some(HUGE.into()) {
            self.freed_of_watched.push(address);
        }
    }

    /// Has `take_freed_of_watched` tell when the block at this address is freed.
    pub fn watch(&mut self, address: u64) {
        if let Some((small_bytes, origin)) = self.blocks.remove(address) {
            self.huge.entry(address).or_insert(small_bytes.into());
            self.blocks.insert(address, (HUGE, origin));
        }
    }

    pub fn take_freed_of_watched(&mut self) -> Vec<u64> {
        std::mem::take(&mut self.freed_of_watched)
    }

    #[inline(always)]
    fn charge(&self, address: u64, (small_bytes, origin): (u32, u32)) -> Charge {
        Charge {
            account: HEAP,
            origin,
            bytes: if small_bytes == HUGE { self.huge[&address] } else { small_bytes.into() },
        }
    }

    pub fn origins_mut(&mut self) -> impl Iterator<Item = &mut u32> {
        self.blocks.origins_mut()
    }

    pub fn by_address(&self) -> impl Iterator<Item = (u64, Charge)> {
        self.blocks.iter().map(|(address, block)| (address, self.charge(address, block)))
    }
}
