//! What the loader has put before this library.

use crate::raw::elf::{self, Module};
use crate::raw::environ;
use memhook_format::{settings, text};

/// An allocator that comes before ours, and so gets the program's calls.
pub struct Rival {
    /// For the user: why the heap is not recorded.
    pub explanation: Option<String>,
    pub realloc: Option<usize>,
    pub free: Option<usize>,
}

/// `None` in the reader, and when we were not preloaded.
pub fn inspect() -> Option<Rival> {
    elf::with_all(|modules| {
        let earlier = &modules[..modules.iter().position(Module::is_own)?];
        let is_reader = modules[0].note(settings::READER_NOTE_NAME, 1).is_some()
            && environ::get(settings::RECORD_READER).is_none();
        let is_late = earlier.iter().any(|module| module.answers_to(c"libc.so.6"));
        let first = |name| earlier.iter().find_map(|module| module.symbol(name));
        let with_malloc = earlier.iter().find(|module| module.symbol(c"malloc").is_some());
        (!is_reader && !is_late).then(|| Rival {
            explanation: with_malloc.map(explain),
            realloc: first(c"realloc"),
            free: first(c"free"),
        })
    })
}

fn explain(module: &Module) -> String {
    match text::from_bytes(module.file_name()) {
        name if name.is_empty() => "the program has a malloc of its own built in".into(),
        name => {
            format!("{name} is loaded before libmemhook.so: put libmemhook.so first in LD_PRELOAD")
        }
    }
}
