//! Makes this library's own calls of the C library go straight there.
//!
//! A sanitizer replaces `memcpy`, `dl_iterate_phdr` and hundreds more. Its versions crash until it
//! has started, and it calls our hooks while it starts. Later it would report races in our memory,
//! since it sees our copies but not our atomics.

use super::elf::{self, Module};
use super::memory;
use super::symbols::DT_SYMTAB;
use libc::Elf64_Sym;
use std::ffi::{CStr, c_char};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// The dynamic tags of each list of relocations, and of its size in bytes.
const RELOCATION_LISTS: [(usize, usize); 2] = [(7, 8), (23, 2)];
const STT_FUNC: u8 = 2;

/// The public part of the loader's `link_map`.
#[repr(C)]
struct LinkMap {
    bias: usize,
    name: *const c_char,
    dynamic_section: usize,
    next: *const LinkMap,
}

/// `Elf64_Rela`
#[repr(C)]
struct Relocation {
    offset: usize,
    symbol_over_kind: usize,
    addend: isize,
}

/// The first call comes while the process starts, or inside the `dlopen` that loads us.
#[inline(always)]
pub fn bind_to_libc() {
    static HAS_RUN: AtomicBool = AtomicBool::new(false);
    if !HAS_RUN.load(Relaxed) && !HAS_RUN.swap(true, Relaxed) {
        bind();
    }
}

/// Follows the list that the loader keeps for debuggers, which needs no call.
fn find_libc() -> Option<Module<'static>> {
    unsafe extern "C" {
        /// A version, then the first link map.
        static _r_debug: [*const LinkMap; 2];
    }
    // SAFETY: the C library and all that come before it in the list are never unloaded.
    unsafe {
        let mut maps = std::iter::successors(_r_debug[1].as_ref(), |map| map.next.as_ref());
        let is_libc = |map: &&LinkMap| {
            !map.name.is_null() && CStr::from_ptr(map.name).to_bytes().ends_with(b"/libc.so.6")
        };
        let map = maps.find(is_libc).filter(|map| memory::is_readable(map.bias))?;
        Module::mapped_at(map.bias, c"").filter(|libc| libc.contains(map.dynamic_section))
    }
}

#[cold]
fn bind() -> Option<()> {
    // SAFETY: our own first page.
    let (own, libc) = (unsafe { Module::mapped_at(elf::own_span().start, c"") }?, find_libc()?);
    let (symbols, libc_span) = (own.table::<Elf64_Sym>(DT_SYMTAB)?, libc.span());
    let relocations = RELOCATION_LISTS.into_iter().filter_map(|(list, size)| {
        let count = own.dynamic_values(size).next()? / size_of::<Relocation>();
        // SAFETY: the loader has read the same list.
        Some(unsafe { std::slice::from_raw_parts(own.table::<Relocation>(list)?, count) })
    });
    let named = relocations.flatten().filter(|it| it.symbol_over_kind >> 32 != 0 && it.addend == 0);
    for relocation in named {
        let slot = own.bias.wrapping_add(relocation.offset);
        // SAFETY: our own symbol table, and the word that the loader has filled in from it.
        let (symbol, bound) =
            unsafe { (&*symbols.add(relocation.symbol_over_kind >> 32), memory::read(slot)) };
        let is_imported_function = symbol.st_shndx == 0 && symbol.st_info & 0xf == STT_FUNC;
        if is_imported_function
            && !libc_span.contains(&bound)
            && let Some(function) = libc.symbol(own.string(symbol.st_name as usize)?)
        {
            // SAFETY: the C library's function of the name that the slot is for.
            unsafe { overwrite(&own, slot, function) };
        }
    }
    Some(())
}

/// # Safety
/// `slot` must be an entry of our own table of imports, and `function` what it is meant to hold.
unsafe fn overwrite(own: &Module, slot: usize, function: usize) {
    // The loader has made the whole pages of this segment read-only.
    let is_read_only = own
        .ranges(libc::PT_GNU_RELRO)
        .any(|range| (range.start..range.end & !(memory::page_bytes() - 1)).contains(&slot));
    // SAFETY: the page stays readable throughout; the rest is the caller's promise.
    unsafe {
        if memory::protect(slot..slot + 8, libc::PROT_READ | libc::PROT_WRITE).is_ok() {
            (slot as *mut usize).write_volatile(function);
        }
        if is_read_only {
            _ = memory::protect(slot..slot + 8, libc::PROT_READ);
        }
    }
}
