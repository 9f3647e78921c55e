//! What a run looks like now, while its logs grow.

mod following;
mod meters;
mod so_far;
mod status;

pub use following::Live;
pub use meters::{Meter, Meters};
pub use status::{BadEnding, FailureAlarm, LineChoice, LiveAccount, RunState, Status};
