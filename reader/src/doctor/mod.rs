//! Checks on the user's own machine that the log has what a program allocates.
//!
//! A recorded child process, the *patient*, makes each kind of call inside a range of its own, and
//! reports what it asked for. That is then compared with the log, and with the driver's free
//! memory.

mod driver_steps;
pub mod patient;
mod runtime_steps;
mod step;

use memhook_common::units::bytes;
use memhook_engine::query::{self, RangeSums, Selection};
use memhook_engine::run::Run;
use serde::{Deserialize, Serialize};

/// The driver rounds, and keeps tables of its own.
const MAX_DRIVER_EXCESS_BYTES: u64 = 96 << 20;
const MAX_DRIVER_SHORTFALL_BYTES: u64 = 4 << 20;

/// What the patient prints.
#[derive(Default, Serialize, Deserialize)]
pub struct Report {
    pub gpu: Option<String>,
    /// Why there is no GPU, or no runtime.
    pub absences: Vec<String>,
    pub checks: Vec<Check>,
}

/// Also a row of `doctor --json`, whose fields are a promise.
#[derive(Default, Serialize, Deserialize)]
pub struct Check {
    pub name: String,
    pub layer: String,
    pub bytes: u64,
    /// How far `cuMemGetInfo`'s free memory fell, where it should.
    pub driver_bytes: Option<u64>,
    /// Why the call could not be made on this machine.
    pub skipped: Option<String>,
    pub logged_bytes: u64,
    pub problem: Option<String>,
}

impl Report {
    /// Fills in what the log says. `run` is `None` if there is no log.
    pub fn judge(&mut self, run: Option<&Run>) {
        let logged = run.and_then(|run| query::range_sums(&Selection::everything(run)).ok());
        let logged = logged.unwrap_or_default();
        let was_made = |check: &&mut Check| check.skipped.is_none() && check.problem.is_none();
        for check in self.checks.iter_mut().filter(was_made) {
            let RangeSums { allocated_bytes: logged_bytes, left_bytes } =
                logged.get(&(check.name.clone(), check.layer.clone())).copied().unwrap_or_default();
            let plausible = check.bytes.saturating_sub(MAX_DRIVER_SHORTFALL_BYTES)
                ..=check.bytes + MAX_DRIVER_EXCESS_BYTES;
            check.logged_bytes = logged_bytes;
            check.problem = match check.driver_bytes {
                _ if logged_bytes != check.bytes => {
                    Some(format!("the log has {logged_bytes} bytes, not {}", check.bytes))
                }
                _ if left_bytes > 0 => Some("the log lacks the free".into()),
                Some(taken) if !plausible.contains(&taken) => Some(format!(
                    "the device's free memory fell by {}; is another program using it?",
                    bytes(taken)
                )),
                _ => None,
            };
        }
    }

    pub fn has_passed(&self) -> bool {
        self.checks.iter().all(|check| check.problem.is_none())
    }
}
