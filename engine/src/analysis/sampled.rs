//! What the samples say about the chosen processes. Every figure here is sampled, none exact.

use super::pss::{ProcessReading, PssFollower, PssPeak};
use super::thinning::{Reading, Thinning};
use crate::replay::Request;
use crate::run::{Run, readings_on};
use memhook_common::FastSet;
use memhook_format::note::{GpuSample, PowerRails, ProcessSample, Sample};
use std::collections::BTreeMap;
use std::ops::RangeInclusive;

const MAX_READINGS_OF_PROCESS: usize = 64;

#[derive(Clone, Copy, Debug)]
pub struct HostReading {
    pub time_ns: u64,
    /// Of the chosen processes.
    pub rss_bytes: Option<u64>,
    pub power_mw: Option<u64>,
}

#[derive(Clone, Copy, Debug)]
pub struct GpuReading {
    pub time_ns: u64,
    pub used_bytes: Option<u64>,
    /// The chosen processes' part of that.
    pub own_bytes: Option<u64>,
    pub power_mw: Option<u64>,
}

#[derive(Clone, Debug, Default)]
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

#[derive(Clone, Debug, Default)]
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

#[derive(Clone, Copy, Default)]
struct Mean {
    sum: u128,
    count: u64,
}

impl Mean {
    fn add(&mut self, value: Option<u64>) {
        self.sum += u128::from(value.unwrap_or(0));
        self.count += u64::from(value.is_some());
    }

    fn get(self) -> Option<u64> {
        self.sum.checked_div(self.count.into()).map(|mean| mean as u64)
    }
}

/// Unknown if there is nothing to add.
fn sum(values: impl Iterator<Item = Option<u64>>) -> Option<u64> {
    values.flatten().reduce(u64::saturating_add)
}

impl Sampled {
    /// The answers to several requests, in one pass. Each series has at most `max_readings`.
    pub(crate) fn of_each(run: &Run, requests: &[&Request], max_readings: usize) -> Vec<Self> {
        let mut answers = vec![Self::default(); requests.len()];
        for host in 0..run.hosts.len() {
            let new = |request: &&Request| OnHost::new(run, request, host, max_readings);
            let mut gatherers: Vec<_> = requests.iter().map(new).collect();
            for (time_ns, sample) in readings_on(&run.samples, &run.hosts[host]) {
                gatherers.iter_mut().for_each(|gatherer| gatherer.add(time_ns, &sample));
            }
            answers.iter_mut().zip(gatherers).for_each(|(answer, it)| it.finish(answer));
        }
        answers
    }

    pub fn host(&self, host: usize) -> Option<&SampledHost> {
        self.hosts.iter().find(|sampled| sampled.host == host)
    }

    pub fn gpu(&self, gpu: usize) -> Option<&SampledGpu> {
        self.gpus.iter().find(|sampled| sampled.gpu == gpu)
    }
}

/// Gathers one host's samples for one request.
struct OnHost<'a> {
    times_ns: RangeInclusive<u64>,
    pids: FastSet<u32>,
    forked_pids: FastSet<u32>,
    pss: PssFollower,
    by_pid: BTreeMap<u32, Thinning<ProcessReading>>,
    so_far: SampledHost,
    readings: Thinning<HostReading>,
    rails: Option<[Mean; 4]>,
    gpus: Vec<OnGpu<'a>>,
}

struct OnGpu<'a> {
    uuid: &'a str,
    so_far: SampledGpu,
    is_seen: bool,
    readings: Thinning<GpuReading>,
    used_bytes: Mean,
    power_mw: Mean,
}

impl<'a> OnHost<'a> {
    fn new(run: &'a Run, request: &Request, host: usize, max_readings: usize) -> Self {
        let chosen = request.processes.iter().map(|&process| &run.processes[process]);
        let chosen = chosen.filter(|it| it.host == host);
        let devices = run.devices.iter().enumerate().filter(|(_, device)| device.host == host);
        let gpus = devices.filter_map(|(gpu, device)| {
            Some(OnGpu {
                uuid: device.info.uuid.as_ref()?,
                so_far: SampledGpu { gpu, ..SampledGpu::default() },
                is_seen: false,
                readings: Thinning::new(max_readings),
                used_bytes: Mean::default(),
                power_mw: Mean::default(),
            })
        });
        Self {
            times_ns: request.from_ns..=request.to_ns,
            pids: chosen.clone().map(|it| it.info.pid).collect(),
            forked_pids: chosen.filter(|it| it.is_fork()).map(|it| it.info.pid).collect(),
            pss: PssFollower::default(),
            by_pid: BTreeMap::new(),
            so_far: SampledHost { host, ..SampledHost::default() },
            readings: Thinning::new(max_readings),
            rails: None,
            gpus: gpus.collect(),
        }
    }

    fn add(&mut self, time_ns: u64, sample: &Sample) {
        if self.pids.is_empty() || !self.times_ns.contains(&time_ns) {
            return;
        }
        let chosen = || sample.processes.iter().filter(|process| self.pids.contains(&process.pid));
        let rss_bytes = sum(chosen().map(|process| process.rss_bytes));
        if rss_bytes >= self.so_far.fullest.rss_bytes {
            self.so_far.process_count = chosen().count();
            self.so_far.fullest = ProcessSample {
                pid: 0,
                rss_bytes,
                anonymous_bytes: sum(chosen().map(|process| process.anonymous_bytes)),
                file_bytes: sum(chosen().map(|process| process.file_bytes)),
                shared_bytes: sum(chosen().map(|process| process.shared_bytes)),
                cgroup_limit_bytes: chosen().filter_map(|process| process.cgroup_limit_bytes).min(),
                ..ProcessSample::default()
            };
        }
        let all: Vec<_> = chosen().collect();
        let is_whole_job = all.len() == sample.processes.len();
        let readings =
            self.pss.add(time_ns, &all, |pid| self.forked_pids.contains(&pid), is_whole_job);
        for (process, reading) in all.iter().zip(readings) {
            let kept = self
                .by_pid
                .entry(process.pid)
                .or_insert_with(|| Thinning::new(MAX_READINGS_OF_PROCESS));
            if reading.arena_bytes.or(reading.private_bytes).is_some() {
                kept.add(reading);
            }
        }
        self.so_far.sample_count += 1;
        let power_mw = sample.rails.and_then(|rails| rails.total_mw);
        self.readings.add(HostReading { time_ns, rss_bytes, power_mw });
        if let Some(PowerRails { gpu_mw, cpu_mw, cpu_and_gpu_mw, total_mw }) = sample.rails {
            let means = self.rails.get_or_insert_default().iter_mut();
            means.zip([gpu_mw, cpu_mw, cpu_and_gpu_mw, total_mw]).for_each(|(it, mw)| it.add(mw));
        }
        for gpu in &mut self.gpus {
            if let Some(sample) = sample.gpus.iter().find(|sample| sample.uuid == gpu.uuid) {
                gpu.add(time_ns, sample, &self.pids);
            }
        }
    }

    fn finish(self, answer: &mut Sampled) {
        let mean_rails = self.rails.map(|means| {
            let [gpu_mw, cpu_mw, cpu_and_gpu_mw, total_mw] = means.map(Mean::get);
            PowerRails { gpu_mw, cpu_mw, cpu_and_gpu_mw, total_mw }
        });
        let by_pid = self.by_pid.into_iter().map(|(pid, it)| (pid, it.readings)).collect();
        let host = SampledHost {
            mean_rails,
            pss: self.pss.peak(),
            by_pid,
            readings: self.readings.readings,
            ..self.so_far
        };
        answer.hosts.extend((host.sample_count > 0).then_some(host));
        answer.gpus.extend(self.gpus.into_iter().filter(|gpu| gpu.is_seen).map(|gpu| SampledGpu {
            mean_used_bytes: gpu.used_bytes.get(),
            mean_power_mw: gpu.power_mw.get(),
            readings: gpu.readings.readings,
            ..gpu.so_far
        }));
    }
}

impl OnGpu<'_> {
    fn add(&mut self, time_ns: u64, sample: &GpuSample, pids: &FastSet<u32>) {
        let (&GpuSample { used_bytes, free_bytes, power_mw, .. }, so_far) =
            (sample, &mut self.so_far);
        let own_bytes =
            sum(sample.processes.iter().map(|&(pid, bytes)| pids.contains(&pid).then_some(bytes)));
        for &(pid, bytes) in sample.processes.iter().filter(|it| pids.contains(&it.0)) {
            let most = so_far.by_pid.entry(pid).or_default();
            *most = bytes.max(*most);
        }
        so_far.most_used_bytes = so_far.most_used_bytes.max(used_bytes);
        so_far.least_free_bytes = so_far.least_free_bytes.into_iter().chain(free_bytes).min();
        so_far.peak_power_mw = so_far.peak_power_mw.max(power_mw);
        self.is_seen = true;
        self.used_bytes.add(used_bytes);
        self.power_mw.add(power_mw);
        self.readings.add(GpuReading { time_ns, used_bytes, own_bytes, power_mw });
    }
}
