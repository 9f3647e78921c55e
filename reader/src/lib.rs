//! The reader: `log` opens files, `run` groups them, `replay` turns their records into changes of
//! accounts, `analysis` follows those, `names` explains their origins, and `views` print.
//! Each depends only on those before it; `commands` tie them together.

pub mod analysis;
mod commands;
mod doctor;
mod export;
mod import;
pub mod log;
mod model;
mod names;
mod progress;
pub mod replay;
mod report;
pub mod run;
mod sampler;
mod selection;
mod system;
mod units;
mod views;
mod watch;

pub use commands::main;
pub use system::ExitOnExhaustion;

type FastMap<K, V> = hashbrown::HashMap<K, V, foldhash::fast::RandomState>;
