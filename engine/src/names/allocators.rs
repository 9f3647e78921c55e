//! Allocators that map large arenas and hand out their blocks unseen. Whichever line needs room next
//! opens an arena, and all lines then fill it, so an arena is named after its allocator.

use super::frames::Frames;
use super::label::Label;
use super::stack::Parts;
use crate::ownership::libraries;
use crate::replay::PYTHON_ARENA_BYTES;
use serde::{Deserialize, Serialize};

/// The functions of each that call `mmap`, without the prefix that a private copy may have.
const MIMALLOC_FUNCTIONS: [&str; 4] =
    ["unix_mmap", "unix_mmap_prim", "_mi_prim_alloc", "mi_unix_mmap"];
const JEMALLOC_FUNCTIONS: [&str; 3] = ["os_pages_map", "je_pages_map", "_je_pages_commit"];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Allocator {
    Pymalloc,
    /// Apache Arrow's memory pool, which is a private copy of one of the next two.
    ArrowMimalloc,
    ArrowJemalloc,
    Mimalloc,
    Jemalloc,
    Tcmalloc,
}

impl Allocator {
    pub fn name(self) -> &'static str {
        match self {
            Self::Pymalloc => "Python's pymalloc",
            Self::ArrowMimalloc => "Arrow's mimalloc",
            Self::ArrowJemalloc => "Arrow's jemalloc",
            Self::Mimalloc => "mimalloc",
            Self::Jemalloc => "jemalloc",
            Self::Tcmalloc => "tcmalloc",
        }
    }

    /// With which it passes each block on to malloc.
    pub fn setting(self) -> Option<&'static str> {
        match self {
            Self::Pymalloc => Some("PYTHONMALLOC=malloc"),
            Self::ArrowMimalloc | Self::ArrowJemalloc => Some("ARROW_DEFAULT_MEMORY_POOL=system"),
            _ => None,
        }
    }

    pub(super) fn label(self) -> Label {
        Label {
            name: format!("(arenas of {})", self.name()),
            allocator: Some(self),
            ..Label::default()
        }
    }
}

impl Frames<'_> {
    /// For the stack of an anonymous mapping, with its origin's `block_bytes`.
    pub fn allocator(&mut self, stack: u32, block_bytes: u64) -> Option<Allocator> {
        let caller = *Parts::of(self.origins, stack).native.first()?;
        let (binary, offset) = self.binary(caller)?;
        let file_name = binary.module.file_name();
        if binary.is_interpreter && PYTHON_ARENA_BYTES.contains(&block_bytes) {
            // Some builds have the `mmap` module in the interpreter.
            let is_of_module = |name: &str| name.contains("mmap_object");
            let symbols = binary.module.symbols(offset);
            let is_arena =
                !symbols.iter().filter_map(|it| it.function.as_deref()).any(is_of_module);
            return is_arena.then_some(Allocator::Pymalloc);
        }
        let is_in_arrow = file_name.starts_with("libarrow");
        // The well-known libraries have no such allocator, and hundreds of megabytes of symbols.
        (is_in_arrow || libraries::product(file_name).is_none()).then_some(())?;
        let symbols = binary.module.symbols(offset);
        let is_any_of = |known: &[&str]| {
            let mut names =
                symbols.iter().filter_map(|it| it.function.as_deref()?.split(['.', ' ']).next());
            names.any(|name| {
                known.iter().any(|known| name.starts_with(known) || name.ends_with(known))
            })
        };
        if file_name.starts_with("libmimalloc") || is_any_of(&MIMALLOC_FUNCTIONS) {
            Some(if is_in_arrow { Allocator::ArrowMimalloc } else { Allocator::Mimalloc })
        } else if file_name.starts_with("libjemalloc") || is_any_of(&JEMALLOC_FUNCTIONS) {
            Some(if is_in_arrow { Allocator::ArrowJemalloc } else { Allocator::Jemalloc })
        } else {
            file_name.starts_with("libtcmalloc").then_some(Allocator::Tcmalloc)
        }
    }
}
