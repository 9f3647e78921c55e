//! The follower that holds a run's folder to a bound.
//!
//! It replays the run, but stays behind on purpose, so that the recent past keeps its events:
//!
//! ```text
//!   holes             replayed          not replayed yet
//!   ..................================-------------------->  the log grows
//!                     ^               ^
//!               the checkpoint    the next one
//! ```
//!
//! When the folder is full, the replay's state and answers become the next checkpoint. Only once that
//! is safely in place do the replayed frames become holes. So a kill at any moment leaves a checkpoint
//! and all the events after it.
//!
//! | File | Job |
//! |---|---|
//! | `pacing`, `usage` | When to replay, how far, and when to write a checkpoint |
//! | `keeping` | The replay and its answers |
//! | `folding` | Takes workers that have ended off the list of processes |
//! | `saving` | Writes the checkpoint, and gives up what it stands for |

mod folding;
mod keeping;
mod pacing;
mod saving;
mod usage;

pub use keeping::Keeping;
pub use pacing::{Keeper, Overrun, Worked};
