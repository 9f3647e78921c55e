//! A run in other tools' formats.

mod columns;
pub mod csv;
pub mod folded;
pub mod parquet;
pub mod perfetto;
pub mod pprof;

/// The Parquet writer insists on `Send`.
pub type Output<'a> = &'a mut (dyn std::io::Write + Send);
