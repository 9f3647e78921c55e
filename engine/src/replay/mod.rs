//! Each process's records become changes of its accounts, and the changes of all processes reach an
//! `Observer` in order of time. Memory follows the live blocks, not the length of the logs.

mod accounts;
mod backing;
mod books;
mod burst;
mod change;
mod compaction;
mod cuda;
mod evidence;
mod failures;
mod heap;
mod heap_pages;
mod heap_records;
mod heap_table;
mod interner;
mod lanes;
mod mappings;
mod merge;
mod native_path;
mod observer;
mod origins;
mod phases;
mod pools;
mod process;
mod python_path;
mod request;
mod resuming;
mod state;
mod tensors;
mod threads;
mod traits;
mod workers;

pub use accounts::Account;
pub use burst::Burst;
pub use change::{Change, Event, Gauge, Kind};
pub use evidence::{Census, CensusRow, Holder, Pin};
pub use failures::Failure;
pub use heap::MALLOC_MAPS_FROM_BYTES;
pub use interner::Interner;
pub use merge::{ProcessSoFar, Replay, Replayed};
pub(crate) use observer::pass_on;
pub use observer::{Observer, Step};
pub use origins::{Binary, Lineage, Link, Origins, PYTHON_ARENA_BYTES, RawFrame};
pub use request::{Detail, Request, Stacks};
