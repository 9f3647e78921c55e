//! What a summary holds.

use super::gpus::GpuSummary;
use super::host_memory::HostMemory;
use super::process::{AccountSummary, ProcessSummary};
use super::ranks::Ranks;
use super::remedies::Remedy;
use super::tensors::TensorSummary;
use super::verdict::Verdict;
use crate::analysis::SampledHost;
use crate::names::Key;
use crate::query::accounts::LargerMappings;
use crate::query::findings::Finding;
use crate::query::leaks::Leaks;
use crate::query::rows::{RowOptions, Rows};
use crate::replay::Account;

/// What a summary has besides its figures. Lines, leaks and findings make the replay keep stacks.
#[derive(Clone, Copy, Default)]
pub struct SummaryOptions {
    /// The top lines, and the line that failed.
    pub lines: Option<RowOptions>,
    pub leaks: Option<RowOptions>,
    /// What the leaks are grouped by.
    pub leak_key: Key,
    pub has_tensors: bool,
    /// Only with leaks by line, or none.
    pub has_findings: bool,
}

impl SummaryOptions {
    /// All that a summary's JSON has.
    pub const WHOLE: Self = Self {
        lines: None,
        leaks: None,
        leak_key: Key::Line,
        has_tensors: true,
        has_findings: true,
    };

    pub(super) fn needs_growth(self) -> bool {
        self.leaks.is_some() || self.has_findings
    }
}

#[derive(Debug)]
pub struct Summary {
    pub from_ns: u64,
    pub end_ns: u64,
    /// Only a stretch of the run was asked for.
    pub is_stretch: bool,
    /// The chosen ones, with all processes merged. Each host's GPUs are first.
    pub accounts: Vec<AccountSummary>,
    /// In order of start.
    pub processes: Vec<ProcessSummary>,
    /// For a job of several.
    pub ranks: Option<Ranks>,
    pub verdict: Option<Verdict>,
    /// For the verdict's failure, the largest saving first.
    pub remedies: Vec<Remedy>,
    /// The largest first.
    pub findings: Vec<Finding>,
    pub tensors: Option<TensorSummary>,
    pub featured: Option<Featured>,
    /// By position in `Run::devices`.
    pub gpus: Vec<GpuSummary>,
    pub sampled_hosts: Vec<SampledHost>,
    /// For the hosts whose PSS is known.
    pub host_memory: Vec<HostMemory>,
    pub leaks: Leaks,
    pub warnings: Vec<String>,
}

/// The account whose lines say most.
#[derive(Debug)]
pub struct Featured {
    pub id: usize,
    pub account: Account,
    /// At its peak, if they were asked for.
    pub lines: Rows,
    pub has_stacks: bool,
    pub larger_mappings: Option<LargerMappings>,
}

impl Summary {
    pub fn recovered_failure_count(&self) -> usize {
        let failures = self.processes.iter().flat_map(|process| &process.failures);
        failures.filter(|it| it.failure.is_recovered).count()
    }
}
