//! The loaded binaries. A `Module` is lent only for as long as it cannot be unloaded.

use super::loader;
use libc::Elf64_Phdr;
use std::ffi::CStr;
use std::ops::Range;

#[derive(Clone, Copy)]
pub struct Module<'a> {
    pub bias: usize,
    /// Empty for the program itself.
    pub path: &'a CStr,
    pub(super) segments: &'a [Elf64_Phdr],
}

/// Offers each module to `visit`, in load order. Takes the loader's lock.
pub fn find_map<T>(mut visit: impl FnMut(Module) -> Option<T>) -> Option<T> {
    let mut found = None;
    loader::walk(|info| {
        // SAFETY: the walk holds the lock that unloading takes.
        found = visit(unsafe { Module::described_by(info) });
        found.is_some()
    });
    found
}

/// Runs `work` on all modules, none of which can be unloaded meanwhile.
pub fn with_all<T>(work: impl FnOnce(&[Module]) -> Option<T>) -> Option<T> {
    let mut work = Some(work);
    find_map(|_| {
        let mut modules = Vec::new();
        loader::walk_again(|info| {
            // SAFETY: the outer walk holds the lock until `work` is done.
            modules.push(unsafe { Module::described_by(info) });
            false
        });
        Some(work.take()?(&modules))
    })?
}

/// The program itself. Takes the loader's lock.
pub(super) fn program() -> Option<Module<'static>> {
    let mut program = None;
    loader::walk(|first| {
        // SAFETY: the program is never unloaded.
        program = Some(unsafe { Module::described_by(first) });
        true
    });
    program
}

/// The addresses of this library's own code and data.
#[inline(always)]
pub fn own_span() -> Range<usize> {
    unsafe extern "C" {
        static __ehdr_start: u8;
        static _end: u8;
    }
    &raw const __ehdr_start as usize..&raw const _end as usize
}

impl<'a> Module<'a> {
    /// # Safety
    /// `info` must be the loader's, of a module that stays loaded for `'a`.
    unsafe fn described_by(info: &libc::dl_phdr_info) -> Self {
        // SAFETY: the caller's promise.
        unsafe {
            let path = if info.dlpi_name.is_null() { c"" } else { CStr::from_ptr(info.dlpi_name) };
            let segments = std::slice::from_raw_parts(info.dlpi_phdr, info.dlpi_phnum.into());
            Self { bias: info.dlpi_addr as usize, path, segments }
        }
    }

    /// # Safety
    /// `start` must be a readable page. If a module starts there, it must stay loaded for `'a`.
    pub(super) unsafe fn mapped_at(start: usize, path: &'a CStr) -> Option<Self> {
        // SAFETY: the caller's promise; the program headers are checked to lie in the first page.
        let segments: &[Elf64_Phdr] = unsafe {
            let header = &*(start as *const libc::Elf64_Ehdr);
            let (offset, count) = (header.e_phoff as usize, usize::from(header.e_phnum));
            let is_whole = offset.saturating_add(count * size_of::<Elf64_Phdr>()) <= 4096;
            if !header.e_ident.starts_with(b"\x7fELF") || !is_whole || offset % 8 != 0 {
                return None;
            }
            std::slice::from_raw_parts((start + offset) as *const _, count)
        };
        let first = segments.iter().find(|segment| segment.p_type == libc::PT_LOAD)?;
        let bias = start.wrapping_sub(first.p_vaddr.wrapping_sub(first.p_offset) as usize);
        Some(Self { bias, path, segments })
    }

    pub(super) fn ranges(&self, kind: u32) -> impl Iterator<Item = Range<usize>> {
        self.segments.iter().filter(move |segment| segment.p_type == kind).map(|segment| {
            let start = self.bias.wrapping_add(segment.p_vaddr as usize);
            start..start.saturating_add(segment.p_memsz as usize)
        })
    }

    pub fn span(&self) -> Range<usize> {
        self.ranges(libc::PT_LOAD).reduce(|first, last| first.start..last.end).unwrap_or(0..0)
    }

    pub fn contains(&self, address: usize) -> bool {
        self.ranges(libc::PT_LOAD).any(|range| range.contains(&address))
    }

    pub fn is_own(&self) -> bool {
        self.contains(own_span().start)
    }

    pub fn file_name(&self) -> &'a [u8] {
        self.path.to_bytes().rsplit(|&byte| byte == b'/').next().unwrap_or_default()
    }

    /// From `address` to the end of its segment.
    pub fn bytes_from(&self, address: usize) -> Option<&'a [u8]> {
        let segment = self.ranges(libc::PT_LOAD).find(|range| range.contains(&address))?;
        // SAFETY: a loaded segment.
        Some(unsafe { std::slice::from_raw_parts(address as *const u8, segment.end - address) })
    }

    /// The first executable segment.
    pub fn code(&self) -> Option<&'a [u8]> {
        let is_code = |segment: &&Elf64_Phdr| {
            segment.p_type == libc::PT_LOAD && segment.p_flags & libc::PF_X != 0
        };
        let segment = self
            .segments
            .iter()
            .find(is_code)
            .filter(|segment| segment.p_flags & libc::PF_R != 0)?;
        self.bytes_from(self.bias.wrapping_add(segment.p_vaddr as usize))?
            .get(..segment.p_filesz as usize)
    }

    pub fn eh_frame_header_address(&self) -> Option<usize> {
        Some(self.ranges(libc::PT_GNU_EH_FRAME).next()?.start)
    }

    /// The contents of the note with this name, which includes its final zero, and type.
    pub fn note(&self, name: &[u8], kind: u32) -> Option<&'a [u8]> {
        self.ranges(libc::PT_NOTE).find_map(|range| {
            let mut notes = self.bytes_from(range.start)?.get(..range.len())?;
            loop {
                let word = |index: usize| notes.get(4 * index..)?.first_chunk().copied();
                let [name_bytes, value_bytes, found] =
                    [word(0)?, word(1)?, word(2)?].map(|word| u32::from_ne_bytes(word) as usize);
                let value_start = 12 + name_bytes.next_multiple_of(4);
                if found == kind as usize && notes.get(12..12 + name_bytes)? == name {
                    return notes.get(value_start..value_start + value_bytes);
                }
                notes = notes.get(value_start + value_bytes.next_multiple_of(4)..)?;
            }
        })
    }
}
