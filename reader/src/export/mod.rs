//! A run in other tools' formats.

mod allocations;
mod columns;
pub mod csv;
pub mod folded;
pub mod parquet;
pub mod perfetto;
pub mod pprof;

use crate::analysis::Totals;
use crate::replay::{Replayed, Request};
use crate::run::Run;
use std::io::Write;

/// The Parquet writer insists on `Send`.
pub type Output<'a> = &'a mut (dyn Write + Send);

/// What to export. Formats replay it again, and take names and totals from the first replay.
pub struct Subject<'a> {
    pub run: &'a Run,
    pub request: &'a Request,
    pub replayed: &'a Replayed,
    pub totals: &'a Totals,
    /// By account.
    pub is_chosen: Vec<bool>,
}
