//! What a run looks like at one moment.

use crate::analysis::Curve;
use crate::views::rows::Row;

pub struct AccountStatus {
    /// A position in the replay's accounts, which it keeps.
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

impl AccountStatus {
    pub fn peak(&self) -> String {
        let mark = if self.is_approximate { "~" } else { "" };
        format!("{mark}{}", crate::units::bytes(self.peak_bytes))
    }
}

pub struct Line {
    pub row: Row,
    /// With its source text.
    pub description: String,
}

pub struct Status {
    pub command: String,
    /// "2 of 3 processes running", or how the run ended.
    pub state: String,
    /// Nothing more will come.
    pub is_over: bool,
    /// The processes known so far have all ended.
    pub has_all_ended: bool,
    pub from_ns: u64,
    pub time_ns: u64,
    /// Failed allocations, and processes that ended badly.
    pub alarms: Vec<String>,
    pub warnings: Vec<String>,
    pub accounts: Vec<AccountStatus>,
    /// The position in `accounts` of the one that `lines` are about.
    pub chosen: Option<usize>,
    pub are_lines_at_peak: bool,
    /// Largest first.
    pub lines: Vec<Line>,
}

impl Status {
    pub fn title(&self) -> String {
        format!("{}: {}, {}", self.command, crate::units::time(self.time_ns), self.state)
    }

    pub fn current_heading(&self) -> &'static str {
        if self.has_all_ended { "left" } else { "now" }
    }

    /// The heading of the lines, and the total that they are shares of.
    pub fn about_lines(&self) -> Option<(String, u64)> {
        let AccountStatus { label, peak_bytes, current_bytes, .. } = &self.accounts[self.chosen?];
        Some(match self.are_lines_at_peak {
            true => (format!("Top lines at the peak of {label}"), *peak_bytes),
            false => (format!("Top lines of {label} now"), *current_bytes),
        })
    }
}
