//! A set of objects' addresses, as one bit for each 16 bytes. Objects lie close together, so this
//! stays in the processor's caches where a hash table of them would not.

use foldhash::fast::FixedState;
use hashbrown::HashMap;

/// No two objects start within the same granule.
const GRANULE_BYTES: usize = 16;
const REGION_BYTES: usize = 1 << 20;
const REGION_WORDS: usize = REGION_BYTES / GRANULE_BYTES / 64;

#[derive(Default)]
pub struct AddressSet {
    /// Where in `words` the bits of each region start.
    regions: HashMap<usize, usize, FixedState>,
    words: Vec<u64>,
}

#[inline(always)]
fn word_and_bit(address: usize) -> (usize, u64) {
    let granule = address % REGION_BYTES / GRANULE_BYTES;
    (granule / 64, 1 << (granule % 64))
}

impl AddressSet {
    #[inline(always)]
    pub fn contains(&self, address: usize) -> bool {
        let (word, bit) = word_and_bit(address);
        let start = self.regions.get(&(address / REGION_BYTES));
        start.is_some_and(|start| self.words[start + word] & bit != 0)
    }

    /// Whether it is new. `None` if there is no memory for it.
    #[inline(always)]
    pub fn insert(&mut self, address: usize) -> Option<bool> {
        let (region, (word, bit)) = (address / REGION_BYTES, word_and_bit(address));
        let start = self.regions.get(&region).copied().or_else(|| self.add_region(region))?;
        let word = &mut self.words[start + word];
        Some(std::mem::replace(word, *word | bit) & bit == 0)
    }

    /// Those that `other` lacks. `None` if there is no memory for the list.
    pub fn difference(&self, other: &Self) -> Option<Vec<usize>> {
        let mut addresses = Vec::new();
        for (region, &start) in &self.regions {
            let other_start = other.regions.get(region);
            for (index, word) in self.words[start..][..REGION_WORDS].iter().enumerate() {
                let mut bits = word & !other_start.map_or(0, |start| other.words[start + index]);
                addresses.try_reserve(64).ok()?;
                while bits != 0 {
                    let granule = 64 * index + bits.trailing_zeros() as usize;
                    addresses.push(region * REGION_BYTES + granule * GRANULE_BYTES);
                    bits &= bits - 1;
                }
            }
        }
        Some(addresses)
    }

    #[cold]
    fn add_region(&mut self, region: usize) -> Option<usize> {
        let start = self.words.len();
        self.words.try_reserve(REGION_WORDS).ok()?;
        self.regions.try_reserve(1).ok()?;
        self.words.resize(start + REGION_WORDS, 0);
        self.regions.insert(region, start);
        Some(start)
    }
}
