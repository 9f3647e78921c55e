//! A run: the logs of processes that belong together, on one time axis.

mod copies;
mod devices;
mod discover;
mod family;
mod folders;
mod follow;
mod job;
mod opened;
mod process;
mod samples;

pub use devices::Device;
pub use discover::newest_run_folder;
pub use folders::{holding_logs, log_files};
pub use follow::Follower;
pub use opened::Run;
pub use process::{Ended, MAX_TIME_NS, Process};
pub use samples::Samples;
pub(crate) use samples::readings_on;
