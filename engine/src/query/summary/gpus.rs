//! Sets a GPU's exact figures beside the sampled ones: what nvidia-smi shows is made of.

use crate::analysis::{GpuReading, SampledGpu, Split, Splits};
use crate::replay::Replayed;
use crate::run::Run;

#[derive(Debug, Default)]
pub struct GpuSummary {
    /// At its `driver` peak, if it had one.
    pub split: Option<Split>,
    pub unseen: Unseen,
    pub sampled: Option<SampledGpu>,
    /// The run has had a context there, and has never asked for memory.
    pub has_only_context: bool,
}

/// The parts of a GPU's use that only samples can give. `None` is unknown.
#[derive(Debug, Default)]
pub struct Unseen {
    pub unhooked_bytes: Option<u64>,
    pub other_processes_bytes: Option<u64>,
}

pub fn summarise(
    run: &Run,
    replayed: &Replayed,
    splits: &Splits,
    sampled: Vec<SampledGpu>,
) -> Vec<GpuSummary> {
    let has_context = |gpu: usize| {
        replayed.outcomes.iter().any(|(&process, outcome)| {
            outcome.evidence.contexts.iter().any(|it| it.gpu(&run.processes[process]) == Some(gpu))
        })
    };
    let of_gpu = |gpu| GpuSummary {
        split: splits.of(gpu),
        has_only_context: replayed.accounts.list.iter().all(|it| it.gpu != Some(gpu))
            && has_context(gpu),
        ..GpuSummary::default()
    };
    let mut gpus: Vec<_> = (0..run.devices.len()).map(of_gpu).collect();
    for sampled in sampled {
        let gpu = &mut gpus[sampled.gpu];
        gpu.unseen =
            gpu.split.and_then(|split| unseen(splits, &sampled, split)).unwrap_or_default();
        gpu.sampled = Some(sampled);
    }
    gpus
}

/// A sample is not taken at the peak, so each is set against the hooks' total at its own time.
fn unseen(splits: &Splits, sampled: &SampledGpu, split: Split) -> Option<Unseen> {
    let comparable = sampled.readings.iter().filter_map(|reading| {
        let GpuReading { time_ns, used_bytes, own_bytes, .. } = *reading;
        let (hooked_bytes, is_steady) = splits.hooked_at(sampled.gpu, time_ns)?;
        let unhooked_bytes = own_bytes?.checked_sub(hooked_bytes)?;
        let other_processes_bytes = used_bytes.and_then(|used| used.checked_sub(own_bytes?));
        let distance = (
            hooked_bytes == 0,
            !is_steady,
            time_ns < split.time_ns,
            time_ns.abs_diff(split.time_ns),
        );
        Some((distance, Unseen { unhooked_bytes: Some(unhooked_bytes), other_processes_bytes }))
    });
    comparable.min_by_key(|(distance, _)| *distance).map(|(_, unseen)| unseen)
}
