//! Changes where a binary's calls of another's functions go.
//!
//! This library's own calls of the C library must go straight there. A sanitizer replaces `memcpy`,
//! `dl_iterate_phdr` and hundreds more. Its versions crash until it has started, and it calls our
//! hooks while it starts. Later it would report races in our memory, since it sees our copies but
//! not our atomics.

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

/// Each symbol that the module imports, with the address of the slot that the loader fills in for it.
fn imports<'a>(module: &Module<'a>) -> impl Iterator<Item = (&'a Elf64_Sym, usize)> {
    let symbols = module.table::<Elf64_Sym>(DT_SYMTAB);
    let relocations = RELOCATION_LISTS.into_iter().filter_map(|(list, size)| {
        let count = module.dynamic_values(size).next()? / size_of::<Relocation>();
        // SAFETY: the loader has read the same list.
        Some(unsafe { std::slice::from_raw_parts(module.table::<Relocation>(list)?, count) })
    });
    let named = relocations.flatten().filter(|it| it.symbol_over_kind >> 32 != 0 && it.addend == 0);
    named.filter_map(move |relocation| {
        // SAFETY: the entry of the module's symbol table that the loader has read too.
        let symbol = unsafe { &*symbols?.add(relocation.symbol_over_kind >> 32) };
        (symbol.st_shndx == 0).then(|| (symbol, module.bias.wrapping_add(relocation.offset)))
    })
}

#[cold]
fn bind() -> Option<()> {
    // SAFETY: our own first page.
    let (own, libc) = (unsafe { Module::mapped_at(elf::own_span().start, c"") }?, find_libc()?);
    let libc_span = libc.span();
    for (symbol, slot) in imports(&own).filter(|(symbol, _)| symbol.st_info & 0xf == STT_FUNC) {
        // SAFETY: a word that the loader has filled in.
        if !libc_span.contains(&unsafe { memory::read(slot) })
            && let Some(function) = libc.symbol(own.string(symbol.st_name as usize)?)
        {
            // SAFETY: the C library's function of the name that the slot is for.
            unsafe { overwrite(&own, slot, function) };
        }
    }
    Some(())
}

/// Sends all of the module's calls of `name` to `hook`. `None` if some are not bound to `real`, or
/// could not be changed.
///
/// # Safety
/// `hook` must do what `real` does.
pub(super) unsafe fn redirect(
    module: &Module,
    name: &CStr,
    real: usize,
    hook: usize,
) -> Option<()> {
    let is_named = |symbol: &Elf64_Sym| module.string(symbol.st_name as usize) == Some(name);
    let slots: Vec<_> = imports(module).filter(|it| is_named(it.0)).map(|it| it.1).collect();
    // SAFETY: words that the loader has filled in for a function of that name.
    unsafe {
        let all_hold = |function| slots.iter().all(|&slot| memory::read::<usize>(slot) == function);
        (!slots.is_empty() && all_hold(real)).then_some(())?;
        slots.iter().for_each(|&slot| overwrite(module, slot, hook));
        all_hold(hook).then_some(())
    }
}

/// # Safety
/// `slot` must be an entry of the module's table of imports, and `function` what it is meant to hold.
unsafe fn overwrite(module: &Module, slot: usize, function: usize) {
    // The loader has made the whole pages of this segment read-only.
    let is_read_only = module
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
