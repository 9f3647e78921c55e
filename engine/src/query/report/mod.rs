//! All that the page shows, for the whole run and for each rank and process.
//!
//! It takes two passes, however many parts there are. The first gives the summaries and so the time
//! axes; the second keeps whole stacks, and follows each account over time.

mod data;
mod holder_tables;
mod parts;
mod passes;
mod stack_table;

pub use data::{
    AccountHistory, DeviceLayers, HolderTable, HolderTables, Part, PartReport, RangeRun, Report,
    ShownFailure,
};
pub use passes::report;
pub use stack_table::{Group, StackTable, TableFrame};
