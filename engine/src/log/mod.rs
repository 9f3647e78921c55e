//! One file: its frames, and its records in causal order.

mod account;
mod copy;
mod error;
mod given_up;
mod index;
mod loader;
mod records;
mod samples;
mod storage;
mod writer;

pub use account::LocalAccount;
pub use error::LogError;
pub use given_up::GivenUp;
pub use index::LogIndex;
pub(crate) use records::{Following, Position, Pumped, RecordStream};
pub use samples::SamplesWriter;
pub use storage::Storage;
pub use writer::LogWriter;
