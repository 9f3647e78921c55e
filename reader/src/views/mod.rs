//! Text and JSON. Whatever came from the profiled program passes `text::printable` or a JSON encoder.

pub mod check;
pub mod diff;
pub mod findings;
pub mod fit;
pub mod leaks;
pub mod model;
mod output;
pub mod rows;
pub mod steps;
pub mod summary;
pub mod table;
pub mod timeline;
pub mod top;

pub use output::{JSON_SCHEMA, Style, marks, say, sparkline, write_json, write_marks};
