//! Observers of a replay. Each has one purpose, in memory that does not grow with the log.

mod at_failure;
mod curve;
mod growth;
mod held_blocks;
mod highs;
mod history;
mod holdings;
mod host_levels;
mod kept_moments;
mod mapped;
mod out_of_memory;
mod outline;
mod pss;
mod range_stats;
mod sampled;
mod scopes;
mod split;
mod steps;
mod thinning;
mod totals;
mod track;

pub use at_failure::TensorsAtFailure;
pub use curve::Curve;
pub use growth::{
    Class, Growth, GrowthObserver, KeptActivations, Leaking, Line, SLIGHT_BYTES,
    Scope as GrowthScope,
};
pub use highs::Highs;
pub use history::{Followed, History, Recalled};
pub use holdings::{Held, Holdings, Moment};
pub use host_levels::{AroundSample, HostLevels};
pub use kept_moments::{KeptMoments, MomentKeeper};
pub use mapped::{MappedAtHeapPeaks, MappedFiles};
pub use out_of_memory::{Beside, Cause, OutOfMemory};
pub use outline::{Level, Outline};
pub use pss::ProcessReading;
pub use range_stats::{RangeFigures, RangeStats};
pub use sampled::{GpuReading, HostReading, Sampled, SampledGpu, SampledHost, SampledSoFar};
pub use scopes::Scopes;
pub use split::{Split, Splits};
pub use steps::{InStep, RowsFor, StepArchive, StepRow, Steps};
pub use totals::{Figures, Totals};
pub use track::{Axis, Delta, Point};
