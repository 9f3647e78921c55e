//! The observers of a summary.

use crate::analysis::{
    Holdings, HostLevels, Moment, Sampled, Splits, Steps, TensorsAtFailure, Totals,
};
use crate::replay::{Burst, Change, Event, Observer, Origins, Step, pass_on};
use crate::run::Run;
use memhook_common::Renumbering;
use serde::{Deserialize, Serialize};

const CURVE_BUCKETS: usize = 512;

#[derive(Serialize, Deserialize)]
pub struct Measures {
    pub totals: Totals,
    pub at_peak: Holdings,
    pub splits: Splits,
    pub steps: Steps,
    pub at_failure: TensorsAtFailure,
    pub host_levels: HostLevels,
}

impl Measures {
    pub fn new(steps: Steps, host_levels: HostLevels) -> Self {
        let (splits, at_failure) = Default::default();
        let (totals, at_peak) = (Totals::new(CURVE_BUCKETS), Holdings::new(Moment::Peak));
        Self { totals, at_peak, splits, steps, at_failure, host_levels }
    }

    /// Takes the samples to set the figures beside. The replay has reached `now_ns`.
    pub fn watch_for(&mut self, run: &Run, sampled: &Sampled, now_ns: u64) {
        self.splits.watch_for(run, sampled, now_ns);
        self.host_levels.watch_for(run, sampled, now_ns);
    }

    pub fn renumber_processes(&mut self, new: &Renumbering) {
        self.totals.renumber_processes(new);
        self.at_peak.renumber_processes(new);
        self.steps.renumber_processes(new);
        self.at_failure.renumber_processes(new);
        self.host_levels.renumber_processes(new);
    }
}

impl Observer for Measures {
    pass_on!(|self, call| {
        call!(self.totals);
        call!(self.at_peak);
        call!(self.splits);
        call!(self.steps);
        call!(self.at_failure);
        call!(self.host_levels);
    });
}
