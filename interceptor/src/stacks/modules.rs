//! Finds the binary that holds an address, without the loader's locks: an allocation may come from a
//! thread that holds a lock for which the holder of the loader's is waiting.

use crate::config;
use crate::raw::call::invoke;
use crate::raw::elf::{self, Module};
use crate::raw::{file, memory};
use crate::recorder::lane::Lane;
use memhook_format::record::{Record, code_fingerprint};
use once_cell::race::OnceBox;
use std::ffi::{CStr, c_char};

const GNU_BUILD_ID: u32 = 3;

struct Loader {
    program: Option<Module>,
    /// `_dl_find_object`, from glibc 2.35.
    find_object: Option<usize>,
}

fn loader() -> &'static Loader {
    static LOADER: OnceBox<Loader> = OnceBox::new();
    LOADER.get_or_init(|| {
        let find_object = elf::find_map(|module| module.symbol(c"_dl_find_object"));
        Box::new(Loader { program: elf::find_map(Some), find_object })
    })
}

pub fn resolve() {
    loader();
}

pub fn program() -> Option<Module> {
    loader().program
}

/// A module and its absolute path. `address` must be in code that is running, or in no module.
pub fn find(address: usize) -> Option<(Module, Vec<u8>)> {
    let loader = loader();
    if let Some(program) = loader.program.filter(|program| program.contains(address)) {
        // /proc/self/exe is the loader if that was run by hand, and the map then knows better.
        let is_direct = crate::raw::process::was_started_with_interpreter();
        let path = is_direct.then(|| file::read_link(c"/proc/self/exe")).flatten();
        return Some((program, path.or_else(|| Some(from_maps(address)?.1)).unwrap_or_default()));
    }
    let Some(find_object) = loader.find_object else { return from_maps(address) };
    // SAFETY: the documented `dl_find_object`: flags, start, end, link map, and more. A link map's
    // second word is its name.
    let module = unsafe {
        let mut found = [0usize; 16];
        if invoke(find_object, [address, found.as_mut_ptr() as usize]) as i32 != 0 {
            return None;
        }
        let path = CStr::from_ptr(memory::read::<*const c_char>(found[3] + 8));
        memory::is_readable(found[1]).then(|| Module::mapped_at(found[1], path)).flatten()
    };
    match module
        .filter(|module| module.contains(address) && module.path.to_bytes().starts_with(b"/"))
    {
        Some(module) => Some((module, module.path.to_bytes().to_vec())),
        // A relative path was relative to a folder that the program may have left.
        None => from_maps(address)
            .or_else(|| Some((module?, config::absolute(module?.path.to_bytes())))),
    }
}

/// A module starts with the mapping of its file's offset 0.
fn from_maps(address: usize) -> Option<(Module, Vec<u8>)> {
    let maps = file::read_all(c"/proc/self/maps", 64 << 20)?;
    let hex = |digits: &[u8]| usize::from_str_radix(str::from_utf8(digits).ok()?, 16).ok();
    let mut file_starts = Vec::new();
    for line in maps.split(|&byte| byte == b'\n') {
        let mut fields = line.splitn(6, |&byte| byte == b' ');
        let mut range = fields.next()?.split(|&byte| byte == b'-').map(hex);
        let (start, end) = (range.next()??, range.next()??);
        let offset = hex(fields.nth(1)?)?;
        let path = fields.nth(2).unwrap_or_default().trim_ascii();
        if file_starts.last().is_some_and(|&(_, known)| known != path) && !path.is_empty() {
            file_starts.clear();
        }
        if offset == 0 && path.starts_with(b"/") {
            file_starts.push((start, path));
        }
        if (start..end).contains(&address) {
            // Some linkers map a small file's first page once for each segment.
            let starts = file_starts
                .iter()
                .filter(|&&(start, known)| known == path && memory::is_readable(start));
            // SAFETY: the first page of the file whose code is running.
            let mut modules =
                starts.filter_map(|&(start, _)| unsafe { Module::mapped_at(start, c"") });
            return Some((modules.find(|module| module.contains(address))?, path.to_vec()));
        }
    }
    None
}

pub fn announce(lane: &mut Lane, module: &Module, path: &[u8]) {
    let build_id = match module.note(b"GNU\0", GNU_BUILD_ID) {
        Some(build_id) => build_id.to_vec(),
        None => module.code().map(code_fingerprint).unwrap_or_default(),
    };
    let (start, end, bias) =
        (module.span().start as u64, module.span().end as u64, module.bias as u64);
    lane.define(&Record::Module { start, end, bias, build_id: &build_id, path });
}
