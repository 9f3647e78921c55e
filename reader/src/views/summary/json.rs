//! `summary --json`

use super::memory_map;
use crate::views::{JSON_SCHEMA, findings};
use memhook_engine::query::{
    AccountSummary, FailureSummary, GpuSummary, ProcessSummary, Summary, Verdict,
};
use memhook_engine::run::{Device, Ended, Run};
use serde_json::{Value, json};

pub fn to_json(run: &Run, summary: &Summary) -> Value {
    let [out_of_memory, killed_for_memory] = verdict_json(summary);
    let gpus = run.devices.iter().zip(&summary.gpus).filter(|(_, gpu)| !gpu.has_only_context);
    json!({
        "schema": JSON_SCHEMA,
        "simulated": run.is_simulated(),
        "whole_from_ns": run.whole_from_ns(),
        "duration_ns": summary.end_ns,
        "findings": summary.findings.iter().map(|it| findings::to_json(run, it)).collect::<Vec<_>>(),
        "accounts": summary.accounts.iter().map(|it| account_json(run, it)).collect::<Vec<_>>(),
        "processes": summary.processes.iter().map(|it| process_json(run, it)).collect::<Vec<_>>(),
        "folded_process_count": run.folded_count(),
        "out_of_memory": out_of_memory,
        "killed_for_memory": killed_for_memory,
        "tensors": summary.tensors.as_ref().map(|it| super::tensors::to_json(run, it)),
        "gpus": gpus.map(|(device, gpu)| gpu_json(run, device, gpu)).collect::<Vec<_>>(),
        "hosts": (0..run.hosts.len()).map(|host| host_json(run, summary, host)).collect::<Vec<_>>(),
        "warnings": summary.warnings,
    })
}

fn account_json(run: &Run, summary: &AccountSummary) -> Value {
    let AccountSummary { account, device, figures, mean_bytes, is_approximate, .. } = summary;
    json!({
        "host": run.hosts[account.host],
        "device": device,
        "uuid": account.gpu.and_then(|gpu| run.devices[gpu].info.uuid.as_ref()),
        "layer": account.layer_name,
        "peak_bytes": figures.peak_bytes,
        "approximate": is_approximate,
        "peak_time_ns": figures.peak_time_ns,
        "mean_bytes": mean_bytes,
        "end_bytes": figures.end_bytes,
        "reserved_peak_bytes": figures.reserved_peak_bytes,
        "cached_at_peak_bytes": figures.cached_at_peak_bytes().filter(|_| account.is_framework()),
        "estimated_bytes": figures.estimated_bytes,
        "unbacked_bytes": figures.unbacked_bytes,
        "allocations": figures.allocations,
        "frees": figures.frees,
        "allocated_bytes": figures.allocated_bytes,
        "anomalies": figures.anomalies,
    })
}

fn process_json(run: &Run, summary: &ProcessSummary) -> Value {
    let process = &run.processes[summary.id];
    let failures =
        summary.failures.iter().map(|FailureSummary { failure, account, device, .. }| {
            json!({
                "device": device,
                "layer": account.layer_name,
                "bytes": failure.bytes,
                "time_ns": failure.time_ns,
                "recovered": failure.is_recovered,
            })
        });
    json!({
        "id": summary.id,
        "parent": process.parent,
        "pid": process.info.pid,
        "host": process.info.host,
        "rank": process.rank(),
        "command": process.info.command,
        "ended": process.ended().json_name(),
        "exit_status": if let Ended::Exit(status) = process.ended() { Some(status) } else { None },
        "signal": if let Ended::CutOff(signal) = process.ended() { signal } else { None },
        "start_ns": process.start_ns,
        "end_ns": summary.end_ns,
        "complete": summary.is_complete,
        "accounts": summary.accounts.iter().map(|it| account_json(run, it)).collect::<Vec<_>>(),
        "failures": failures.collect::<Vec<_>>(),
    })
}

fn gpu_json(
    run: &Run,
    device: &Device,
    GpuSummary { split, unseen, sampled, .. }: &GpuSummary,
) -> Value {
    let split = split.map(|split| {
        json!({
            "time_ns": split.time_ns,
            "tensor_bytes": split.tensor_bytes(),
            "cached_bytes": split.cached_bytes(),
            "other_cuda_bytes": split.other_bytes(),
            "pool_slack_bytes": split.pool_slack_bytes(),
            "sampled_unseen_bytes": unseen.unhooked_bytes,
            "sampled_other_processes_bytes": unseen.other_processes_bytes,
        })
    });
    let sampled = sampled.as_ref().map(|sampled| {
        json!({
            "process_peak_bytes": sampled.readings.iter().filter_map(|reading| reading.own_bytes).max(),
            "most_used_bytes": sampled.most_used_bytes,
            "least_free_bytes": sampled.least_free_bytes,
            "mean_used_bytes": sampled.mean_used_bytes,
            "mean_power_mw": sampled.mean_power_mw,
            "peak_power_mw": sampled.peak_power_mw,
        })
    });
    json!({
        "host": run.hosts[device.host],
        "device": format!("cuda:{}", device.ordinal),
        "uuid": device.info.uuid,
        "name": device.info.name,
        "capacity_bytes": device.info.capacity_bytes,
        "at_peak": split,
        "sampled": sampled,
    })
}

fn host_json(run: &Run, summary: &Summary, host: usize) -> Value {
    let sampled =
        summary.sampled_hosts.iter().find(|sampled| sampled.host == host).map(|sampled| {
            json!({
                "samples": sampled.sample_count,
                "pss_peak_bytes": sampled.pss.as_ref().map(|it| it.bytes()),
                "pss_parts": summary.host_memory.iter().find(|it| it.host == host).map(memory_map::parts_json),
                "rss_peak_bytes": sampled.fullest.rss_bytes,
                "rss_anonymous_bytes": sampled.fullest.anonymous_bytes,
                "rss_file_bytes": sampled.fullest.file_bytes,
                "rss_shared_bytes": sampled.fullest.shared_bytes,
                "cgroup_limit_bytes": sampled.fullest.cgroup_limit_bytes,
                "mean_power": sampled.mean_rails,
            })
        });
    json!({"host": run.hosts[host], "sampled": sampled})
}

/// One of the two is null.
fn verdict_json(summary: &Summary) -> [Option<Value>; 2] {
    match &summary.verdict {
        Some(Verdict::OutOfMemory(found, _)) => {
            let found = json!({
                "process": found.process,
                "device": found.account.device,
                "layer": found.account.layer_name,
                "bytes": found.failure.bytes,
                "time_ns": found.failure.time_ns,
                "held_bytes": found.failure.held_bytes,
                "cached_bytes": found.cached_bytes(),
                "cause": found.cause().map(|cause| cause.json_name()),
                "advice": Value::from_iter(summary.remedies.iter().map(super::verdict::remedy_json)),
            });
            [Some(found), None]
        }
        Some(Verdict::KilledForMemory(killed)) => {
            let killed = json!({
                "process": killed.process,
                "rss_peak_bytes": killed.rss_peak_bytes,
                "cgroup_limit_bytes": killed.cgroup_limit_bytes,
            });
            [None, Some(killed)]
        }
        None => [None, None],
    }
}
