//! What the samples say about the chosen processes. Every figure here is sampled, none exact.

mod gathering;

pub use gathering::SampledSoFar;

use super::pss::{ProcessReading, PssPeak};
use super::thinning::Reading;
use memhook_format::note::{PowerRails, ProcessSample};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct HostReading {
    pub time_ns: u64,
    /// Of the chosen processes.
    pub rss_bytes: Option<u64>,
    pub power_mw: Option<u64>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct GpuReading {
    pub time_ns: u64,
    pub used_bytes: Option<u64>,
    /// The chosen processes' part of that.
    pub own_bytes: Option<u64>,
    pub power_mw: Option<u64>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct SampledHost {
    pub host: usize,
    /// The processes' sum when it was highest, with its parts. `pid` means nothing.
    pub fullest: ProcessSample,
    /// How many processes that is the sum of.
    pub process_count: usize,
    pub pss: Option<PssPeak>,
    /// The samples that have a process's occasional figures. Of many, the highs and lows.
    pub by_pid: BTreeMap<u32, Vec<ProcessReading>>,
    pub mean_rails: Option<PowerRails>,
    pub sample_count: usize,
    /// Of a long run, the highs and lows.
    pub readings: Vec<HostReading>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct SampledGpu {
    /// A position in `Run::devices`.
    pub gpu: usize,
    pub most_used_bytes: Option<u64>,
    pub least_free_bytes: Option<u64>,
    pub mean_used_bytes: Option<u64>,
    pub mean_power_mw: Option<u64>,
    pub peak_power_mw: Option<u64>,
    /// The most that each chosen process had there.
    pub by_pid: BTreeMap<u32, u64>,
    /// Of a long run, the highs and lows.
    pub readings: Vec<GpuReading>,
}

#[derive(Clone, Default)]
pub struct Sampled {
    pub hosts: Vec<SampledHost>,
    pub gpus: Vec<SampledGpu>,
}

impl Reading for HostReading {
    fn time_ns(&self) -> u64 {
        self.time_ns
    }

    fn figures(&self) -> impl Iterator<Item = Option<u64>> {
        [self.rss_bytes, self.power_mw].into_iter()
    }
}

impl Reading for GpuReading {
    fn time_ns(&self) -> u64 {
        self.time_ns
    }

    fn figures(&self) -> impl Iterator<Item = Option<u64>> {
        [self.used_bytes, self.own_bytes, self.power_mw].into_iter()
    }
}

impl Sampled {
    pub fn host(&self, host: usize) -> Option<&SampledHost> {
        self.hosts.iter().find(|sampled| sampled.host == host)
    }

    pub fn gpu(&self, gpu: usize) -> Option<&SampledGpu> {
        self.gpus.iter().find(|sampled| sampled.gpu == gpu)
    }
}
