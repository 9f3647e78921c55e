//! Answers questions about logs. Each module uses only those before it:
//!
//! | Module | Job |
//! |---|---|
//! | `log` | One file: its frames, and its records in causal order |
//! | `import` | Makes a log of another tool's trace |
//! | `run` | The logs that belong together, on one time axis |
//! | `ownership` | Which files are the user's own code |
//! | `replay` | Turns records into changes of accounts |
//! | `names` | From an origin to the name under which the user knows it |
//! | `analysis` | Observers, which each follow a replay for one purpose |
//! | `query` | One function for each question. Only these start a replay. |
#![forbid(unsafe_code)]

mod analysis;
mod import;
pub mod log;
mod names;
mod ownership;
pub mod query;
mod replay;
pub mod run;
