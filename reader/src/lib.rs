//! The reader: `log` opens files, `run` groups them, `replay` turns their records into changes of
//! accounts, `analysis` follows those, `names` explains their origins, and `views` print.
//! Each depends only on those before it; `commands` tie them together.

mod analysis;
mod commands;
mod doctor;
mod export;
mod import;
mod log;
mod model;
mod names;
mod progress;
mod replay;
mod report;
mod run;
mod sampler;
mod selection;
mod system;
mod units;
mod views;
mod watch;

pub use commands::main;
pub use system::ExitOnExhaustion;

/// For this crate's tests and the fuzzer. None of it is a promise.
#[doc(hidden)]
pub mod testing {
    pub use crate::analysis::{Holdings, Moment, Splits, Totals};
    pub use crate::log::{LogIndex, LogWriter, Storage};
    pub use crate::replay::{Detail, Replayed, Request, replay};
    pub use crate::run::{Run, log_files};
}

type FastMap<K, V> = hashbrown::HashMap<K, V, foldhash::fast::RandomState>;
