//! The data from which the page draws its charts, and what was live at their moments.

use super::answer::device_name;
use super::command;
use crate::views::rows::shown_name;
use memhook_common::FastMap;
use memhook_common::units::shortened;
use memhook_engine::query::{
    Account, AccountHistory, Axis, DeviceLayers, Filters, Frame, Group, HolderTable, HolderTables,
    PartReport, Report, ShownFailure, StepRow, Summary, TableFrame,
};
use memhook_engine::run::Run;
use memhook_format::text::printable;
use serde_json::{Value, json};
use std::collections::BTreeMap;

const MAX_TEXT_CHARACTERS: usize = 300;
/// If a job has more steps, an evenly spread selection is kept, with the highest step.
const MAX_STEPS: usize = 4000;

/// The page knows these by their numbers.
#[derive(Clone, Copy)]
enum FrameKind {
    Native,
    Python,
    OwnPython,
    OwnNative,
    /// An operator, or a remark in place of frames.
    Note,
}

/// Each is stored once.
#[derive(Default)]
struct Texts {
    list: Vec<String>,
    ids: FastMap<String, u32>,
}

impl Texts {
    fn id(&mut self, text: &str) -> u32 {
        *self.ids.entry(printable(&shortened(text, MAX_TEXT_CHARACTERS))).or_insert_with_key(
            |text| {
                self.list.push(text.clone());
                self.list.len() as u32 - 1
            },
        )
    }
}

/// The largest lists are typed, as a `Value` takes 72 bytes for each number.
#[derive(serde::Serialize)]
pub struct Data<'a> {
    texts: Vec<String>,
    /// The function, the place, the kind and the source text.
    frames: Vec<[u32; 4]>,
    stacks: &'a [[u32; 2]],
    groups: Vec<GroupData>,
    scopes: Vec<Scope>,
}

#[derive(serde::Serialize)]
struct GroupData {
    stack: u32,
    line: u32,
    source: u32,
    function: u32,
    operator: u32,
    library: u32,
    /// Role, module, phase and shape.
    #[serde(skip_serializing_if = "Option::is_none")]
    of_tensor: Option<[u32; 4]>,
}

#[derive(serde::Serialize)]
struct Scope {
    devices: Vec<DeviceData>,
    #[serde(flatten)]
    rest: Value,
}

#[derive(serde::Serialize)]
struct DeviceData {
    layers: Vec<LayerData>,
    #[serde(flatten)]
    rest: Value,
}

/// Columns of small numbers compress best: buckets as steps, and times from their bucket's start.
#[derive(serde::Serialize)]
struct LayerData {
    bucket_steps: Vec<u64>,
    offsets_ns: Vec<u64>,
    totals: Vec<u64>,
    /// 1 for each moment that has the same time as later changes, so that `--at TIME` cannot name
    /// it.
    passing: Vec<u8>,
    /// For each change, its group, bytes and blocks.
    details: Vec<Option<Vec<i64>>>,
    #[serde(flatten)]
    rest: Value,
}

pub fn of<'a>(
    run: &Run,
    filters: &Filters,
    Report { parts, stacks: table, .. }: &'a Report,
) -> Data<'a> {
    let mut texts = Texts::default();
    let ids = |(label, source): &(_, Option<String>)| {
        [&shown_name(label), source.as_deref().unwrap_or_default()].map(|text| texts.id(text))
    };
    let names_and_sources: Vec<_> = table.labels.iter().map(ids).collect();
    let name = |label: u32| names_and_sources[label as usize][0];
    let frames = table.frames.iter().map(|(frame, source)| {
        let [function, place, kind] = match frame {
            TableFrame::Call(frame) => frame_data(frame, &mut texts),
            TableFrame::Note(label) => [name(*label), texts.id(""), FrameKind::Note as u32],
        };
        [function, place, kind, texts.id(source.as_deref().unwrap_or_default())]
    });
    let frames = frames.collect();
    let groups = table.groups.iter().map(
        |&Group { stack, line, function, operator, library, of_tensor }| {
            let [line, source] = names_and_sources[line as usize];
            let [function, operator, library] = [function, operator, library].map(name);
            let of_tensor = (of_tensor[0] != 0).then(|| of_tensor.map(name));
            GroupData { stack, line, source, function, operator, library, of_tensor }
        },
    );
    let scopes = parts.iter().map(|part| scope(run, filters, part, &mut texts)).collect();
    Data { texts: texts.list, frames, stacks: &table.nodes, groups: groups.collect(), scopes }
}

fn frame_data(frame: &Frame, texts: &mut Texts) -> [u32; 3] {
    let kind = match frame {
        Frame { is_own: true, binary: None, .. } => FrameKind::OwnPython,
        Frame { is_own: true, .. } => FrameKind::OwnNative,
        Frame { binary: None, file: Some(_), .. } => FrameKind::Python,
        Frame { binary: None, .. } if !frame.function.starts_with("0x") => FrameKind::Note,
        _ => FrameKind::Native,
    };
    let place = frame.location().or(frame.binary.clone()).unwrap_or_default();
    [texts.id(&frame.function), texts.id(&shown_name(&place.as_str().into())), kind as u32]
}

fn scope(run: &Run, filters: &Filters, part: &PartReport, texts: &mut Texts) -> Scope {
    let PartReport { summary, failures, axis, ranges, .. } = part;
    let drawn = part.devices.iter().filter(|device| device.is_drawn);
    let devices = drawn.map(|device| device_data(run, part, device, texts)).collect();
    let failure_json = |ShownFailure { about, .. }: &ShownFailure| {
        json!({
            "time_ns": about.failure.time_ns,
            "bytes": about.failure.bytes,
            "is_recovered": about.failure.is_recovered,
            "account": about.account_id,
        })
    };
    let range_owner = ranges.first().map(|range| {
        let process = &run.processes[range.process];
        printable(&format!("{}process {}", run.host_prefix(process.host), process.info.pid))
    });
    let ranges = ranges
        .iter()
        .map(|it| json!([it.start_ns, it.duration_ns, texts.id(&it.name), it.process]));
    let ranges: Vec<_> = ranges.collect();
    let phases = Vec::from_iter(
        part.phases.iter().map(|it| json!([it.start_ns, it.duration_ns, texts.id(&it.name)])),
    );
    let of_tensors = summary.tensors.as_ref().filter(|it| it.says_much());
    let tensor_account = of_tensors
        .and_then(|tensors| summary.accounts.iter().find(|it| it.account == tensors.account)?.id);
    let rest = json!({
        "command": command::of(run, filters, part.part),
        "whole_from_ns": run.whole_from_ns(),
        "is_simulated": run.is_simulated(),
        "tensor_account": tensor_account,
        "steps": steps_json(part),
        "step_count": part.steps.len(),
        "phases": phases,
        "from_ns": axis.from_ns,
        "to_ns": axis.to_ns,
        "bucket_ns": axis.bucket_ns,
        "bucket_count": axis.bucket_count(),
        "featured_account": summary.featured.as_ref().map(|featured| featured.id),
        "failures": failures.iter().map(failure_json).collect::<Vec<_>>(),
        "decisive_failure": failures.iter().position(|failure| failure.is_decisive),
        "ranges": ranges,
        "range_owner": range_owner,
        "range_count": part.range_count,
    });
    Scope { devices, rest }
}

fn steps_json(PartReport { steps, .. }: &PartReport) -> Vec<Value> {
    let highest = steps.iter().rev().max_by_key(|it| it.peak_bytes).map(|it| it.number);
    let stride = steps.len().div_ceil(MAX_STEPS);
    let shown =
        steps.iter().enumerate().filter(|(at, it)| at % stride == 0 || Some(it.number) == highest);
    let row = |(_, it): (usize, &StepRow)| {
        let times_ns = it.has_times.then_some([it.start_ns, it.end_ns, it.peak_time_ns]);
        json!([it.number, it.peak_bytes, it.peak_phase.name(), it.end_bytes, times_ns])
    };
    shown.map(row).collect()
}

fn device_data(
    run: &Run,
    part: &PartReport,
    device: &DeviceLayers,
    texts: &mut Texts,
) -> DeviceData {
    let (accounts, main) = (&part.summary.accounts, &part.summary.accounts[device.main]);
    let layers = accounts[device.layers.clone()].iter().filter_map(|layer| {
        let history = part.histories.get(&layer.id?)?;
        let rest = json!({
            "account": layer.id,
            "name": texts.id(&layer.account.layer_name),
            "is_headline": layer.id == main.id,
            "is_approximate": layer.is_approximate,
            "flags": command::account_flags(run, &part.summary, &layer.account),
            "peak": history.peak,
            "at_failures": history.at_failures,
            "holders": part.holders.get(&layer.id?).map(|tables| holders_json(tables, texts)),
        });
        Some(layer_data(history, part.axis, rest))
    });
    let layers = layers.collect();
    let is_here = |&at: &usize| part.failures[at].about.account.is_on_device_of(&main.account);
    let rest = json!({
        "name": texts.id(&device_name(run, main)),
        "capacity_bytes": main.account.gpu.and_then(|gpu| run.devices[gpu].info.capacity_bytes),
        "sampled": sampled_json(&part.summary, &main.account, part.axis),
        "failures": (0..part.failures.len()).filter(is_here).collect::<Vec<_>>(),
    });
    DeviceData { layers, rest }
}

fn holders_json(HolderTables { tables, of_points }: &HolderTables, texts: &mut Texts) -> Value {
    let table = |HolderTable { census_times_ns, rows }: &HolderTable| {
        let rows = rows.iter().map(|it| [texts.id(&it.label.name).into(), it.bytes, it.blocks]);
        json!({"times_ns": census_times_ns, "rows": Vec::from_iter(rows)})
    };
    json!({"tables": Vec::from_iter(tables.iter().map(table)), "of_moments": of_points})
}

fn layer_data(
    AccountHistory { points, .. }: &AccountHistory,
    axis: Axis,
    rest: Value,
) -> LayerData {
    let mut previous_bucket = 0;
    let steps =
        points.iter().map(|it| it.bucket - std::mem::replace(&mut previous_bucket, it.bucket));
    let details = points.iter().map(|point| {
        Some(
            point
                .details
                .as_ref()?
                .iter()
                .flat_map(|it| [it.group.into(), it.bytes, it.blocks])
                .collect(),
        )
    });
    LayerData {
        bucket_steps: steps.collect(),
        offsets_ns: points
            .iter()
            .map(|it| it.time_ns.saturating_sub(axis.start_ns(it.bucket)))
            .collect(),
        totals: points.iter().map(|point| point.total_bytes).collect(),
        passing: points.iter().map(|point| point.is_passing.into()).collect(),
        details: details.collect(),
        rest,
    }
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
        let on_host = summary.sampled_hosts.iter().filter(|sampled| sampled.host == account.host);
        let readings = on_host.flat_map(|it| &it.readings).map(|it| (it.time_ns, it.rss_bytes));
        return series("resident (RSS)", readings.collect()).into_iter().collect();
    }
    let sampled = account.gpu.and_then(|gpu| summary.gpus[gpu].sampled.as_ref());
    let readings = || sampled.iter().flat_map(|sampled| &sampled.readings);
    let ours = series("these processes", readings().map(|it| (it.time_ns, it.own_bytes)).collect());
    ours.into_iter()
        .chain(series("whole device", readings().map(|it| (it.time_ns, it.used_bytes)).collect()))
        .collect()
}
