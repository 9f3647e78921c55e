//! What a report holds.

use super::stack_table::StackTable;
use crate::analysis::{Axis, Point, StepRow};
use crate::query::rows::Row;
use crate::query::summary::{FailureSummary, Summary};
use std::collections::BTreeMap;
use std::ops::Range;

pub struct Report {
    /// The whole run is first.
    pub parts: Vec<PartReport>,
    pub stacks: StackTable,
    pub warnings: Vec<String>,
}

/// What the reader of the page can choose.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Part {
    Whole,
    Rank(u32),
    /// A process, including the images that it had before an `exec`.
    Process(usize),
}

pub struct PartReport {
    pub part: Part,
    pub summary: Summary,
    /// GPUs first.
    pub devices: Vec<DeviceLayers>,
    /// Sorted by time. If there are too many, the verdict's failure is kept first, then the latest
    /// that were not recovered from, and then the latest of the others.
    pub failures: Vec<ShownFailure>,
    /// The number of all failures, including those that are not shown.
    pub failure_count: usize,
    pub axis: Axis,
    /// By account, for the devices that are drawn.
    pub histories: BTreeMap<usize, AccountHistory>,
    /// By account, for those whose tensors a census has seen.
    pub holders: BTreeMap<usize, HolderTables>,
    /// The longest, in order of start.
    pub ranges: Vec<RangeRun>,
    pub range_count: usize,
    /// Of the process and the account that `Summary::tensors` is about.
    pub steps: Vec<StepRow>,
    /// The longest of that process, in order of start.
    pub phases: Vec<RangeRun>,
}

/// The accounts of one device, as positions in `Summary::accounts`.
pub struct DeviceLayers {
    pub layers: Range<usize>,
    /// The one that stands for the device.
    pub main: usize,
    /// Of too many devices, only the fullest and any that ran out are drawn.
    pub is_drawn: bool,
}

pub struct ShownFailure {
    pub process: usize,
    pub about: FailureSummary,
    pub line: Row,
    /// The verdict names it.
    pub is_decisive: bool,
}

/// The groups of its points' details are positions in `StackTable::groups`.
pub struct AccountHistory {
    /// The last is no point of the timeline, but what each process left at its own end.
    pub points: Vec<Point>,
    /// Positions in `points`: the first of the fullest, and one for each shown failure.
    pub peak: usize,
    pub at_failures: Vec<usize>,
}

pub struct HolderTables {
    pub tables: Vec<HolderTable>,
    /// For each point of the account's history, a position in `tables`.
    pub of_points: Vec<u32>,
}

/// The sum of one census of each process. It is empty for a moment that has none.
pub struct HolderTable {
    pub census_times_ns: Vec<u64>,
    pub rows: Vec<Row>,
}

pub struct RangeRun {
    pub process: usize,
    pub name: String,
    pub start_ns: u64,
    pub duration_ns: u64,
}
