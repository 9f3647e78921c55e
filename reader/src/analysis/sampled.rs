//! What the samples say about the chosen processes. Every figure here is sampled, none exact.

use crate::replay::Request;
use crate::run::Run;
use memhook_format::note::{GpuSample, PowerRails, ProcessSample, Sample};
use std::collections::HashSet;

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
    pub mean_rails: Option<PowerRails>,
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
    pub readings: Vec<GpuReading>,
}

#[derive(Default)]
pub struct Sampled {
    pub hosts: Vec<SampledHost>,
    pub gpus: Vec<SampledGpu>,
}

fn mean(values: impl Iterator<Item = Option<u64>>) -> Option<u64> {
    let (sum, count) = values
        .flatten()
        .fold((0u128, 0), |(sum, count), value| (sum + u128::from(value), count + 1));
    sum.checked_div(count).map(|mean| mean as u64)
}

/// Unknown if there is nothing to add.
fn sum(values: impl Iterator<Item = Option<u64>>) -> Option<u64> {
    values.flatten().reduce(u64::saturating_add)
}

impl Sampled {
    pub fn of(run: &Run, request: &Request) -> Self {
        let mut sampled = Self::default();
        for (host, name) in run.hosts.iter().enumerate() {
            let chosen = request.processes.iter().map(|&process| &run.processes[process]);
            let pids: HashSet<u32> = chosen
                .filter(|process| process.host == host)
                .map(|process| process.info.pid)
                .collect();
            let on_host = run
                .samples
                .iter()
                .filter(|samples| samples.info.host == *name)
                .flat_map(|samples| &samples.readings);
            let readings: Vec<_> = on_host
                .filter(|(time_ns, _)| (request.from_ns..=request.to_ns).contains(time_ns))
                .collect();
            if readings.is_empty() || pids.is_empty() {
                continue;
            }
            sampled.hosts.push(of_host(host, &readings, &pids));
            for (gpu, device) in
                run.devices.iter().enumerate().filter(|(_, device)| device.host == host)
            {
                let is_device =
                    |sample: &&GpuSample| Some(&sample.uuid) == device.info.uuid.as_ref();
                let samples: Vec<_> = readings
                    .iter()
                    .filter_map(|(time_ns, sample)| {
                        Some((*time_ns, sample.gpus.iter().find(is_device)?))
                    })
                    .collect();
                sampled.gpus.extend((!samples.is_empty()).then(|| of_gpu(gpu, &samples, &pids)));
            }
        }
        sampled
    }

    pub fn gpu(&self, gpu: usize) -> Option<&SampledGpu> {
        self.gpus.iter().find(|sampled| sampled.gpu == gpu)
    }
}

fn of_host(host: usize, readings: &[&(u64, Sample)], pids: &HashSet<u32>) -> SampledHost {
    let totals = readings.iter().map(|(_, sample)| {
        let chosen = || sample.processes.iter().filter(|process| pids.contains(&process.pid));
        ProcessSample {
            pid: 0,
            rss_bytes: sum(chosen().map(|process| process.rss_bytes)),
            anonymous_bytes: sum(chosen().map(|process| process.anonymous_bytes)),
            file_bytes: sum(chosen().map(|process| process.file_bytes)),
            shared_bytes: sum(chosen().map(|process| process.shared_bytes)),
            cgroup_limit_bytes: chosen().filter_map(|process| process.cgroup_limit_bytes).min(),
        }
    });
    let totals: Vec<_> = totals.collect();
    let fullest = totals.iter().zip(readings).max_by_key(|(total, _)| total.rss_bytes);
    let in_fullest = fullest.iter().flat_map(|(_, (_, sample))| &sample.processes);
    let process_count = in_fullest.filter(|process| pids.contains(&process.pid)).count();
    let rails = || readings.iter().filter_map(|(_, sample)| sample.rails);
    SampledHost {
        host,
        readings: readings
            .iter()
            .zip(&totals)
            .map(|((time_ns, sample), total)| HostReading {
                time_ns: *time_ns,
                rss_bytes: total.rss_bytes,
                power_mw: sample.rails.and_then(|rails| rails.total_mw),
            })
            .collect(),
        fullest: fullest.map(|(total, _)| total.clone()).unwrap_or_default(),
        process_count,
        mean_rails: rails().next().map(|_| PowerRails {
            gpu_mw: mean(rails().map(|rails| rails.gpu_mw)),
            cpu_mw: mean(rails().map(|rails| rails.cpu_mw)),
            cpu_and_gpu_mw: mean(rails().map(|rails| rails.cpu_and_gpu_mw)),
            total_mw: mean(rails().map(|rails| rails.total_mw)),
        }),
    }
}

fn of_gpu(gpu: usize, samples: &[(u64, &GpuSample)], pids: &HashSet<u32>) -> SampledGpu {
    let all = || samples.iter().map(|(_, sample)| sample);
    let ours = |sample: &GpuSample| {
        sum(sample.processes.iter().map(|&(pid, bytes)| pids.contains(&pid).then_some(bytes)))
    };
    SampledGpu {
        gpu,
        most_used_bytes: all().filter_map(|sample| sample.used_bytes).max(),
        least_free_bytes: all().filter_map(|sample| sample.free_bytes).min(),
        mean_used_bytes: mean(all().map(|sample| sample.used_bytes)),
        mean_power_mw: mean(all().map(|sample| sample.power_mw)),
        peak_power_mw: all().filter_map(|sample| sample.power_mw).max(),
        readings: samples
            .iter()
            .map(|&(time_ns, sample)| GpuReading {
                time_ns,
                used_bytes: sample.used_bytes,
                own_bytes: ours(sample),
                power_mw: sample.power_mw,
            })
            .collect(),
    }
}
