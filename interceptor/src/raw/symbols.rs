//! A module's dynamic symbols.
//!
//! `dlsym` would allocate and change `dlerror`, and is one of the functions that we need to find.

use super::elf::Module;
use libc::Elf64_Sym;
use std::ffi::{CStr, c_char};

const DT_NEEDED: usize = 1;
const DT_HASH: usize = 4;
const DT_STRTAB: usize = 5;
pub(super) const DT_SYMTAB: usize = 6;
const DT_SONAME: usize = 14;
const DT_GNU_HASH: usize = 0x6fff_fef5;
const DT_VERSYM: usize = 0x6fff_fff0;
const STT_GNU_IFUNC: u8 = 10;
const HIDDEN_VERSION: u16 = 0x8000;

impl<'a> Module<'a> {
    pub(super) fn dynamic_values(&self, tag: usize) -> impl Iterator<Item = usize> {
        let entries = self.ranges(libc::PT_DYNAMIC).next().map_or(&[][..], |range| {
            // SAFETY: the loader has read the same entries.
            unsafe {
                std::slice::from_raw_parts(range.start as *const [usize; 2], range.len() / 16)
            }
        });
        let entries = entries.iter().take_while(|entry| entry[0] != 0);
        entries.filter(move |entry| entry[0] == tag).map(|entry| entry[1])
    }

    pub(super) fn table<T>(&self, tag: usize) -> Option<*const T> {
        // The loader relocates these entries in place, except in a read-only section such as the
        // vDSO's. gVisor links its vDSO at a higher address than it loads it. So we cannot tell by
        // a value's size whether it has been relocated, and ask whether the module contains it.
        let value = self.dynamic_values(tag).next()?;
        let mut candidates = [value, value.wrapping_add(self.bias)].into_iter();
        Some(candidates.find(|&address| self.contains(address))? as *const T)
    }

    pub(super) fn string(&self, offset: usize) -> Option<&'a CStr> {
        // SAFETY: offsets come from the module's own tables.
        Some(unsafe { CStr::from_ptr(self.table::<c_char>(DT_STRTAB)?.add(offset)) })
    }

    /// The names of the libraries that it is linked with.
    pub fn needed(&self) -> impl Iterator<Item = &'a CStr> {
        self.dynamic_values(DT_NEEDED).filter_map(|offset| self.string(offset))
    }

    /// Whether the loader would take this module for a library of that name.
    pub fn answers_to(&self, name: &CStr) -> bool {
        let soname = self.dynamic_values(DT_SONAME).next().and_then(|offset| self.string(offset));
        soname == Some(name) || self.path == name || self.file_name() == name.to_bytes()
    }

    /// The address of the default version of a symbol that the module defines.
    pub fn symbol(&self, name: &CStr) -> Option<usize> {
        Some(self.symbol_span(name)?.start)
    }

    /// The same with its size, where the table tells it.
    pub fn symbol_span(&self, name: &CStr) -> Option<std::ops::Range<usize>> {
        // SAFETY: an entry of the module's table. A resolver takes the hardware capabilities.
        unsafe {
            let symbol = &*self.symbol_entry(name)?;
            let address = self.bias.wrapping_add(symbol.st_value as usize);
            Some(match symbol.st_info & 0xf {
                STT_GNU_IFUNC => {
                    let chosen =
                        super::call::invoke(address, [libc::getauxval(libc::AT_HWCAP) as _]);
                    chosen..chosen
                }
                _ => address..address.saturating_add(symbol.st_size as usize),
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
