//! A summary as text and as JSON. The page takes its words from here too.

mod json;
mod memory_map;
mod processes;
mod tensors;
mod text;
mod verdict;
mod words;

pub use json::to_json;
pub use memory_map::describe_parts;
pub use processes::describe_ranks;
pub use tensors::{heading as describe_tensors, write as write_tensors};
pub use text::{DEFAULT_LINE_COUNT, write_text};
pub use verdict::verdict;
pub use words::{describe_end, describe_peak, peak_text, remarks, title};
