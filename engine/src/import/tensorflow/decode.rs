//! A `RunMetadata`, or its `step_stats` alone, from either of protobuf's forms.

use super::schema::{
    AllocationRecord, AllocatorMemoryUsed, DeviceStepStats, NodeExecStats, RunMetadata, StepStats,
};
use super::text_format::Parser;
use anyhow::{Result, anyhow};
use memhook_format::text;
use prost::Message;
use std::borrow::Cow;

const FIRST_FIELDS: [&[u8]; 6] = [
    b"step_stats",
    b"dev_stats",
    b"cost_graph",
    b"partition_graphs",
    b"function_graphs",
    b"session_metadata",
];
/// Field 1, with a length.
const FIRST_FIELD_TAG: u8 = 0x0A;
const RUN_METADATA_DEPTH: usize = 3;
const STEP_STATS_DEPTH: usize = 2;

pub fn is_run_metadata(head: &[u8]) -> bool {
    is_text(head) || depth_of_device_name(head).is_some()
}

fn is_text(bytes: &[u8]) -> bool {
    FIRST_FIELDS.contains(&Parser::new(to_utf8(bytes).as_bytes()).word())
}

/// Windows tools put a byte-order mark first, and PowerShell's `>` writes UTF-16.
fn to_utf8(bytes: &[u8]) -> Cow<'_, str> {
    encoding_rs::UTF_8.decode(bytes).0
}

/// The binary form has no signature, but opens with nested first fields down to a device's name.
fn depth_of_device_name(mut bytes: &[u8]) -> Option<usize> {
    for depth in 1..=RUN_METADATA_DEPTH {
        bytes = bytes.strip_prefix(&[FIRST_FIELD_TAG])?;
        prost::decode_length_delimiter(&mut bytes).ok()?;
        if depth >= STEP_STATS_DEPTH && bytes.starts_with(b"/") {
            return Some(depth);
        }
    }
    None
}

pub fn devices(bytes: &[u8]) -> Result<Vec<DeviceStepStats>> {
    let step = match depth_of_device_name(bytes) {
        None => return devices_of_text(to_utf8(bytes).as_bytes()),
        Some(STEP_STATS_DEPTH) => StepStats::decode(bytes),
        Some(_) => RunMetadata::decode(bytes).map(|run| run.step_stats.unwrap_or_default()),
    };
    let refusal = |_| anyhow!("this TensorFlow RunMetadata was cut or is damaged; copy it again");
    Ok(step.map_err(refusal)?.dev_stats)
}

fn devices_of_text(text: &[u8]) -> Result<Vec<DeviceStepStats>> {
    let mut devices = Vec::new();
    let mut step_field = |parser: &mut Parser, name: &[u8]| match name {
        b"dev_stats" => device(parser).map(|device| devices.push(device)),
        _ => parser.skip(),
    };
    Parser::new(text).document(|parser, name| match name {
        b"step_stats" => parser.message(&mut step_field),
        _ => step_field(parser, name),
    })?;
    Ok(devices)
}

fn device(parser: &mut Parser) -> Result<DeviceStepStats> {
    let mut stats = DeviceStepStats::default();
    parser.message(|parser, name| match name {
        b"device" => parser.string().map(|name| stats.device = text::from_bytes(&name)),
        b"node_stats" => node(parser).map(|node| stats.node_stats.push(node)),
        _ => parser.skip(),
    })?;
    Ok(stats)
}

fn node(parser: &mut Parser) -> Result<NodeExecStats> {
    let mut stats = NodeExecStats::default();
    parser.message(|parser, name| match name {
        b"node_name" => parser.string().map(|name| stats.node_name = name),
        b"all_start_micros" => parser.integer().map(|micros| stats.all_start_micros = micros),
        b"memory" => memory(parser).map(|memory| stats.memory.push(memory)),
        _ => parser.skip(),
    })?;
    Ok(stats)
}

fn memory(parser: &mut Parser) -> Result<AllocatorMemoryUsed> {
    let mut used = AllocatorMemoryUsed::default();
    parser.message(|parser, name| match name {
        b"allocator_name" => {
            parser.string().map(|name| used.allocator_name = text::from_bytes(&name))
        }
        b"allocation_records" => record(parser).map(|record| used.allocation_records.push(record)),
        _ => parser.skip(),
    })?;
    Ok(used)
}

fn record(parser: &mut Parser) -> Result<AllocationRecord> {
    let mut record = AllocationRecord::default();
    parser.message(|parser, name| match name {
        b"alloc_micros" => parser.integer().map(|micros| record.alloc_micros = micros),
        b"alloc_bytes" => parser.integer().map(|bytes| record.alloc_bytes = bytes),
        _ => parser.skip(),
    })?;
    Ok(record)
}
