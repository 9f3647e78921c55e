//! One function for each question. Each gives plain data, which text, JSON, the page, `watch` and
//! Python only render. A long answer is an object that hands out its rows as they come.

mod accounts;
mod allocations;
mod budget;
mod diff;
mod findings;
mod holders;
mod keeper;
mod leaks;
mod live;
mod moments;
mod overview;
mod past;
mod probes;
mod regions;
mod report;
mod rows;
mod selection;
mod snapshot;
mod sources;
mod stacks;
mod steps;
mod summary;
mod timeline;
mod top;
mod trace;

pub use accounts::{AccountFilter, LargerMappings};
pub use allocations::{Allocation, Allocations, OriginNames, allocations};
pub use budget::{Budget, Check, Limit, Tolerance, budget};
pub use diff::{AccountChange, Diff, RowChange, diff};
pub use findings::{Finding, Outlook, Problem, ThreadFate};
pub use holders::CensusAt;
pub use keeper::{Keeper, Keeping, Overrun, Worked};
pub use leaks::{Leak, Leaks};
pub use live::{
    BadEnding, FailureAlarm, LineChoice, Live, LiveAccount, Meter, Meters, RunState, Status,
};
pub use moments::{At, When};
pub use overview::{Overview, overview};
pub use probes::{
    DeviceChange, DeviceTimeline, MeasuredPeak, RangeSums, device_timelines, measured_peak,
    portable_notes, range_sums,
};
pub use regions::{RegionFigures, Regions, Window};
pub use report::{
    AccountHistory, DeviceLayers, Group, HolderTable, HolderTables, Part, PartReport, RangeRun,
    Report, ShownFailure, StackTable, TableFrame, report,
};
pub use rows::{Row, RowOptions, Rows, TENSOR_KEYS};
pub use selection::{Filters, OnProgress, Selection};
pub use snapshot::AccountAt;
pub use stacks::{StackProfile, StackSample, stack_profile};
pub use steps::{JobSteps, steps};
pub use summary::{
    AccountSummary, FailureSummary, Featured, GpuSummary, HostMemory, HostPart, KilledForMemory,
    ModuleRow, OUTLIER_PERCENT, ProcessSummary, Ranks, Remedy, RemedyKind, Spread, Summary,
    SummaryOptions, TensorSummary, Unseen, Verdict, leaks, summary,
};
pub use timeline::{Timeline, TimelineRow, timeline};
pub use top::{Top, top};
pub use trace::{Share, Trace, TraceAccount, TraceEvent, trace};

pub use crate::analysis::{
    Axis, Cause, Curve, Delta, Figures, GpuReading, HostReading, InStep, MappedFiles, OutOfMemory,
    Point, RangeFigures, Sampled, SampledGpu, SampledHost, Split, StepRow,
};
pub use crate::names::{Allocator, Frame, Key, Label};
pub use crate::ownership::OwnCode;
pub use crate::replay::{Account, Failure};
