//! One update of a run that is being followed.

use crate::analysis::Curve;
use crate::names::Label;
use crate::query::findings::Finding;
use crate::query::rows::Row;
use crate::run::Ended;

/// Which lines the user wants.
#[derive(Clone, Copy)]
pub struct LineChoice {
    /// `None` follows the account that says most.
    pub account: Option<usize>,
    pub is_at_peak: bool,
    /// 0 is all.
    pub line_count: usize,
}

pub struct LiveAccount {
    /// It stays the same from one update to the next.
    pub id: usize,
    pub label: String,
    pub host: String,
    pub device: String,
    pub layer: String,
    /// Once all processes have ended, what they left.
    pub current_bytes: u64,
    pub peak_bytes: u64,
    pub peak_time_ns: u64,
    /// It is in a buffered log, or in several logs, which are not read at one instant.
    pub is_approximate: bool,
    pub allocations: u64,
    pub capacity_bytes: Option<u64>,
    pub curve: Curve,
}

pub enum RunState {
    /// No process matches the filters yet.
    Waiting,
    Running {
        count: usize,
        of_count: usize,
    },
    Ended(Ended),
}

/// The failed allocations that have not been recovered from, and the latest of them.
pub struct FailureAlarm {
    pub count: usize,
    pub account_label: String,
    pub time_ns: u64,
    pub line: Label,
}

/// The first of several processes that ended badly.
pub struct BadEnding {
    pub process_label: String,
    pub rank: Option<u32>,
    pub ended: Ended,
    pub further_count: usize,
}

pub struct Status {
    pub command: String,
    pub state: RunState,
    /// Nothing more will come.
    pub is_over: bool,
    /// The processes known so far have all ended.
    pub has_all_ended: bool,
    pub from_ns: u64,
    pub time_ns: u64,
    pub failures: Option<FailureAlarm>,
    pub findings: Vec<Finding>,
    pub bad_ending: Option<BadEnding>,
    pub warnings: Vec<String>,
    pub accounts: Vec<LiveAccount>,
    /// The position in `accounts` of the one that `lines` are about.
    pub chosen: Option<usize>,
    pub are_lines_at_peak: bool,
    /// Largest first.
    pub lines: Vec<Row>,
}
