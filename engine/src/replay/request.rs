//! What a replay is asked for. Whatever is left out saves time and memory.

use crate::ownership::Ownership;
use serde::{Deserialize, Serialize};
use std::sync::Arc;

#[derive(Clone)]
pub struct Request {
    /// Positions in `Run::processes`, rising.
    pub processes: Vec<usize>,
    pub from_ns: u64,
    /// Processes are ended here, as if the run had.
    pub to_ns: u64,
    pub detail: Detail,
    pub ownership: Arc<Ownership>,
}

/// How much of each stack is kept.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Stacks {
    #[default]
    None,
    /// Only the frames that can name a line or a function, and outside the heap a library. Importing
    /// PyTorch makes a million stacks, which this brings down to a few thousand.
    Lines,
    /// Those that can name a library in the heap too.
    Libraries,
    /// All frames, of the stacks that the replayed layers are the first to use. If one of those
    /// layers then uses a stack of the skipped heap's, `Origins::lacks_stacks` says so.
    WhenUsed,
    Whole,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Detail {
    pub stacks: Stacks,
    /// Leaves out the one layer that has millions of events. Its failures stay.
    pub skips_heap: bool,
    /// Origins tell threads apart.
    pub threads: bool,
    /// Origins tell ranges apart, and ranges open and close.
    pub ranges: bool,
    /// Ranges open and close.
    pub range_events: bool,
    /// Origins tell sizes apart.
    pub sizes: bool,
    /// Origins tell tensors' roles, modules and phases apart.
    pub traits: bool,
    /// With `traits`, their shapes too.
    pub shapes: bool,
    /// The evidence has the blocks that pin malloc's arenas.
    pub heap_pins: bool,
    /// Now and then the origins that nothing refers to are dropped, and the others get new ids. Each
    /// observer that keeps ids must implement `Observer::renumber_origins`. Ranges rule it out.
    pub compacts: bool,
}

impl Detail {
    pub fn of(stacks: Stacks) -> Self {
        Self { stacks, ..Self::default() }
    }

    pub fn compacting(self) -> Self {
        Self { compacts: true, ..self }
    }

    pub fn has_ranges(self) -> bool {
        self.ranges || self.range_events
    }
}
