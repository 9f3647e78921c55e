//! The first, the peak and the mean of readings.

use memhook_format::note::Sample;
use serde_json::{Value, json};
use std::collections::BTreeMap;

#[derive(Default)]
struct Series {
    first: u64,
    peak: u64,
    sum: u128,
    count: u64,
}

/// Series by name. One that never had a reading is missing.
#[derive(Default)]
pub struct Tally(BTreeMap<String, Series>);

impl Tally {
    pub fn add(&mut self, name: &str, reading: Option<u64>) {
        let Some(reading) = reading else { return };
        let series =
            self.0.entry(name.into()).or_insert(Series { first: reading, ..Series::default() });
        series.peak = series.peak.max(reading);
        series.sum += u128::from(reading);
        series.count += 1;
    }

    pub fn add_power(&mut self, sample: &Sample) {
        let rails = sample.rails.unwrap_or_default();
        self.add("gpu_mw", rails.gpu_mw);
        self.add("cpu_mw", rails.cpu_mw);
        self.add("cpu_and_gpu_mw", rails.cpu_and_gpu_mw);
        self.add("total_mw", rails.total_mw);
    }

    pub fn to_json(&self) -> Value {
        let entry = |(name, Series { first, peak, sum, count }): (&String, &Series)| {
            let mean = *sum as f64 / *count as f64;
            (name.clone(), json!({"first": first, "peak": peak, "mean": mean, "samples": count}))
        };
        Value::Object(self.0.iter().map(entry).collect())
    }
}
