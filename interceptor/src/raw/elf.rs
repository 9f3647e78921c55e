//! The loaded binaries and their dynamic symbols.
//!
//! `dlsym` would allocate and change `dlerror`, and is one of the functions that we need to find.

use super::loader;
use libc::{Elf64_Phdr, Elf64_Sym};
use std::ffi::{CStr, c_char};
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};

const DT_NEEDED: usize = 1;
const DT_HASH: usize = 4;
const DT_STRTAB: usize = 5;
const DT_SYMTAB: usize = 6;
const DT_SONAME: usize = 14;
const DT_GNU_HASH: usize = 0x6fff_fef5;
const DT_VERSYM: usize = 0x6fff_fff0;
const STT_GNU_IFUNC: u8 = 10;
const HIDDEN_VERSION: u16 = 0x8000;

/// A loaded binary. It is valid inside `find_map`, and for as long as code in it is on the stack.
#[derive(Clone, Copy)]
pub struct Module {
    pub bias: usize,
    /// Empty for the program itself.
    pub path: &'static CStr,
    segments: &'static [Elf64_Phdr],
}

/// Offers each module to `visit`, in load order. Takes the loader's lock.
pub fn find_map<T>(mut visit: impl FnMut(Module) -> Option<T>) -> Option<T> {
    let mut found = None;
    loader::walk(|info| {
        found = visit(Module::described_by(info));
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
            modules.push(Module::described_by(info));
            false
        });
        Some(work.take()?(&modules))
    })?
}

static UNLOAD_COUNT: AtomicU64 = AtomicU64::new(0);

/// Whatever was learnt about an address holds only while this stays the same.
#[inline(always)]
pub fn unload_count() -> u64 {
    UNLOAD_COUNT.load(Ordering::Acquire)
}

/// To be called after anything that may have unloaded a module.
pub fn refresh_unload_count() {
    loader::walk(|first| {
        UNLOAD_COUNT.store(first.dlpi_subs, Ordering::Release);
        true
    });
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

impl Module {
    fn described_by(info: &libc::dl_phdr_info) -> Self {
        // SAFETY: descriptions come only from the loader, and are of mapped modules.
        unsafe {
            let path = if info.dlpi_name.is_null() { c"" } else { CStr::from_ptr(info.dlpi_name) };
            let segments = std::slice::from_raw_parts(info.dlpi_phdr, info.dlpi_phnum.into());
            Self { bias: info.dlpi_addr as usize, path, segments }
        }
    }

    /// # Safety
    /// `start` must be where a loaded module's first segment is mapped.
    pub unsafe fn mapped_at(start: usize, path: &'static CStr) -> Option<Self> {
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

    fn ranges(&self, kind: u32) -> impl Iterator<Item = Range<usize>> {
        self.segments.iter().filter(move |segment| segment.p_type == kind).map(|segment| {
            let start = self.bias.wrapping_add(segment.p_vaddr as usize);
            start..start + segment.p_memsz as usize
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

    pub fn file_name(&self) -> &'static [u8] {
        self.path.to_bytes().rsplit(|&byte| byte == b'/').next().unwrap_or_default()
    }

    /// From `address` to the end of its segment.
    pub fn bytes_from(&self, address: usize) -> Option<&'static [u8]> {
        let segment = self.ranges(libc::PT_LOAD).find(|range| range.contains(&address))?;
        // SAFETY: a loaded segment.
        Some(unsafe { std::slice::from_raw_parts(address as *const u8, segment.end - address) })
    }

    /// The first executable segment.
    pub fn code(&self) -> Option<&'static [u8]> {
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
    pub fn note(&self, name: &[u8], kind: u32) -> Option<&'static [u8]> {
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

    fn dynamic_values(&self, tag: usize) -> impl Iterator<Item = usize> {
        let entries = self.ranges(libc::PT_DYNAMIC).next().map_or(&[][..], |range| {
            // SAFETY: the loader has read the same entries.
            unsafe {
                std::slice::from_raw_parts(range.start as *const [usize; 2], range.len() / 16)
            }
        });
        let entries = entries.iter().take_while(|entry| entry[0] != 0);
        entries.filter(move |entry| entry[0] == tag).map(|entry| entry[1])
    }

    fn table<T>(&self, tag: usize) -> Option<*const T> {
        // The loader relocates these entries in place, except in the vDSO.
        let value = self.dynamic_values(tag).next()?;
        Some(if value < self.bias { value.wrapping_add(self.bias) } else { value } as *const T)
    }

    fn string(&self, offset: usize) -> Option<&'static CStr> {
        // SAFETY: offsets come from the module's own tables.
        Some(unsafe { CStr::from_ptr(self.table::<c_char>(DT_STRTAB)?.add(offset)) })
    }

    /// The names of the libraries that it is linked with.
    pub fn needed(&self) -> impl Iterator<Item = &'static CStr> {
        self.dynamic_values(DT_NEEDED).filter_map(|offset| self.string(offset))
    }

    /// Whether the loader would take this module for a library of that name.
    pub fn answers_to(&self, name: &CStr) -> bool {
        let soname = self.dynamic_values(DT_SONAME).next().and_then(|offset| self.string(offset));
        soname == Some(name) || self.path == name || self.file_name() == name.to_bytes()
    }

    /// The address of the default version of a symbol that the module defines.
    pub fn symbol(&self, name: &CStr) -> Option<usize> {
        // SAFETY: an entry of the module's table. A resolver takes the hardware capabilities.
        unsafe {
            let symbol = &*self.symbol_entry(name)?;
            let address = self.bias.wrapping_add(symbol.st_value as usize);
            Some(match symbol.st_info & 0xf {
                STT_GNU_IFUNC => {
                    super::call::invoke(address, [libc::getauxval(libc::AT_HWCAP) as _])
                }
                _ => address,
            })
        }
    }

    fn symbol_entry(&self, name: &CStr) -> Option<*const Elf64_Sym> {
        let (symbols, versions) =
            (self.table::<Elf64_Sym>(DT_SYMTAB)?, self.table::<u16>(DT_VERSYM));
        // SAFETY: follows the module's hash table as the loader does.
        unsafe {
            let matches = |index: u32| {
                let symbol = &*symbols.add(index as usize);
                symbol.st_shndx != 0
                    && versions.is_none_or(|table| *table.add(index as usize) & HIDDEN_VERSION == 0)
                    && self.string(symbol.st_name as usize) == Some(name)
            };
            let index = match self.table(DT_GNU_HASH) {
                Some(table) => search_gnu_table(table, name, matches),
                None => search_sysv_table(self.table(DT_HASH)?, matches),
            };
            Some(symbols.add(index? as usize))
        }
    }

    /// Makes later lookups pass over one of the module's symbols. Earlier bindings stay.
    pub fn retract(&self, names: &[&CStr]) {
        let Some(table) = self.table::<u8>(DT_SYMTAB) else { return };
        let mut loads = self.segments.iter().filter(|segment| segment.p_type == libc::PT_LOAD);
        let Some((first, range)) = loads.next().zip(self.ranges(libc::PT_LOAD).next()) else {
            return;
        };
        let execute = if first.p_flags & libc::PF_X != 0 { libc::PROT_EXEC } else { 0 };
        let protection = libc::PROT_READ | execute;
        // SAFETY: the table lies in the first segment, which stays readable and runnable throughout.
        unsafe {
            if !range.contains(&(table as usize))
                || super::memory::protect(range.clone(), protection | libc::PROT_WRITE).is_err()
            {
                return;
            }
            for entry in names.iter().filter_map(|name| self.symbol_entry(name)) {
                (*entry.cast_mut()).st_value = 0;
                (*entry.cast_mut()).st_shndx = 0;
            }
            _ = super::memory::protect(range, protection);
        }
    }
}

/// # Safety
/// `table` must be a loaded `DT_GNU_HASH` table.
unsafe fn search_gnu_table(
    table: *const u32,
    name: &CStr,
    matches: impl Fn(u32) -> bool,
) -> Option<u32> {
    let hash = name.to_bytes().iter();
    let hash = hash.fold(5381u32, |hash, &byte| hash.wrapping_mul(33).wrapping_add(byte.into()));
    // SAFETY: the caller's promise.
    unsafe {
        let [bucket_count, first_hashed, bloom_words] = *table.cast::<[u32; 3]>();
        let buckets = table.add(4 + 2 * bloom_words as usize);
        let mut index = *buckets.add(hash.checked_rem(bucket_count)? as usize);
        while index != 0 {
            let link = *buckets.add((bucket_count + index.checked_sub(first_hashed)?) as usize);
            if link | 1 == hash | 1 && matches(index) {
                return Some(index);
            }
            index = if link & 1 == 0 { index + 1 } else { 0 };
        }
        None
    }
}

/// Such tables are rare and small, so this tries every symbol.
///
/// # Safety
/// `table` must be a loaded `DT_HASH` table.
unsafe fn search_sysv_table(table: *const u32, matches: impl Fn(u32) -> bool) -> Option<u32> {
    // SAFETY: the second word counts the symbols.
    (1..unsafe { *table.add(1) }).find(|&index| matches(index))
}
