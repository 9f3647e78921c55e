//! What a GPU's peak is made of: tensors, the framework's cache, and the rest.

use super::sampled::Sampled;
use crate::replay::{Burst, Gauge, Kind, Observer, Step};
use crate::run::Run;
use memhook_format::record::{Layer, Place};
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Split {
    pub time_ns: u64,
    pub driver_bytes: u64,
    all_tensor_bytes: u64,
    gauges: [u64; Gauge::ALL.len()],
}

impl Split {
    /// Without those whose memory was taken from under them.
    pub fn tensor_bytes(&self) -> u64 {
        self.all_tensor_bytes.saturating_sub(self.gauges[Gauge::Unbacked as usize])
    }

    /// In blocks that have held tensors, but in no tensor now.
    pub fn cached_bytes(&self) -> u64 {
        self.gauges[Gauge::UnderTensors as usize].saturating_sub(self.tensor_bytes())
    }

    pub fn other_bytes(&self) -> u64 {
        self.driver_bytes.saturating_sub(self.tensor_bytes() + self.cached_bytes())
    }

    /// Held by CUDA's pools beyond what was asked of them, and so not part of `driver_bytes`.
    pub fn pool_slack_bytes(&self) -> u64 {
        self.gauges[Gauge::Reserved as usize].saturating_sub(self.gauges[Gauge::FromPools as usize])
    }
}

/// A sample this close to a change may have been read on either side of it.
const SETTLING_NS: u64 = 5_000_000;

#[derive(Default, Serialize, Deserialize)]
struct Gpu {
    /// See `Run::gpu_identity`.
    identity: String,
    now: Split,
    fullest: Split,
    /// When `hooked_bytes` last changed.
    changed_ns: u64,
    sample_times_ns: Vec<u64>,
    /// For each sample time that has passed: `hooked_bytes`, and whether it was steady then.
    at_samples: Vec<(u64, bool)>,
}

/// For each GPU, the moment with the most tensors among those when its `driver` total is highest.
#[derive(Default, Serialize, Deserialize)]
pub struct Splits {
    /// By position in `Run::devices`.
    gpus: Vec<Gpu>,
}

impl Splits {
    /// Takes the run's GPUs, and the samples to watch for. New ones from before `now_ns` come too late.
    pub fn watch_for(&mut self, run: &Run, sampled: &Sampled, now_ns: u64) {
        let mut known = std::mem::take(&mut self.gpus);
        for position in 0..run.devices.len() {
            let identity = run.gpu_identity(position);
            let same = known.extract_if(.., |it| it.identity == identity).next();
            let mut gpu = same.unwrap_or(Gpu { identity, ..Gpu::default() });
            let readings = sampled.gpu(position).into_iter().flat_map(|sampled| &sampled.readings);
            let mut times_ns: Vec<_> = readings.map(|reading| reading.time_ns).collect();
            times_ns.retain(|it| *it >= now_ns || gpu.sample_times_ns.binary_search(it).is_ok());
            times_ns.sort_unstable();
            let seen =
                |it| gpu.at_samples.get(gpu.sample_times_ns.binary_search(it).ok()?).copied();
            gpu.at_samples = times_ns.iter().map_while(seen).collect();
            self.gpus.push(Gpu { sample_times_ns: times_ns, ..gpu });
        }
    }

    pub fn of(&self, gpu: usize) -> Option<Split> {
        Some(self.gpus[gpu].fullest).filter(|split| split.driver_bytes > 0)
    }

    /// What the hooks account for at a sample's time, and whether that was steady.
    pub fn hooked_at(&self, gpu: usize, sample_time_ns: u64) -> Option<(u64, bool)> {
        let Gpu { sample_times_ns, at_samples, .. } = &self.gpus[gpu];
        at_samples.get(sample_times_ns.binary_search(&sample_time_ns).ok()?).copied()
    }

    fn step_on_gpu(&mut self, step: &Step) {
        let (account, time_ns) = (&step.accounts.list[step.account], step.change.time_ns);
        let Some(Gpu { now, fullest, changed_ns, sample_times_ns, at_samples, .. }) =
            account.gpu.map(|gpu| &mut self.gpus[gpu])
        else {
            return;
        };
        let hooked_bytes = now.driver_bytes + now.pool_slack_bytes();
        let figure = match (account.layer, step.change.kind) {
            (Some(Layer::Driver), Kind::Gauge(gauge))
            | (_, Kind::Gauge(gauge @ Gauge::Unbacked)) => &mut now.gauges[gauge as usize],
            (Some(Layer::Driver), _) => &mut now.driver_bytes,
            (_, Kind::Gauge(_)) => return,
            _ if account.is_framework() => &mut now.all_tensor_bytes,
            _ => return,
        };
        *figure = figure.wrapping_add_signed(step.change.delta_bytes);
        now.time_ns = time_ns;
        let fullness = |split: &Split| {
            let reserved_bytes = split.gauges[Gauge::Reserved as usize];
            (split.driver_bytes, split.tensor_bytes(), reserved_bytes, split.cached_bytes())
        };
        if fullness(now) > fullness(fullest) {
            *fullest = *now;
        }
        if hooked_bytes != now.driver_bytes + now.pool_slack_bytes() {
            let passed = sample_times_ns[at_samples.len()..]
                .iter()
                .take_while(|&&sample_ns| sample_ns < time_ns);
            at_samples.extend(passed.map(|&sample_ns| {
                (
                    hooked_bytes,
                    (*changed_ns + SETTLING_NS..time_ns.saturating_sub(SETTLING_NS))
                        .contains(&sample_ns),
                )
            }));
            *changed_ns = time_ns;
        }
    }
}

impl Observer for Splits {
    #[inline(always)]
    fn step(&mut self, step: &Step) {
        if step.change.account.place() != Place::Host {
            self.step_on_gpu(step);
        }
    }

    fn burst(&mut self, _: &Burst) {}

    fn open_window(&mut self, time_ns: u64) {
        self.gpus.iter_mut().for_each(|gpu| gpu.fullest = Split { time_ns, ..gpu.now });
    }
}
