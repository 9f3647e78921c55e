//! What a finding holds.

use crate::names::Allocator;
use crate::query::rows::Row;
use crate::replay::Account;

#[derive(Clone, Debug)]
pub struct Finding {
    pub problem: Problem,
    pub account: Account,
    /// Positions in `Run::processes`.
    pub processes: Vec<usize>,
    /// Unknown only for a context that was not sampled.
    pub bytes: Option<u64>,
    /// The line to look at. Its own figures are those of the blocks that it made.
    pub line: Option<Row>,
}

/// Where a leak leads.
#[derive(Clone, Copy, Debug)]
pub enum Outlook {
    FailedAt {
        time_ns: u64,
    },
    /// From the last event. On the host, the limit is the cgroup's.
    FullIn {
        duration_ns: u64,
        limit_bytes: u64,
    },
    Unknown,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ThreadFate {
    NeverEnded,
    JoinedLate,
    NeverJoined,
}

/// A `holder` is the path that keeps most of the bytes alive, if a census has told.
#[derive(Clone, Debug)]
pub enum Problem {
    Leak {
        bytes_per_second: u64,
        bytes_per_step: Option<u64>,
        outlook: Outlook,
        /// Autograd had saved most of its blocks.
        is_of_activations: bool,
        holder: Option<String>,
    },
    KeptGraph {
        is_evaluation: bool,
        holder: Option<String>,
    },
    EarlierFailure {
        attempt_count: usize,
        called_at: Option<Row>,
        holder: Option<String>,
    },
    Garbage {
        tensor_count: u64,
        total_bytes: u64,
        holder: String,
    },
    Fragmentation {
        asked_bytes: u64,
        has_expandable_segments: bool,
    },
    StrayContext,
    PinnedSlack {
        asked_bytes: u64,
        rounding_bytes: u64,
        cached_bytes: u64,
    },
    CopyOnWrite,
    AllocatorSlack {
        heap_bytes: u64,
        resident_bytes: u64,
    },
    ThreadStacks {
        count: usize,
        fate: ThreadFate,
    },
    OwnAllocator {
        allocator: Allocator,
        bytes_per_second: Option<u64>,
    },
}

impl Problem {
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Leak { .. } => "leak",
            Self::KeptGraph { .. } => "kept_graph",
            Self::EarlierFailure { .. } => "earlier_failure",
            Self::Garbage { .. } => "garbage",
            Self::Fragmentation { .. } => "fragmentation",
            Self::StrayContext => "stray_context",
            Self::PinnedSlack { .. } => "pinned_slack",
            Self::CopyOnWrite => "copy_on_write",
            Self::AllocatorSlack { .. } => "allocator_slack",
            Self::ThreadStacks { .. } => "thread_stacks",
            Self::OwnAllocator { .. } => "own_allocator",
        }
    }
}

impl Finding {
    /// A line without a file and a number is nothing to look at.
    pub(super) fn new(
        problem: Problem,
        account: Account,
        process: usize,
        bytes: u64,
        line: Option<Row>,
    ) -> Self {
        let line = line.filter(|row| row.label.source.is_some());
        Self { problem, account, processes: vec![process], bytes: Some(bytes), line }
    }
}
