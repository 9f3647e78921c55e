//! How high each device went, when, because of what, and how the run ended.

mod assemble;
mod data;
mod gpus;
mod host_memory;
mod measures;
mod process;
mod ranks;
mod remedies;
mod replaying;
mod tensors;
mod verdict;

pub(super) use assemble::Measured;
pub use data::{Featured, Summary, SummaryOptions};
pub use gpus::{GpuSummary, Unseen};
pub use host_memory::{HostMemory, HostPart};
pub(super) use measures::Measures;
pub use process::{AccountSummary, FailureSummary, ProcessSummary};
pub use ranks::{OUTLIER_PERCENT, Ranks, Spread};
pub use remedies::{Remedy, RemedyKind};
pub use replaying::{leaks, summary};
pub use tensors::{ModuleRow, TensorSummary};
pub use verdict::{KilledForMemory, Verdict};
pub(super) use verdict::{NEAR_NS, killed_process};
