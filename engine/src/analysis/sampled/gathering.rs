//! Sums up samples as they are read.

use super::{GpuReading, HostReading, Sampled, SampledGpu, SampledHost};
use crate::analysis::pss::{ProcessReading, PssFollower};
use crate::analysis::thinning::Thinning;
use crate::replay::Request;
use crate::run::{Run, Section, readings_on};
use memhook_common::FastSet;
use memhook_format::note::{GpuSample, PowerRails, ProcessSample, Sample};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::ops::RangeInclusive;

const MAX_READINGS_OF_PROCESS: usize = 64;

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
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
        let new = |request: &&Request| match &run.checkpoint {
            Some(checkpoint) if request.from_ns == 0 => checkpoint.section(Section::Sampled),
            _ => SampledSoFar::new(max_readings),
        };
        let mut all: Vec<_> = requests.iter().map(new).collect();
        for host in 0..run.hosts.len() {
            let begin =
                |(so_far, request)| SampledSoFar::gather_on(so_far, run, host, request, u64::MAX);
            let mut gatherers: Vec<_> =
                all.iter_mut().zip(requests.iter().copied()).map(begin).collect();
            for (time_ns, sample) in readings_on(&run.samples, &run.hosts[host], 0) {
                gatherers
                    .iter_mut()
                    .for_each(|(on_host, chosen)| on_host.add(time_ns, &sample, chosen));
            }
        }
        all.into_iter().map(|so_far| so_far.finish(run)).collect()
    }
}

/// The samples that have been gathered, in a form that further ones can be added to.
#[derive(Clone, Serialize, Deserialize)]
pub struct SampledSoFar {
    max_readings: usize,
    /// By name.
    hosts: BTreeMap<String, OnHost>,
}

/// Which of a host's samples count, and for which processes.
struct Chosen {
    times_ns: RangeInclusive<u64>,
    pids: FastSet<u32>,
    forked_pids: FastSet<u32>,
}

#[derive(Clone, Serialize, Deserialize)]
struct OnHost {
    /// All earlier samples have been gathered.
    next_ns: u64,
    pss: PssFollower,
    by_pid: BTreeMap<u32, Thinning<ProcessReading>>,
    so_far: SampledHost,
    readings: Thinning<HostReading>,
    rails: Option<[Mean; 4]>,
    /// By UUID.
    gpus: BTreeMap<String, OnGpu>,
}

#[derive(Clone, Serialize, Deserialize)]
struct OnGpu {
    so_far: SampledGpu,
    is_seen: bool,
    readings: Thinning<GpuReading>,
    used_bytes: Mean,
    power_mw: Mean,
}

impl SampledSoFar {
    pub fn new(max_readings: usize) -> Self {
        Self { max_readings, hosts: BTreeMap::new() }
    }

    fn gather_on(
        &mut self,
        run: &Run,
        host: usize,
        request: &Request,
        to_ns: u64,
    ) -> (&mut OnHost, Chosen) {
        let max_readings = self.max_readings;
        let on_host = self.hosts.entry(run.hosts[host].clone()).or_insert_with(|| {
            let (next_ns, pss, by_pid, so_far, rails, gpus) = Default::default();
            OnHost {
                next_ns,
                pss,
                by_pid,
                so_far,
                readings: Thinning::new(max_readings),
                rails,
                gpus,
            }
        });
        for uuid in run.devices.iter().filter(|it| it.host == host).flat_map(|it| &it.info.uuid) {
            on_host.gpus.entry(uuid.clone()).or_insert_with(|| {
                let (so_far, is_seen, used_bytes, power_mw) = Default::default();
                OnGpu {
                    so_far,
                    is_seen,
                    readings: Thinning::new(max_readings),
                    used_bytes,
                    power_mw,
                }
            });
        }
        let processes = request.processes.iter().map(|&process| &run.processes[process]);
        let processes = processes.filter(|it| it.host == host);
        let chosen = Chosen {
            times_ns: request.from_ns.max(on_host.next_ns)..=request.to_ns.min(to_ns),
            pids: processes.clone().map(|it| it.info.pid).collect(),
            forked_pids: processes.filter(|it| it.is_fork()).map(|it| it.info.pid).collect(),
        };
        on_host.next_ns = on_host.next_ns.max(to_ns.saturating_add(1));
        (on_host, chosen)
    }

    /// Adds what the samplers have written since, as far as each one that is running has got.
    pub fn catch_up(&mut self, run: &Run, request: &Request) {
        for (host, name) in run.hosts.iter().enumerate() {
            let from_ns = self.gathered_until_ns(name);
            let lasts = run.samples.iter().filter(|it| it.info.host == *name);
            let lasts = lasts
                .filter_map(|it| Some((it.log.is_being_written, it.readings(from_ns).last()?.0)));
            let (running, ended): (Vec<_>, Vec<_>) = lasts.partition(|it| it.0);
            let Some((_, to_ns)) = running.into_iter().min().or(ended.into_iter().max()) else {
                continue;
            };
            let (on_host, chosen) = self.gather_on(run, host, request, to_ns);
            readings_on(&run.samples, name, from_ns)
                .for_each(|(time_ns, it)| on_host.add(time_ns, &it, &chosen));
        }
    }

    /// The host's samples before this time are all in here.
    pub fn gathered_until_ns(&self, host: &str) -> u64 {
        self.hosts.get(host).map_or(0, |it| it.next_ns)
    }

    /// Each host's PSS at its last sample, and at its peak.
    pub fn pss_bytes(&self) -> impl Iterator<Item = (&str, [u64; 2])> {
        self.hosts
            .iter()
            .filter_map(|(name, host)| Some((name.as_str(), host.pss.last_and_peak_bytes()?)))
    }

    /// Forgets the single readings of the processes that are no longer listed.
    pub fn keep_only_pids(&mut self, pids: &FastSet<u32>) {
        for host in self.hosts.values_mut() {
            host.by_pid.retain(|pid, _| pids.contains(pid));
            host.gpus
                .values_mut()
                .for_each(|gpu| gpu.so_far.by_pid.retain(|pid, _| pids.contains(pid)));
        }
    }

    pub fn finish(mut self, run: &Run) -> Sampled {
        let mut answer = Sampled::default();
        for (host, name) in run.hosts.iter().enumerate() {
            self.hosts.remove(name).into_iter().for_each(|it| it.finish(run, host, &mut answer));
        }
        answer
    }
}

impl OnHost {
    fn add(
        &mut self,
        time_ns: u64,
        sample: &Sample,
        Chosen { times_ns, pids, forked_pids }: &Chosen,
    ) {
        if pids.is_empty() || !times_ns.contains(&time_ns) {
            return;
        }
        let chosen = || sample.processes.iter().filter(|process| pids.contains(&process.pid));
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
        let readings = self.pss.add(time_ns, &all, |pid| forked_pids.contains(&pid), is_whole_job);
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
        for (uuid, gpu) in &mut self.gpus {
            if let Some(sample) = sample.gpus.iter().find(|sample| sample.uuid == *uuid) {
                gpu.add(time_ns, sample, pids);
            }
        }
    }

    fn finish(mut self, run: &Run, host: usize, answer: &mut Sampled) {
        let mean_rails = self.rails.map(|means| {
            let [gpu_mw, cpu_mw, cpu_and_gpu_mw, total_mw] = means.map(Mean::get);
            PowerRails { gpu_mw, cpu_mw, cpu_and_gpu_mw, total_mw }
        });
        let by_pid = self.by_pid.into_iter().map(|(pid, it)| (pid, it.readings)).collect();
        let sampled = SampledHost {
            host,
            mean_rails,
            pss: self.pss.peak(),
            by_pid,
            readings: self.readings.readings,
            ..self.so_far
        };
        answer.hosts.extend((sampled.sample_count > 0).then_some(sampled));
        let devices = run.devices.iter().enumerate().filter(|(_, device)| device.host == host);
        let gpus =
            devices.filter_map(|(at, it)| Some((at, self.gpus.remove(it.info.uuid.as_ref()?)?)));
        answer.gpus.extend(gpus.filter(|it| it.1.is_seen).map(|(position, gpu)| SampledGpu {
            gpu: position,
            mean_used_bytes: gpu.used_bytes.get(),
            mean_power_mw: gpu.power_mw.get(),
            readings: gpu.readings.readings,
            ..gpu.so_far
        }));
    }
}

impl OnGpu {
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
