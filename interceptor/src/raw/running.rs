//! Finds the binary of code that is on this thread's stack, and so cannot be unloaded.
//!
//! This takes none of the loader's locks: an allocation may come from a thread that holds a lock for
//! which the holder of the loader's is waiting.

use super::call::invoke;
use super::elf::{self, Module};
use super::{file, loader, memory, process};
use once_cell::race::OnceBox;
use std::ffi::{CStr, c_char};
use std::marker::PhantomData;
use std::ops::Range;

/// An address in a function that is running on this thread, or in no module at all.
#[derive(Clone, Copy)]
pub struct RunningCode<'a> {
    address: usize,
    on_this_stack: PhantomData<&'a *const u8>,
}

/// Where a module was found. It lends nothing by itself, as another thread may unload the module.
pub struct Sighting {
    span: Range<usize>,
    bias: usize,
    segments: (usize, usize),
    unload_count: u64,
}

struct Loader {
    program: Option<Module<'static>>,
    /// `_dl_find_object`, from glibc 2.35.
    find_object: Option<usize>,
}

fn loader() -> &'static Loader {
    static LOADER: OnceBox<Loader> = OnceBox::new();
    LOADER.get_or_init(|| {
        let find_object = elf::find_map(|module| module.symbol(c"_dl_find_object"));
        Box::new(Loader { program: elf::program(), find_object })
    })
}

/// The first call takes the loader's lock.
pub fn program() -> Option<Module<'static>> {
    loader().program
}

impl<'a> RunningCode<'a> {
    /// The call that returns to `return_address`, which a walk of `stack` has come upon.
    pub fn before(return_address: usize, _stack: &'a super::stack::StackReader) -> Self {
        Self { address: return_address.wrapping_sub(1), on_this_stack: PhantomData }
    }

    /// The module, if it is the one that was sighted.
    pub fn module_of(self, sighting: &Sighting) -> Option<Module<'a>> {
        let is_same = sighting.span.contains(&self.address)
            && sighting.unload_count == loader::unload_count();
        let (start, count) = sighting.segments;
        // SAFETY: nothing has been unloaded since, and this module cannot be while its code runs.
        let segments = is_same.then(|| unsafe { std::slice::from_raw_parts(start as _, count) })?;
        Some(Module { bias: sighting.bias, path: c"", segments })
    }

    /// The module, its path and a way to find it again. The path is absolute if that can be told.
    pub fn find_module(self) -> Option<(Module<'a>, Vec<u8>, Sighting)> {
        let unload_count = loader::unload_count();
        let (module, path) = self.search()?;
        let segments = (module.segments.as_ptr() as usize, module.segments.len());
        Some((
            module,
            path,
            Sighting { span: module.span(), bias: module.bias, segments, unload_count },
        ))
    }

    fn search(self) -> Option<(Module<'a>, Vec<u8>)> {
        let loader = loader();
        if let Some(program) = loader.program.filter(|program| program.contains(self.address)) {
            // /proc/self/exe is the loader if that was run by hand, and the map then knows better.
            let is_direct = process::was_started_with_interpreter();
            let path = is_direct.then(|| file::read_link(c"/proc/self/exe")).flatten();
            return Some((program, path.or_else(|| Some(self.in_maps()?.1)).unwrap_or_default()));
        }
        let Some(find_object) = loader.find_object else { return self.in_maps() };
        // SAFETY: the documented `dl_find_object`: flags, start, end, link map, and more. A link
        // map's second word is its name. The module's code is running.
        let module = unsafe {
            let mut found = [0usize; 16];
            if invoke(find_object, [self.address, found.as_mut_ptr() as usize]) as i32 != 0 {
                return None;
            }
            let path = CStr::from_ptr(memory::read::<*const c_char>(found[3] + 8));
            memory::is_readable(found[1]).then(|| Module::mapped_at(found[1], path)).flatten()
        };
        let found = module.filter(|module| module.contains(self.address));
        match found.map(|module| (module, module.path.to_bytes().to_vec())) {
            Some((module, path)) if path.starts_with(b"/") => Some((module, path)),
            // A relative path was relative to a folder that the program may have left.
            relative => self.in_maps().or(relative),
        }
    }

    /// A module starts with the mapping of its file's offset 0.
    fn in_maps(self) -> Option<(Module<'a>, Vec<u8>)> {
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
            if (start..end).contains(&self.address) {
                // Some linkers map a small file's first page once for each segment.
                let starts = file_starts
                    .iter()
                    .filter(|&&(start, known)| known == path && memory::is_readable(start));
                // SAFETY: the first page of the file whose code is running.
                let mut modules =
                    starts.filter_map(|&(start, _)| unsafe { Module::mapped_at(start, c"") });
                let module = modules.find(|module| module.contains(self.address))?;
                return Some((module, path.to_vec()));
            }
        }
        None
    }
}
