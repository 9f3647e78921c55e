//! One traced TensorFlow step. Each allocator of a device is a layer, and each task a host.

mod decode;
mod schema;
mod text_format;

pub use decode::is_run_metadata;

use super::trace::{LOCAL_HOST, Trace};
use crate::log::LocalAccount;
use anyhow::{Result, ensure};
use memhook_format::note::{FIRST_NAMED_LAYER, Note};
use memhook_format::record::{Place, Record};
use schema::DeviceStepStats;
use std::collections::{BTreeMap, BTreeSet};

struct Delta {
    unix_us: u64,
    bytes: i64,
    stack: u64,
}

pub fn read(bytes: &[u8]) -> Result<Vec<Trace>> {
    let mut tasks = BTreeMap::<_, Vec<_>>::new();
    for stats in decode::devices(bytes)? {
        let mut memory = stats.node_stats.iter().flat_map(|node| &node.memory);
        if memory.any(|used| !used.allocation_records.is_empty()) {
            let (task, device) = split_name(&stats.device);
            tasks.entry(task).or_default().push((device, stats));
        }
    }
    ensure!(
        !tasks.is_empty(),
        "this TensorFlow RunMetadata holds no allocation records; \
         trace the step with RunOptions(trace_level=FULL_TRACE)"
    );
    tasks.iter().map(|(task, devices)| read_task(task, devices)).collect()
}

/// `/job:w/replica:0/task:2/device:GPU:1` is `gpu:1` on the host `job:w/replica:0/task:2`.
fn split_name(name: &str) -> (String, String) {
    let is_of_task =
        |part: &&str| ["job:", "replica:", "task:"].iter().any(|p| part.starts_with(p));
    let (task, device): (Vec<_>, Vec<_>) =
        name.split('/').filter(|part| !part.is_empty()).partition(is_of_task);
    let is_local = task.first().is_none_or(|job| *job == "job:localhost");
    let device = device.first().unwrap_or(&name).trim_start_matches("device:").to_lowercase();
    (if is_local { LOCAL_HOST.into() } else { task.join("/") }, device)
}

fn read_task(task: &str, devices: &[(String, DeviceStepStats)]) -> Result<Trace> {
    let mut trace = Trace::new("TensorFlow RunMetadata", task);
    trace.notice(
        "a RunMetadata covers one step: memory from before the step, such as variables, is not in it",
    );
    let mut accounts = BTreeMap::<_, Vec<_>>::new();
    for (device, stats) in devices {
        for node in &stats.node_stats {
            if node.all_start_micros > 0 {
                trace.cover(node.all_start_micros as u64);
            }
            for used in &node.memory {
                let stack = trace.operator(0, &node.node_name);
                for record in &used.allocation_records {
                    let (unix_us, bytes) = (record.alloc_micros.max(0) as u64, record.alloc_bytes);
                    let deltas = accounts.entry((device, &used.allocator_name)).or_default();
                    deltas.push(Delta { unix_us, bytes, stack });
                }
            }
        }
    }
    let mut next_layers = BTreeMap::new();
    for ((device, allocator), deltas) in accounts {
        let ordinal = device.strip_prefix("gpu:").and_then(|ordinal| ordinal.parse().ok());
        let place = ordinal.map_or(Place::Host, Place::Gpu);
        let next_layer = next_layers.entry(place).or_insert(FIRST_NAMED_LAYER);
        let layer = std::mem::replace(next_layer, *next_layer + 1);
        ensure!(
            LocalAccount::new(layer.into(), place).is_some(),
            "with {device}, this trace has more devices and allocators than memhook can tell apart; \
             trace fewer at once"
        );
        let name = if allocator.is_empty() { "unnamed".into() } else { allocator.clone() };
        let (device, place) = (device.clone(), place.code());
        trace.notes.push(Note::AccountName { layer, place, device, name });
        add_blocks(&mut trace, layer.into(), place, deltas);
    }
    Ok(trace)
}

/// Records have no addresses. A free is listed under the node that allocated, with the same size.
fn add_blocks(trace: &mut Trace, layer: u64, place: u64, mut deltas: Vec<Delta>) {
    const UNKNOWN_ADDRESS: u64 = 0;
    deltas.sort_by_key(|delta| delta.unix_us);
    let mut live = BTreeSet::new();
    for (address, Delta { unix_us, bytes: signed_bytes, stack }) in (1..).zip(deltas) {
        let bytes = signed_bytes.unsigned_abs();
        if signed_bytes > 0 {
            live.insert((bytes, stack, address));
            trace.event(unix_us, Record::TensorAlloc { layer, place, address, bytes, stack });
        } else if signed_bytes < 0 {
            let oldest =
                |first, last| live.range((bytes, first, 0)..=(bytes, last, u64::MAX)).next();
            let block = oldest(stack, stack).or_else(|| oldest(0, u64::MAX)).copied();
            let address =
                block.and_then(|block| live.take(&block)).map_or(UNKNOWN_ADDRESS, |b| b.2);
            trace.event(unix_us, Record::TensorFree { layer, place, address });
        }
    }
}
