//! `stray_context`: a context on a GPU where its process holds no memory.

use super::{Finding, MIB, Problem};
use crate::analysis::SampledGpu;
use crate::names::{Key, Namer};
use crate::query::sources::Sources;
use crate::replay::Account;
use std::collections::BTreeMap;

/// PyTorch takes a segment of 2 MiB for the one small tensor with which a process touches a device.
const TOKEN_BYTES: u64 = 4 * MIB;

/// By position in `Run::devices`, the most that a process has had in any layer.
fn peaks_by_gpu(sources: &Sources, process: usize) -> BTreeMap<usize, u64> {
    let mut peaks = BTreeMap::<usize, u64>::new();
    for (account, figures) in sources.totals.of_process(process) {
        if let Some(gpu) = sources.account(process, *account).gpu {
            let peak = peaks.entry(gpu).or_default();
            *peak = figures.peak_bytes.max(*peak);
        }
    }
    peaks
}

/// Each GPU where the process has a context, with that one's origin. Only samples show one that the
/// runtime has made by a route of its own.
fn contexts(sources: &Sources, process: usize) -> BTreeMap<usize, Option<u32>> {
    let about = &sources.run.processes[process];
    let sampled = sources.samples.iter().flat_map(|(sampled, _)| &sampled.gpus);
    // The samples of a pid are those of its last image too.
    let is_listed = |it: &&SampledGpu| {
        about.successor.is_none()
            && sources.run.devices[it.gpu].host == about.host
            && it.by_pid.contains_key(&about.info.pid)
    };
    let hooked = sources.processes[&process]
        .evidence
        .contexts
        .iter()
        .rev()
        .filter_map(|context| Some((context.gpu(about)?, Some(context.origin))));
    sampled.filter(is_listed).map(|it| (it.gpu, None)).chain(hooked).collect()
}

/// Another process that runs at the same time has real work on that GPU.
fn is_needed_by_another(sources: &Sources, process: usize, gpu: usize) -> bool {
    let start_ns = |id: usize| sources.run.processes[id].start_ns;
    sources.processes.iter().any(|(&other, so_far)| {
        let overlaps = start_ns(other) < sources.processes[&process].time_ns
            && start_ns(process) < so_far.time_ns;
        overlaps && peaks_by_gpu(sources, other).get(&gpu) > Some(&TOKEN_BYTES)
    })
}

pub fn stray_contexts(sources: &Sources, process: usize, namer: &mut Namer) -> Vec<Finding> {
    let (about, peaks) = (&sources.run.processes[process], peaks_by_gpu(sources, process));
    let works_elsewhere = peaks.values().any(|&bytes| bytes > TOKEN_BYTES);
    let stray = contexts(sources, process).into_iter().filter_map(|(gpu, origin)| {
        let held_bytes = peaks.get(&gpu).copied().unwrap_or(0);
        // A program that needs little of the one GPU that it has does no harm.
        let is_stray = match works_elsewhere {
            true => held_bytes <= TOKEN_BYTES,
            false => held_bytes == 0 && is_needed_by_another(sources, process, gpu),
        };
        (is_stray && sources.processes[&process].is_complete).then_some(())?;
        let label = origin.map(|origin| namer.label(sources.of(process), origin, Key::Line));
        let line = label.map(|label| sources.row(namer, process, label));
        let finding = Finding::new(
            Problem::StrayContext,
            Account::driver_of(sources.run, gpu),
            process,
            0,
            line,
        );
        let sampled_bytes =
            sources.samples.and_then(|(sampled, _)| sampled.gpu(gpu)?.by_pid.get(&about.info.pid));
        let bytes = sampled_bytes.map(|it| it.saturating_sub(held_bytes)).filter(|&it| it > 0);
        Some(Finding { bytes, ..finding })
    });
    stray.collect()
}
