//! What a snapshot says of each GPU: its history, and its state when it was dumped.

use super::pickle::{Pickle, Value};
use super::stacks::Stacks;
use crate::import::trace::Trace;
use anyhow::{Context, Result, ensure};
use std::collections::BTreeMap;

/// Addresses and sizes stay below this, so their sums cannot overflow.
const MAX_FIGURE: u64 = 1 << 60;
/// PyTorch numbers devices with a signed byte.
const MAX_DEVICES: u64 = 128;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Action {
    Allocate,
    /// The tensor is gone, but another stream may still use its block.
    RequestFree,
    CompleteFree,
    Reserve {
        is_expandable: bool,
    },
    Release {
        is_expandable: bool,
    },
    OutOfMemory,
}

#[derive(Clone, Copy)]
pub struct Span {
    pub address: u64,
    pub bytes: u64,
    pub stack: u64,
}

impl Span {
    pub fn end(&self) -> u64 {
        self.address + self.bytes
    }
}

pub struct Entry {
    pub action: Action,
    /// A tensor's size is what was asked for, not that of its block.
    pub span: Span,
    pub unix_us: Option<u64>,
}

#[derive(Clone, Copy)]
pub struct Segment {
    pub span: Span,
    pub is_expandable: bool,
}

#[derive(Clone, Copy)]
pub struct Block {
    pub span: Span,
    /// If not, it waits for another stream.
    pub is_allocated: bool,
}

#[derive(Default)]
pub struct Device {
    pub history: Vec<Entry>,
    pub last_segments: Vec<Segment>,
    pub last_blocks: Vec<Block>,
}

struct Reader<'a> {
    pickle: &'a Pickle<'a>,
    stacks: Stacks<'a>,
}

/// `torch.cuda.memory_snapshot()` gives the list of segments alone.
pub fn devices(pickle: &Pickle, root: Value, trace: &mut Trace) -> Result<BTreeMap<u16, Device>> {
    let is_segment = |item: &Value| pickle.number(*item, "total_size").is_some();
    let is_bare = pickle.items(root).first().is_some_and(is_segment);
    let segments = if is_bare { root } else { pickle.field(root, "segments") };
    ensure!(
        matches!(segments, Value::List(_)),
        "this pickle is no PyTorch memory snapshot, as it lists no segments; \
         write one with torch.cuda.memory._dump_snapshot"
    );
    let mut reader = Reader { pickle, stacks: Stacks::new(pickle, trace) };
    let mut devices = BTreeMap::<u16, Device>::new();
    // A list that stands in several places would let a small file describe endless work.
    let mut seen = std::collections::HashSet::new();
    let mut items_once = |list| if seen.insert(list) { pickle.items(list) } else { &[] };
    for &segment in pickle.items(segments) {
        let ordinal = pickle.number(segment, "device").unwrap_or(0);
        ensure!(ordinal < MAX_DEVICES, "this snapshot names GPU {ordinal}; dump it again");
        let blocks = items_once(pickle.field(segment, "blocks"));
        reader.add_segment(devices.entry(ordinal as u16).or_default(), segment, blocks)?;
    }
    let histories = pickle.items(pickle.field(root, "device_traces"));
    for (ordinal, &history) in (0..MAX_DEVICES as u16).zip(histories) {
        for &entry in items_once(history) {
            if let Some(entry) = reader.entry(entry)? {
                devices.entry(ordinal).or_default().history.push(entry);
            }
        }
    }
    Ok(devices)
}

impl Reader<'_> {
    fn figure(&self, dict: Value, key: &str) -> Result<u64> {
        self.pickle.number(dict, key).filter(|&figure| figure < MAX_FIGURE).with_context(|| {
            format!("a record of this snapshot has no valid \"{key}\"; dump it again")
        })
    }

    fn span(&mut self, dict: Value, address: u64, size_key: &str) -> Result<Span> {
        let bytes = self.figure(dict, size_key)?;
        Ok(Span { address, bytes, stack: self.stacks.of(dict) })
    }

    fn add_segment(&mut self, device: &mut Device, segment: Value, blocks: &[Value]) -> Result<()> {
        let mut address = self.figure(segment, "address")?;
        let is_expandable = self.pickle.number(segment, "is_expandable") == Some(1);
        let span = self.span(segment, address, "total_size")?;
        device.last_segments.push(Segment { span, is_expandable });
        // Older releases give blocks no address, but all list them in order.
        for &block in blocks {
            let span = self.span(block, address, "size")?;
            address = span.end().min(MAX_FIGURE);
            let state = self.pickle.text(self.pickle.field(block, "state"));
            if state != b"inactive" {
                device.last_blocks.push(Block { span, is_allocated: state == b"active_allocated" });
            }
        }
        Ok(())
    }

    /// `None` for an entry that changes no memory.
    fn entry(&mut self, entry: Value) -> Result<Option<Entry>> {
        let action = match self.pickle.text(self.pickle.field(entry, "action")) {
            b"alloc" => Action::Allocate,
            b"free_requested" => Action::RequestFree,
            b"free_completed" | b"free" => Action::CompleteFree,
            b"segment_alloc" => Action::Reserve { is_expandable: false },
            b"segment_map" => Action::Reserve { is_expandable: true },
            b"segment_free" => Action::Release { is_expandable: false },
            b"segment_unmap" => Action::Release { is_expandable: true },
            b"oom" => Action::OutOfMemory,
            _ => return Ok(None),
        };
        let address = if action == Action::OutOfMemory { 0 } else { self.figure(entry, "addr")? };
        let span = self.span(entry, address, "size")?;
        let unix_us = self.pickle.number(entry, "time_us");
        Ok((span.bytes > 0).then_some(Entry { action, span, unix_us }))
    }
}
