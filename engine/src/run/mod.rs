//! A run: the logs of processes that belong together, on one time axis.

mod checkpoint;
mod copies;
mod devices;
mod discover;
mod family;
mod folders;
mod follow;
mod job;
mod locks;
mod manifest;
mod opened;
mod process;
mod samples;

pub use checkpoint::Checkpoint;
pub(crate) use checkpoint::Section;
pub use devices::Device;
pub use discover::newest_run_folder;
pub(crate) use family::end_unix_ns;
pub use folders::{disk_bytes, holding_logs, log_files};
pub use follow::Follower;
pub(crate) use locks::KeeperLocks;
pub(crate) use manifest::{LogIdentity, Manifest};
pub use opened::Run;
pub use process::{Ended, MAX_TIME_NS, Process};
pub use samples::Samples;
pub(crate) use samples::readings_on;
