//! `summary --json`

use super::{Entry, Summary};
use crate::analysis::OutOfMemory;
use crate::replay::{Account, Failure};
use crate::run::Ended;
use crate::views::JSON_SCHEMA;
use serde_json::{Value, json};

impl Summary<'_> {
    pub fn to_json(&self, warnings: &[String]) -> Value {
        let run = self.run;
        json!({
            "schema": JSON_SCHEMA,
            "duration_ns": self.replayed.end_ns,
            "accounts": self.entries().iter().map(|entry| self.account_json(entry)).collect::<Vec<_>>(),
            "processes": self.replayed.outcomes.keys().map(|&process| self.process_json(process)).collect::<Vec<_>>(),
            "out_of_memory": self.out_of_memory().map(|found| out_of_memory_json(&found)),
            "gpus": (0..run.devices.len()).map(|gpu| self.gpu_json(gpu)).collect::<Vec<_>>(),
            "hosts": (0..run.hosts.len()).map(|host| self.host_json(host)).collect::<Vec<_>>(),
            "warnings": warnings,
        })
    }

    fn account_json(&self, Entry { account, figures, mean_bytes, .. }: &Entry) -> Value {
        json!({
            "host": self.run.hosts[account.host],
            "device": account.device,
            "uuid": account.gpu.and_then(|gpu| self.run.devices[gpu].info.uuid.as_ref()),
            "layer": account.layer_name,
            "peak_bytes": figures.peak_bytes,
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

    fn process_json(&self, id: usize) -> Value {
        let (process, outcome) = (&self.run.processes[id], &self.replayed.outcomes[&id]);
        let is_chosen = |failure: &&Failure| {
            failure.time_ns >= self.request.from_ns
                && self
                    .filter
                    .matches(self.run, &Account::merged(self.run, process, failure.account))
        };
        let failures = outcome.failures.iter().filter(is_chosen).map(|failure| {
            let account = Account::own(self.run, process, failure.account);
            json!({
                "device": account.device, "layer": account.layer_name, "bytes": failure.bytes,
                "time_ns": failure.time_ns, "recovered": failure.is_recovered,
            })
        });
        json!({
            "id": id,
            "parent": process.parent,
            "pid": process.info.pid,
            "host": process.info.host,
            "rank": process.rank(),
            "command": process.info.command,
            "ended": process.ended().json_name(),
            "exit_status": if let Ended::Exit(status) = process.ended() { Some(status) } else { None },
            "signal": if let Ended::CutOff(signal) = process.ended() { signal } else { None },
            "start_ns": process.start_ns,
            "end_ns": outcome.end_ns,
            "complete": outcome.is_complete,
            "accounts": self.entries_of(id).iter().map(|entry| self.account_json(entry)).collect::<Vec<_>>(),
            "failures": failures.collect::<Vec<_>>(),
        })
    }

    fn gpu_json(&self, gpu: usize) -> Value {
        let device = &self.run.devices[gpu];
        let split = self.splits.of(gpu).map(|split| {
            let unseen = self.unseen(gpu, &split);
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
        let sampled = self.sampled.gpu(gpu).map(|sampled| {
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
            "host": self.run.hosts[device.host],
            "device": format!("cuda:{}", device.ordinal),
            "uuid": device.info.uuid,
            "name": device.info.name,
            "capacity_bytes": device.info.capacity_bytes,
            "at_peak": split,
            "sampled": sampled,
        })
    }

    fn host_json(&self, host: usize) -> Value {
        let sampled =
            self.sampled.hosts.iter().find(|sampled| sampled.host == host).map(|sampled| {
                json!({
                    "samples": sampled.readings.len(),
                    "rss_peak_bytes": sampled.fullest.rss_bytes,
                    "rss_anonymous_bytes": sampled.fullest.anonymous_bytes,
                    "rss_file_bytes": sampled.fullest.file_bytes,
                    "rss_shared_bytes": sampled.fullest.shared_bytes,
                    "cgroup_limit_bytes": sampled.fullest.cgroup_limit_bytes,
                    "mean_power": sampled.mean_rails,
                })
            });
        json!({"host": self.run.hosts[host], "sampled": sampled})
    }
}

fn out_of_memory_json(found: &OutOfMemory) -> Value {
    json!({
        "process": found.process,
        "device": found.account.device,
        "layer": found.account.layer_name,
        "bytes": found.failure.bytes,
        "time_ns": found.failure.time_ns,
        "held_bytes": found.failure.held_bytes,
        "cached_bytes": found.cached_bytes(),
        "cause": found.cause().map(|cause| cause.json_name()),
    })
}
