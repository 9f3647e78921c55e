//! The `memhook` command. `commands` parse arguments and ask the engine; `views`, `report`, `watch`
//! and `export` render its answers; `sampler` and `doctor` look at the machine; `fit`
//! runs a job on the simulated GPU; `follower` bounds a running job's folder, and feeds `metrics`.

mod allocator;
mod commands;
mod doctor;
mod export;
mod fit;
mod follower;
mod metrics;
mod progress;
mod report;
mod sampler;
mod signals;
mod system;
mod views;
mod watch;

pub use allocator::{ExitOnExhaustion, give_back_large_blocks};
pub use commands::{main, run_words};
