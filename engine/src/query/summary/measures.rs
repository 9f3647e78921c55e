//! The observers of a summary.

use crate::analysis::{
    Holdings, HostLevels, Moment, Sampled, Splits, Steps, TensorsAtFailure, Totals,
};
use crate::replay::{Burst, Change, Event, Observer, Origins, Step, pass_on};
use crate::run::Run;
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
    pub fn new(run: &Run, sampled: &Sampled) -> Self {
        Self {
            totals: Totals::new(CURVE_BUCKETS),
            at_peak: Holdings::new(Moment::Peak),
            splits: Splits::new(run, sampled),
            steps: Steps::default(),
            at_failure: TensorsAtFailure::default(),
            host_levels: HostLevels::new(run, sampled),
        }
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
