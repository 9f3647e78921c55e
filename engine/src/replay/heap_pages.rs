//! Long-lived heap blocks by address.
//!
//! Programs allocate and free neighbours together, and a hash table of millions would miss the
//! processor's cache for each. So the small blocks of one page share a list, in order of address,
//! and a bit for each 16 bytes of the page tells where they start.

use foldhash::fast::FixedState;
use hashbrown::HashMap;
use std::hash::{BuildHasher, BuildHasherDefault, Hasher};

/// The size and the origin.
pub type Block = (u32, u32);

const PAGE_BYTES: u64 = 4096;
const ALIGNMENT_BYTES: u64 = 16;
const WORDS: usize = (PAGE_BYTES / ALIGNMENT_BYTES / 64) as usize;
/// Too few larger blocks fit a page to pay for its list.
const MAX_SMALL_BYTES: u32 = 512;
/// An empty page is often used again soon, so at least this many may stay.
const SPARE_PAGES: usize = 1024;

#[derive(Default)]
struct Page {
    starts: [u64; WORDS],
    /// For each word of `starts`: how many bits are set in those before it.
    counts_before: [u8; WORDS],
    blocks: Vec<Block>,
}

impl Page {
    /// The word and the bit of an aligned address, and its block's position in `blocks`.
    #[inline(always)]
    fn locate(&self, address: u64) -> (usize, u64, usize) {
        let unit = address % PAGE_BYTES / ALIGNMENT_BYTES;
        let (word, bit) = (unit as usize / 64, 1u64 << (unit % 64));
        let in_word = (self.starts[word] & (bit - 1)).count_ones() as usize;
        (word, bit, usize::from(self.counts_before[word]) + in_word)
    }

    #[inline(always)]
    fn insert(&mut self, address: u64, block: Block) {
        let (word, bit, position) = self.locate(address);
        self.starts[word] |= bit;
        self.counts_before = std::array::from_fn(|it| self.counts_before[it] + u8::from(it > word));
        self.blocks.insert(position, block);
    }

    #[inline(always)]
    fn remove(&mut self, address: u64) -> Option<Block> {
        let (word, bit, position) = self.locate(address);
        (self.starts[word] & bit != 0).then_some(())?;
        self.starts[word] ^= bit;
        self.counts_before = std::array::from_fn(|it| self.counts_before[it] - u8::from(it > word));
        Some(self.blocks.remove(position))
    }

    /// Those of `blocks`, from the start of the page.
    fn offsets(&self) -> impl Iterator<Item = u64> {
        (0u64..).zip(self.starts).flat_map(|(word, bits)| {
            let left = std::iter::successors(Some(bits), |bits| Some(bits & bits.checked_sub(1)?));
            let units = left.take_while(|&bits| bits != 0).map(|bits| bits.trailing_zeros());
            units.map(move |unit| (64 * word + u64::from(unit)) * ALIGNMENT_BYTES)
        })
    }
}

/// Each new address is looked for among the large blocks too. This hash starts the search at the same
/// place for all aligned addresses of a page, so only the first of them misses the cache. They differ
/// in the top bits, by which the table tells the entries at one place apart.
#[derive(Default)]
struct ByPage(u64);

impl Hasher for ByPage {
    #[inline(always)]
    fn write_u64(&mut self, address: u64) {
        let offset = if address.is_multiple_of(ALIGNMENT_BYTES) { address % PAGE_BYTES } else { 0 };
        self.0 =
            FixedState::default().hash_one(address - offset) ^ offset << (64 - PAGE_BYTES.ilog2());
    }

    fn write(&mut self, _: &[u8]) {
        unreachable!("the keys are addresses")
    }

    fn finish(&self) -> u64 {
        self.0
    }
}

/// The hashers are fixed, so that each replay of a log visits its blocks in the same order.
#[derive(Default)]
pub struct HeapPages {
    /// By number.
    pages: HashMap<u64, Page, FixedState>,
    empty_page_count: usize,
    large_or_unaligned: HashMap<u64, Block, BuildHasherDefault<ByPage>>,
    count: usize,
}

impl HeapPages {
    pub fn count(&self) -> usize {
        self.count
    }

    /// It must have no block at this address.
    #[inline(always)]
    pub fn insert(&mut self, address: u64, block: Block) {
        self.count += 1;
        if address.is_multiple_of(ALIGNMENT_BYTES) && block.0 <= MAX_SMALL_BYTES {
            let page = self.pages.entry(address / PAGE_BYTES).or_insert_with(|| {
                self.empty_page_count += 1;
                Page::default()
            });
            self.empty_page_count -= usize::from(page.blocks.is_empty());
            page.insert(address, block);
        } else {
            self.large_or_unaligned.insert(address, block);
        }
    }

    pub fn extend(&mut self, blocks: impl IntoIterator<Item = (u64, Block)>) {
        for (address, block) in blocks {
            self.remove(address);
            self.insert(address, block);
        }
    }

    #[inline(always)]
    pub fn remove(&mut self, address: u64) -> Option<Block> {
        let found = self.remove_small(address).or_else(|| self.large_or_unaligned.remove(&address));
        found.inspect(|_| self.count -= 1)
    }

    #[inline(always)]
    fn remove_small(&mut self, address: u64) -> Option<Block> {
        address.is_multiple_of(ALIGNMENT_BYTES).then_some(())?;
        let page = self.pages.get_mut(&(address / PAGE_BYTES))?;
        let block = page.remove(address)?;
        self.empty_page_count += usize::from(page.blocks.is_empty());
        if self.empty_page_count > SPARE_PAGES + self.pages.capacity() / 8 {
            self.drop_empty_pages();
        }
        Some(block)
    }

    #[cold]
    fn drop_empty_pages(&mut self) {
        self.pages.retain(|_, page| !page.blocks.is_empty());
        self.empty_page_count = 0;
    }

    pub fn iter(&self) -> impl Iterator<Item = (u64, Block)> {
        let small = self.pages.iter().flat_map(|(number, page)| {
            let addresses = page.offsets().map(move |offset| number * PAGE_BYTES + offset);
            addresses.zip(page.blocks.iter().copied())
        });
        small.chain(self.large_or_unaligned.iter().map(|(&address, &block)| (address, block)))
    }

    pub fn blocks_mut(&mut self) -> impl Iterator<Item = &mut Block> {
        let small = self.pages.values_mut().flat_map(|page| &mut page.blocks);
        small.chain(self.large_or_unaligned.values_mut())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::collections::BTreeMap;

    #[test]
    fn it_holds_what_a_plain_map_does() {
        // Three pages, the last of them the highest, that start full and end empty.
        let addresses = (1..=3 * PAGE_BYTES / 8).map(|unit| (8 * unit).wrapping_neg());
        let mut plain: BTreeMap<u64, Block> = addresses.clone().map(|it| (it, (8, 0))).collect();
        let mut table = HeapPages::default();
        table.extend(plain.clone());
        for round in 1..=20 {
            for address in addresses.clone() {
                let random = FixedState::default().hash_one((round, address)) as u32;
                assert_eq!(table.remove(address), plain.remove(&address));
                if random % 20 >= round {
                    let block = (random % (2 * MAX_SMALL_BYTES), random);
                    table.insert(address, block);
                    plain.insert(address, block);
                }
            }
            assert_eq!((table.count(), table.iter().collect()), (plain.len(), plain.clone()));
        }
    }

    #[test]
    fn a_heap_that_keeps_moving_leaves_few_pages_behind() {
        let mut table = HeapPages::default();
        for address in (0..100_000).map(|page| page * PAGE_BYTES) {
            table.insert(address, (16, 1));
            assert_eq!(table.remove(address), Some((16, 1)));
            assert!(table.pages.len() < 2 * SPARE_PAGES);
        }
    }
}
