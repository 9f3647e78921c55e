//! Which files and frames are the user's own code.

pub mod libraries;
mod of_run;
mod packages;
mod rules;

pub use of_run::{Ownership, ProcessOwnership};
pub use rules::{OwnCode, installed_prefix};
