//! Proves on the user's own machine that what a program allocates is what the log says.
//!
//! A recorded child, the patient, makes each kind of call inside a range of its own, and reports
//! what it asked for. That is then held against the log, and against the driver's free memory.

mod driver_steps;
pub mod patient;
mod runtime_steps;

use crate::replay::{Detail, Kind, Observer, Request, Step, replay};
use crate::run::Run;
use crate::units::bytes;
use serde::{Deserialize, Serialize};
use std::collections::HashMap;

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

/// Allocated and abandoned bytes, by process and origin.
#[derive(Default)]
struct Sums(HashMap<(usize, u32), (u64, u64)>);

impl Observer for Sums {
    fn step(&mut self, step: &Step) {
        let sums = self.0.entry((step.process, step.change.origin)).or_default();
        match step.change.kind {
            Kind::Allocate => sums.0 += step.change.delta_bytes.unsigned_abs(),
            Kind::Abandon => sums.1 += step.change.delta_bytes.unsigned_abs(),
            _ => {}
        }
    }
}

impl Report {
    /// Fills in what the log says. `run` is `None` if there is no log.
    pub fn judge(&mut self, run: Option<&Run>) {
        let mut logged: HashMap<(String, &str), (u64, u64)> = HashMap::new();
        if let Some(run) = run {
            let mut sums = Sums::default();
            let replayed = replay(
                run,
                &Request::everything(run).with(Detail { ranges: true, ..Detail::default() }),
                &mut sums,
            );
            for ((process, origin), (allocated_bytes, left_bytes)) in sums.0 {
                let origins = replayed.origins(process);
                let origin = origins.origins.get(origin);
                let layer = origin.account.layer().map_or("", |layer| layer.name());
                let sum = logged.entry((origins.range_path(origin.range), layer)).or_default();
                *sum = (sum.0 + allocated_bytes, sum.1 + left_bytes);
            }
        }
        let was_made = |check: &&mut Check| check.skipped.is_none() && check.problem.is_none();
        for check in self.checks.iter_mut().filter(was_made) {
            let (logged_bytes, left_bytes) =
                logged.get(&(check.name.clone(), &check.layer)).copied().unwrap_or_default();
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
