//! The live view. `tail` follows the logs and gives a `Status`, which `screen` draws on a terminal
//! and `plain` writes anywhere else.

pub mod plain;
mod screen;
mod status;
mod tail;
pub mod terminal;

pub use status::Status;
pub use tail::{Choice, Tail};
