//! The live view. `screen` draws a status on a terminal, and `plain` writes it anywhere else.

pub mod plain;
mod screen;
pub mod terminal;
mod update;
mod words;

pub use update::Update;
