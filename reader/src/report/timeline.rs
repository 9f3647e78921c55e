//! The data from which the page draws one scope's charts, and what was live at their moments.

use super::Budget;
use super::history::{Followed, History};
use super::scopes::Device;
use super::sites::Sites;
use super::track::Axis;
use crate::names::Namer;
use crate::replay::{Account, Detail, Failure, replay};
use crate::views::summary::Summary;
use serde_json::{Value, json};
use std::cmp::Reverse;
use std::collections::BTreeMap;

const MAX_BUCKETS: usize = 16_384;
const MIN_BUCKETS: usize = 128;
const MAX_FAILURES: usize = 20;
/// Origins are summed into sites only after the replay, which needs room for more meanwhile.
const DELTAS_IN_REPLAY: usize = 1 << 20;

/// A failure and its process.
pub type Failed<'a> = (usize, &'a Failure);

/// In order of time: the one that the verdict names, then the latest, those for good first.
/// Also tells how many there are in all.
pub fn shown_failures<'a>(summary: &'a Summary) -> (Vec<Failed<'a>>, usize) {
    let outcomes = summary.replayed.outcomes.iter();
    let mut failures: Vec<Failed> = outcomes
        .flat_map(|(&process, outcome)| outcome.failures.iter().map(move |it| (process, it)))
        .collect();
    failures.retain(|&failed| {
        failed.1.time_ns >= summary.request.from_ns
            && summary.filter.matches(summary.run, &failed_account(summary, failed))
    });
    let (count, decisive) = (failures.len(), decisive_failure(summary));
    failures.sort_by_key(|&(process, failure)| {
        let is_decisive = decisive == Some((process, failure.number));
        Reverse((is_decisive, !failure.is_recovered, failure.time_ns))
    });
    failures.truncate(MAX_FAILURES);
    failures.sort_by_key(|&(process, failure)| (failure.time_ns, process, failure.number));
    (failures, count)
}

fn decisive_failure(summary: &Summary) -> Option<(usize, u64)> {
    summary.out_of_memory().map(|found| (found.process, found.failure.number))
}

pub fn failed_account(summary: &Summary, (process, failure): Failed) -> Account {
    Account::merged(summary.run, &summary.run.processes[process], failure.account)
}

pub fn to_json(
    summary: &Summary,
    devices: &[Device],
    namer: &mut Namer,
    sites: &mut Sites,
    budget: Budget,
) -> Value {
    let (run, replayed) = (summary.run, &summary.replayed);
    let drawn: Vec<_> = devices.iter().filter(|device| device.is_drawn).collect();
    let accounts: Vec<_> =
        drawn.iter().flat_map(|device| &device.layers).filter_map(|entry| entry.id).collect();
    let per_track = budget.divided(accounts.len());
    let start_ns = replayed.outcomes.keys().map(|&process| run.processes[process].start_ns).min();
    let axis = Axis::new(
        summary.request.from_ns.max(start_ns.unwrap_or(0)),
        replayed.end_ns,
        per_track.moments.clamp(MIN_BUCKETS, MAX_BUCKETS),
    );
    let (failures, _) = shown_failures(summary);
    let failure_ids: Vec<_> = failures.iter().map(|(process, it)| (*process, it.number)).collect();
    let decisive = failure_ids.iter().position(|&id| Some(id) == decisive_failure(summary));
    let mut history = History::new(axis, &accounts, failure_ids, DELTAS_IN_REPLAY, budget.ranges);
    let detail = Detail { range_events: true, ..Detail::default() };
    let with_ranges = replay(run, &summary.request.with(detail), &mut history);

    let mut tracks = BTreeMap::new();
    for followed in &mut history.followed {
        followed.track.pin(axis.to_ns);
        sites.name(followed, replayed, namer, per_track.stack_nodes);
        followed.track.thin_to(per_track.deltas);
        tracks.insert(followed.account, track_json(followed, axis));
    }
    let mut device_json = |device: &&Device| {
        let account = &device.headline().account;
        let layers = device.layers.iter().filter_map(|entry| {
            let mut layer = tracks.remove(&entry.id?)?;
            layer["name"] = sites.text(&entry.account.layer_name).into();
            layer["is_headline"] = (entry.id == device.headline().id).into();
            Some(layer)
        });
        let layers: Vec<_> = layers.collect();
        let is_here = |&at: &usize| failed_account(summary, failures[at]).is_on_device_of(account);
        json!({
            "name": sites.text(&device.name),
            "capacity_bytes": account.gpu.and_then(|gpu| run.devices[gpu].info.capacity_bytes),
            "layers": layers,
            "sampled": sampled_json(summary, account, axis),
            "failures": (0..failures.len()).filter(is_here).collect::<Vec<_>>(),
        })
    };
    let devices: Vec<_> = drawn.iter().map(&mut device_json).collect();
    let failure_json = |&(process, failure): &Failed| {
        json!({
            "time_ns": failure.time_ns,
            "bytes": failure.bytes,
            "is_recovered": failure.is_recovered,
            "account": replayed.accounts.find(process, failure.account),
        })
    };
    let mut ranges: Vec<_> = history.longest_ranges.into_iter().map(|range| range.0).collect();
    ranges.sort_by_key(|range| (range.start_ns, Reverse(range.duration_ns), range.range));
    let range_owner = ranges.first().map(|range| {
        let process = &run.processes[range.process];
        format!("{}process {}", run.host_prefix(process.host), process.info.pid)
    });
    let ranges = ranges.iter().map(|range| {
        let origins = with_ranges.origins(range.process);
        let name = sites.text(origins.names.get(origins.ranges.get(range.range).name));
        json!([range.start_ns, range.duration_ns, name, range.process])
    });
    json!({
        "from_ns": axis.from_ns,
        "to_ns": axis.to_ns,
        "bucket_ns": axis.bucket_ns,
        "bucket_count": axis.bucket_count(),
        "devices": devices,
        "featured_account": summary.featured_account(),
        "failures": failures.iter().map(failure_json).collect::<Vec<_>>(),
        "decisive_failure": decisive,
        "ranges": ranges.collect::<Vec<_>>(),
        "range_owner": range_owner.map(|owner| memhook_format::text::printable(&owner)),
        "range_count": history.range_count,
    })
}

/// Columns of small numbers compress best: buckets as steps, and times from their bucket's start.
fn track_json(Followed { account, track, at_failures, .. }: &Followed, axis: Axis) -> Value {
    let (moments, mut previous_bucket) = (&track.moments, 0);
    let bucket_steps = moments
        .iter()
        .map(|moment| moment.bucket - std::mem::replace(&mut previous_bucket, moment.bucket));
    let offsets = moments.iter().map(|it| it.time_ns.saturating_sub(axis.start_ns(it.bucket)));
    let details = moments.iter().map(|moment| {
        let deltas = moment.details.as_ref()?.iter();
        Some(deltas.flat_map(|it| [it.site.into(), it.bytes, it.blocks]).collect::<Vec<i64>>())
    });
    json!({
        "account": account,
        "bucket_steps": bucket_steps.collect::<Vec<_>>(),
        "offsets_ns": offsets.collect::<Vec<_>>(),
        "totals": moments.iter().map(|moment| moment.total_bytes).collect::<Vec<_>>(),
        "details": details.collect::<Vec<_>>(),
        "peak": track.peak(),
        "at_failures": at_failures,
    })
}

/// Each sampled figure of a device, as the highest reading of each bucket that has one.
fn sampled_json(summary: &Summary, account: &Account, axis: Axis) -> Vec<Value> {
    let series = |name: &str, readings: Vec<(u64, Option<u64>)>| {
        let mut highest = BTreeMap::<u64, u64>::new();
        for (time_ns, bytes) in readings {
            if let Some(bytes) = bytes.filter(|_| (axis.from_ns..=axis.to_ns).contains(&time_ns)) {
                let known = highest.entry(axis.bucket(time_ns)).or_default();
                *known = bytes.max(*known);
            }
        }
        let (buckets, totals): (Vec<_>, Vec<_>) = highest.into_iter().unzip();
        (!buckets.is_empty()).then(|| json!({"name": name, "buckets": buckets, "totals": totals}))
    };
    if !account.is_on_gpu() {
        let on_host = summary.sampled.hosts.iter().filter(|sampled| sampled.host == account.host);
        let readings = on_host.flat_map(|it| &it.readings).map(|it| (it.time_ns, it.rss_bytes));
        return series("resident (RSS)", readings.collect()).into_iter().collect();
    }
    let sampled = account.gpu.and_then(|gpu| summary.sampled.gpu(gpu));
    let readings = || sampled.iter().flat_map(|sampled| &sampled.readings);
    let ours = series("these processes", readings().map(|it| (it.time_ns, it.own_bytes)).collect());
    ours.into_iter()
        .chain(series("whole device", readings().map(|it| (it.time_ns, it.used_bytes)).collect()))
        .collect()
}
