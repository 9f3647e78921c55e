//! What a run looks like now, while its logs grow.

mod following;
mod status;

pub use following::Live;
pub use status::{BadEnding, FailureAlarm, LineChoice, LiveAccount, RunState, Status};
