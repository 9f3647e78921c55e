//! All unsafe code: the program's pointers, calls across the C boundary, pages, and the loader.

pub mod exports;
pub mod loader;
pub mod pages;
pub mod pointer;
pub mod process;
pub mod python;
