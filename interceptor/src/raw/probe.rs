//! Reads C++ objects through pointers that may be stale, or no pointers at all.
//!
//! Threads without the GIL may free and unmap such memory at any time. So the kernel copies each
//! page, which cannot fault, and the reads are from the copies.

use super::{Errno, memory, process, syscall};
use std::cell::RefCell;

/// The smallest page of any supported processor.
const PAGE_BYTES: usize = 4096;
const COPY_COUNT: usize = 256;
const MAX_ADDRESS: usize = 1 << 56;
const MAX_TYPE_NAME_BYTES: usize = 128;
const MAX_BASE_CLASSES: usize = 8;

pub struct Probe {
    copies: RefCell<Copies>,
}

/// A direct-mapped cache of pages.
struct Copies {
    pid: u32,
    /// Where the page of each copy starts, and whether it could be read.
    pages: Vec<(usize, bool)>,
    bytes: Vec<u8>,
}

impl Copies {
    #[inline(always)]
    fn word(&mut self, address: usize) -> Option<usize> {
        let (page, offset) = (address & !(PAGE_BYTES - 1), address % PAGE_BYTES);
        let index = (page.wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 48) % COPY_COUNT;
        let copy = &mut self.bytes[index * PAGE_BYTES..][..PAGE_BYTES];
        if self.pages[index].0 != page {
            self.pages[index] = (page, copy_page(self.pid, page, copy));
        }
        self.pages[index].1.then_some(usize::from_ne_bytes(*copy[offset..].first_chunk()?))
    }
}

fn copy_page(pid: u32, page: usize, copy: &mut [u8]) -> bool {
    let spans = [[copy.as_mut_ptr() as usize, copy.len()], [page, copy.len()]];
    let [to, from] = spans.each_ref().map(|span| span.as_ptr() as usize);
    // SAFETY: each span has the layout of an `iovec`, and only `copy` is written.
    match unsafe { syscall(libc::SYS_process_vm_readv, [pid as usize, to, 1, from, 1]) } {
        Ok(_) => true,
        // A sandbox refuses the call. Asking first leaves only an instant for the page to go.
        Err(Errno(libc::EPERM | libc::ENOSYS)) if memory::is_readable(page) => {
            // SAFETY: checked to be readable.
            unsafe { copy.as_mut_ptr().copy_from(page as *const u8, copy.len()) };
            true
        }
        Err(_) => false,
    }
}

impl Probe {
    /// `None` if there is no memory for the copies.
    pub fn new() -> Option<Self> {
        let mut bytes = Vec::new();
        bytes.try_reserve_exact(COPY_COUNT * PAGE_BYTES).ok()?;
        bytes.resize(COPY_COUNT * PAGE_BYTES, 0);
        let copies = Copies { pid: process::pid(), pages: vec![(0, false); COPY_COUNT], bytes };
        Some(Self { copies: RefCell::new(copies) })
    }

    pub fn word(&self, address: usize) -> Option<usize> {
        (address.is_multiple_of(8) && (PAGE_BYTES..MAX_ADDRESS).contains(&address)).then_some(())?;
        self.copies.borrow_mut().word(address)
    }

    pub fn words<const N: usize>(&self, address: usize) -> Option<[usize; N]> {
        let mut words = [0; N];
        for (index, word) in words.iter_mut().enumerate() {
            *word = self.word(address.wrapping_add(8 * index))?;
        }
        Some(words)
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
