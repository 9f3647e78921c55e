//! Reads C++ objects through pointers that may be stale, or no pointers at all.

use super::address_set::AddressSet;
use super::memory::{self, read};
use std::cell::RefCell;

/// The smallest page of any supported processor.
const PAGE_BYTES: usize = 4096;
const MAX_ADDRESS: usize = 1 << 56;
const MAX_TYPE_NAME_BYTES: usize = 128;
const MAX_BASE_CLASSES: usize = 8;

pub struct Probe {
    /// The pages that were readable, each under 16 times its number.
    readable: Option<RefCell<AddressSet>>,
}

impl Probe {
    /// With `is_memory_changing`, another thread may be freeing what is read, so the kernel is
    /// asked before every read and not once for each page.
    pub fn new(is_memory_changing: bool) -> Self {
        Self { readable: (!is_memory_changing).then(RefCell::default) }
    }

    fn is_readable(&self, page: usize) -> bool {
        let ask = || memory::is_readable(page * PAGE_BYTES);
        let Some(mut known) = self.readable.as_ref().map(RefCell::borrow_mut) else { return ask() };
        known.contains(16 * page) || ask() && known.insert(16 * page).is_some()
    }

    /// At most a page of them.
    pub fn words<const N: usize>(&self, address: usize) -> Option<[usize; N]> {
        const { assert!(8 * N <= PAGE_BYTES) };
        (address.is_multiple_of(8) && (PAGE_BYTES..MAX_ADDRESS).contains(&address)).then_some(())?;
        let [first, last] = [address, address + 8 * N - 1].map(|it| it / PAGE_BYTES);
        let is_readable = self.is_readable(first) && (last == first || self.is_readable(last));
        // SAFETY: checked to be readable.
        is_readable.then(|| unsafe { read(address) })
    }

    pub fn word(&self, address: usize) -> Option<usize> {
        self.words(address).map(|[word]| word)
    }

    /// The mangled names of the class with this virtual table and of its bases, as far as each has
    /// just one. <https://itanium-cxx-abi.github.io/cxx-abi/abi.html#rtti-layout>
    pub fn class_names(&self, table: usize) -> impl Iterator<Item = Vec<u8>> {
        let header = self.words(table.wrapping_sub(16));
        let own = header.and_then(|[offset_to_top, info]| (offset_to_top == 0).then_some(info));
        let lineage = std::iter::successors(own, |info| self.word(info.wrapping_add(16)));
        lineage.take(MAX_BASE_CLASSES).map_while(|info| self.text(self.word(info.wrapping_add(8))?))
    }

    fn text(&self, address: usize) -> Option<Vec<u8>> {
        let words = (address & !7..address.checked_add(MAX_TYPE_NAME_BYTES)?).step_by(8);
        let bytes = words.map_while(|at| self.word(at)).flat_map(usize::to_ne_bytes);
        Some(bytes.skip(address % 8).take_while(|&byte| byte != 0).collect())
    }
}
