//! From an origin to the name under which the user knows it.

mod allocators;
mod elf_file;
mod frames;
mod label;
mod namer;
mod picking;
mod source;
mod stack;
mod symbols;

pub use allocators::Allocator;
pub use label::{Frame, Key, Label};
pub use namer::{Namer, ProcessOrigins};
pub use picking::Placed;
