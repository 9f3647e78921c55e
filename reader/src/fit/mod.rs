//! Dry runs: the job on a simulated GPU, behind an overlay that takes its writes.

mod answer;
mod cards;
mod caveats;
mod dry_run;
mod notes;
mod overlay;
mod scratch;
mod search;

pub use answer::{Answer, GpuUse};
pub use cards::Card;
pub use dry_run::Plan;
pub use overlay::{Arguments as OverlayArguments, run as run_behind_overlay};
pub use search::Search;
