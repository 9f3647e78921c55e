//! `stray_context`: a context on a GPU where its process holds no memory.

use super::{Finding, MIB, Problem};
use crate::log::LocalAccount;
use crate::names::{Key, Namer};
use crate::query::sources::Sources;
use memhook_format::record::{Layer, Place};

/// PyTorch takes a segment of 2 MiB for the one small tensor with which a process touches a device.
const TOKEN_BYTES: u64 = 4 * MIB;

/// The positions in `Run::devices` of the GPUs where a process has held more than a token.
fn used_gpus(sources: &Sources, process: usize) -> Vec<usize> {
    let used = sources
        .totals
        .of_process(process)
        .iter()
        .filter(|(_, figures)| figures.peak_bytes > TOKEN_BYTES);
    used.filter_map(|&(account, _)| sources.account(process, account).gpu).collect()
}

pub fn stray_contexts(sources: &Sources, process: usize, namer: &mut Namer) -> Vec<Finding> {
    let (contexts, mut findings) =
        (&sources.processes[&process].evidence.contexts, Vec::<Finding>::new());
    for context in contexts.iter().filter(|it| matches!(it.place, Place::Gpu(_))) {
        let Some(local) = LocalAccount::new(Layer::Driver as u64, context.place) else { continue };
        let (account, used) = (sources.account(process, local), used_gpus(sources, process));
        let Some(gpu) = account.gpu.filter(|gpu| !used.contains(gpu)) else { continue };
        // A program that has its one GPU to itself and needs little of it does no harm. Nor does one of
        // several that take turns on it with a few small tensors each.
        let is_needed_by_another = || {
            sources.peak_bytes(process, local) == 0
                && sources.processes.keys().any(|&other| {
                    let (this, that) = (sources.processes[&process], sources.processes[&other]);
                    let overlaps = sources.run.processes[other].start_ns < this.time_ns
                        && sources.run.processes[process].start_ns < that.time_ns;
                    overlaps && used_gpus(sources, other).contains(&gpu)
                })
        };
        if (used.is_empty() && !is_needed_by_another())
            || findings.iter().any(|it| it.account == account)
        {
            continue;
        }
        let label = namer.label(sources.of(process), context.origin, Key::Line);
        let finding = Finding::new(
            Problem::StrayContext,
            account,
            process,
            0,
            Some(sources.row(namer, process, label)),
        );
        let pid = sources.run.processes[process].info.pid;
        let sampled_bytes =
            sources.samples.and_then(|(sampled, _)| sampled.gpu(gpu)?.by_pid.get(&pid).copied());
        let bytes = sampled_bytes
            .map(|it| it.saturating_sub(sources.peak_bytes(process, local)))
            .filter(|&it| it > 0);
        findings.push(Finding { bytes, ..finding });
    }
    findings
}
