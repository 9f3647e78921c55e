//! How high each device went, when, because of what, and how the run ended.

mod assemble;
mod data;
mod gpus;
mod process;
mod ranks;
mod replaying;
mod tensors;
mod verdict;

pub(super) use assemble::{Measured, Measures, new_measures};
pub use data::{Featured, Summary, SummaryOptions};
pub use gpus::{GpuSummary, Unseen};
pub use process::{AccountSummary, FailureSummary, ProcessSummary};
pub use ranks::{OUTLIER_PERCENT, Ranks, Spread};
pub use replaying::{SummaryInProgress, leaks, summary};
pub use tensors::{ModuleRow, TensorSummary};
pub(super) use verdict::killed_process;
pub use verdict::{KilledForMemory, Verdict};
