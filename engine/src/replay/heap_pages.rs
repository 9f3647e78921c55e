//! Long-lived heap blocks by address.
//!
//! Programs allocate and free neighbours together, and a hash table of millions would miss the
//! processor's cache for each. So the small blocks of one page share a list, in order of address,
//! and a bit for each 16 bytes of the page tells where they start.

use foldhash::fast::FixedState;
use hashbrown::HashMap;
use slab::Slab;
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

/// A small block often lies alone between large ones, and a list would take several times its room.
#[derive(Clone, Copy)]
enum Page {
    Empty,
    /// The block starts `unit` times the alignment into the page.
    Single {
        unit: u8,
        size_bytes: u16,
        origin: u32,
    },
    /// The key of its list.
    Listed(u32),
}

impl Page {
    #[inline(always)]
    fn is_empty(self, lists: &Slab<List>) -> bool {
        match self {
            Self::Empty => true,
            Self::Single { .. } => false,
            Self::Listed(key) => lists[key as usize].blocks.is_empty(),
        }
    }

    #[inline(always)]
    fn insert(&mut self, lists: &mut Slab<List>, new_unit: u8, new: Block) {
        match *self {
            Self::Listed(key) => lists[key as usize].insert(new_unit, new),
            Self::Empty => {
                *self = Self::Single { unit: new_unit, size_bytes: new.0 as u16, origin: new.1 }
            }
            Self::Single { unit, size_bytes, origin } => {
                let mut list = List::default();
                list.insert(unit, (size_bytes.into(), origin));
                list.insert(new_unit, new);
                *self = Self::Listed(lists.insert(list) as u32);
            }
        }
    }

    #[inline(always)]
    fn remove(&mut self, lists: &mut Slab<List>, wanted_unit: u8) -> Option<Block> {
        match *self {
            Self::Listed(key) => lists[key as usize].remove(wanted_unit),
            Self::Single { unit, size_bytes, origin } if unit == wanted_unit => {
                *self = Self::Empty;
                Some((size_bytes.into(), origin))
            }
            _ => None,
        }
    }

    /// Each block with its unit.
    fn iter(self, lists: &Slab<List>) -> impl Iterator<Item = (u8, Block)> {
        let (single, list) = match self {
            Self::Empty => (None, None),
            Self::Single { unit, size_bytes, origin } => {
                (Some((unit, (size_bytes.into(), origin))), None)
            }
            Self::Listed(key) => (None, Some(lists[key as usize].iter())),
        };
        single.into_iter().chain(list.into_iter().flatten())
    }
}

#[inline(always)]
fn unit_in_page(address: u64) -> u8 {
    (address % PAGE_BYTES / ALIGNMENT_BYTES) as u8
}

#[derive(Default)]
struct List {
    starts: [u64; WORDS],
    /// For each word of `starts`: how many bits are set in those before it.
    counts_before: [u8; WORDS],
    blocks: Vec<Block>,
}

impl List {
    /// The word and the bit of a unit, and its block's position in `blocks`.
    #[inline(always)]
    fn locate(&self, unit: u8) -> (usize, u64, usize) {
        let (word, bit) = (unit as usize / 64, 1u64 << (unit % 64));
        let in_word = (self.starts[word] & (bit - 1)).count_ones() as usize;
        (word, bit, usize::from(self.counts_before[word]) + in_word)
    }

    #[inline(always)]
    fn insert(&mut self, unit: u8, block: Block) {
        let (word, bit, position) = self.locate(unit);
        self.starts[word] |= bit;
        self.counts_before = std::array::from_fn(|it| self.counts_before[it] + u8::from(it > word));
        self.blocks.insert(position, block);
    }

    #[inline(always)]
    fn remove(&mut self, unit: u8) -> Option<Block> {
        let (word, bit, position) = self.locate(unit);
        (self.starts[word] & bit != 0).then_some(())?;
        self.starts[word] ^= bit;
        self.counts_before = std::array::from_fn(|it| self.counts_before[it] - u8::from(it > word));
        Some(self.blocks.remove(position))
    }

    fn iter(&self) -> impl Iterator<Item = (u8, Block)> {
        let units = (0u32..).zip(self.starts).flat_map(|(word, bits)| {
            let left = std::iter::successors(Some(bits), |bits| Some(bits & bits.checked_sub(1)?));
            let left = left.take_while(|&bits| bits != 0);
            left.map(move |bits| (64 * word + bits.trailing_zeros()) as u8)
        });
        units.zip(self.blocks.iter().copied())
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
    lists: Slab<List>,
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
                Page::Empty
            });
            self.empty_page_count -= usize::from(page.is_empty(&self.lists));
            page.insert(&mut self.lists, unit_in_page(address), block);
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
        let block = page.remove(&mut self.lists, unit_in_page(address))?;
        self.empty_page_count += usize::from(page.is_empty(&self.lists));
        if self.empty_page_count > SPARE_PAGES + self.pages.capacity() / 8 {
            self.drop_empty_pages();
        }
        Some(block)
    }

    #[cold]
    fn drop_empty_pages(&mut self) {
        self.pages.retain(|_, page| !page.is_empty(&self.lists));
        self.lists.retain(|_, list| !list.blocks.is_empty());
        self.empty_page_count = 0;
    }

    pub fn iter(&self) -> impl Iterator<Item = (u64, Block)> {
        let small = self.pages.iter().flat_map(|(number, page)| {
            page.iter(&self.lists).map(move |(unit, block)| {
                (number * PAGE_BYTES + u64::from(unit) * ALIGNMENT_BYTES, block)
            })
        });
        small.chain(self.large_or_unaligned.iter().map(|(&address, &block)| (address, block)))
    }

    pub fn origins_mut(&mut self) -> impl Iterator<Item = &mut u32> {
        let singles = self.pages.values_mut().filter_map(|page| match page {
            Page::Single { origin, .. } => Some(origin),
            _ => None,
        });
        let listed = self.lists.iter_mut().flat_map(|(_, list)| &mut list.blocks);
        let others = listed.chain(self.large_or_unaligned.values_mut());
        singles.chain(others.map(|(_, origin)| origin))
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
    fn each_origin_can_be_renumbered_wherever_its_block_is_kept() {
        let (single, listed, large) = (48, PAGE_BYTES, 2 * PAGE_BYTES);
        let sizes = [(single, 8), (listed, 8), (listed + 16, 8), (large, 9000)];
        let mut table = HeapPages::default();
        table.extend(sizes.map(|(address, size_bytes)| (address, (size_bytes, 1))));
        table.origins_mut().for_each(|origin| *origin += 1);
        assert_eq!(table.remove(single + 16), None);
        let renumbered = sizes.map(|(address, size_bytes)| (address, (size_bytes, 2)));
        assert_eq!(BTreeMap::from_iter(table.iter()), renumbered.into());
    }

    #[test]
    fn a_heap_that_keeps_moving_leaves_few_pages_behind() {
        for blocks_per_page in [1, 2] {
            let mut table = HeapPages::default();
            for start in (0..100_000).map(|page| page * PAGE_BYTES) {
                let addresses = (0..blocks_per_page).map(|unit| start + unit * ALIGNMENT_BYTES);
                addresses.clone().for_each(|address| table.insert(address, (16, 1)));
                addresses.for_each(|address| assert_eq!(table.remove(address), Some((16, 1))));
                assert!(table.pages.len().max(table.lists.len()) < 2 * SPARE_PAGES);
            }
        }
    }
}
