//! Observers of a replay. Each answers one question, in memory that does not grow with the log.

mod curve;
mod growth;
mod holdings;
mod out_of_memory;
mod range_stats;
mod region;
mod sampled;
mod split;
mod totals;

pub use curve::Curve;
pub use growth::{Growth, SiteOfOrigin};
pub use holdings::{Held, Holdings, Moment};
pub use out_of_memory::{Cause, OutOfMemory};
pub use range_stats::{RangeFigures, RangeStats};
pub use region::{Regions, Window};
pub use sampled::{GpuReading, Sampled, SampledHost};
pub use split::{Split, Splits};
pub use totals::{Figures, Totals};
