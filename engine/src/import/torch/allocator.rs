//! Follows one GPU's history through the allocator's segments, to find each block's true size.

use super::rounding::Rounding;
use super::snapshot::{Action, Block, Device, Segment, Span};
use crate::import::trace::Trace;
use memhook_common::FastMap;
use memhook_format::record::{CudaMemory, KeySpace, Layer, Place, Record};
use std::collections::{BTreeMap, BTreeSet};

const TORCH: u64 = Layer::Torch as u64;

pub struct Allocator<'a> {
    trace: &'a mut Trace,
    rounding: &'a Rounding,
    device: &'a Device,
    place: u64,
    unix_us: u64,
    /// Expandable segments are mapped and unmapped in different pieces, so all are cut here.
    cuts: BTreeSet<u64>,
    segments: BTreeMap<u64, Segment>,
    blocks: BTreeMap<u64, Block>,
    allocated_bytes: u64,
    reserved_bytes: u64,
}

/// How well a history matches the state that was dumped with it.
pub struct Coverage {
    pub starts_late: bool,
    pub ends_as_dumped: bool,
}

impl<'a> Allocator<'a> {
    pub fn new(trace: &'a mut Trace, rounding: &'a Rounding, device: &'a Device, gpu: u16) -> Self {
        let is_mapping = |action| {
            [Action::Reserve { is_expandable: true }, Action::Release { is_expandable: true }]
                .contains(&action)
        };
        let mappings = device.history.iter().filter(|entry| is_mapping(entry.action));
        Self {
            trace,
            rounding,
            device,
            place: Place::Gpu(gpu).code(),
            unix_us: 0,
            cuts: mappings.flat_map(|entry| [entry.span.address, entry.span.end()]).collect(),
            segments: BTreeMap::new(),
            blocks: BTreeMap::new(),
            allocated_bytes: 0,
            reserved_bytes: 0,
        }
    }

    /// Entries without a time are set 1 µs apart.
    pub fn replay(mut self, start_unix_us: u64) -> Coverage {
        let device = self.device;
        self.unix_us = start_unix_us;
        let starts_late = self.set_scene();
        let has_completions = device.history.iter().any(|e| e.action == Action::CompleteFree);
        let dumped_bytes = self.sizes_from_dump();
        for (position, entry) in device.history.iter().enumerate() {
            let span = entry.span;
            self.unix_us = entry.unix_us.map_or(self.unix_us + 1, |time| time.max(self.unix_us));
            match entry.action {
                Action::Allocate => {
                    let bytes = dumped_bytes.get(&position).copied();
                    let bytes = bytes.unwrap_or_else(|| self.block_bytes(span));
                    self.allocate(Span { bytes, ..span });
                }
                Action::RequestFree if has_completions => {
                    self.request_free(span.address, span.stack)
                }
                Action::RequestFree | Action::CompleteFree => {
                    self.request_free(span.address, span.stack);
                    self.blocks.remove(&span.address);
                }
                Action::Reserve { is_expandable } => {
                    let pieces = self.pieces(Segment { span, is_expandable });
                    pieces.into_iter().for_each(|piece| self.reserve(piece));
                }
                Action::Release { .. } => self.release(span),
                Action::OutOfMemory => {
                    let (Span { bytes, stack, .. }, place) = (span, self.place);
                    self.record(Record::Failure {
                        layer: TORCH,
                        place,
                        bytes,
                        stack,
                        api: b"tensor",
                        flags: 0,
                    });
                }
            }
        }
        let allocated = device.last_blocks.iter().filter(|block| block.is_allocated);
        let dumped = (
            allocated.map(|block| block.span.bytes).fold(0, u64::saturating_add),
            device.last_segments.iter().map(|s| s.span.bytes).fold(0, u64::saturating_add),
        );
        Coverage {
            starts_late,
            ends_as_dumped: dumped == (self.allocated_bytes, self.reserved_bytes),
        }
    }

    fn pieces(&self, segment: Segment) -> Vec<Segment> {
        let span = segment.span;
        let cuts = self.cuts.range(span.address..span.end()).filter(|_| segment.is_expandable);
        let edges: Vec<_> =
            [span.address].into_iter().chain(cuts.copied()).chain([span.end()]).collect();
        let piece = |edges: &[u64]| Segment {
            span: Span { address: edges[0], bytes: edges[1] - edges[0], ..span },
            ..segment
        };
        edges.windows(2).map(piece).filter(|piece| piece.span.bytes > 0).collect()
    }

    /// Undoes the history on the dumped state, and enters what is left. True if anything is.
    fn set_scene(&mut self) -> bool {
        let dumped = self.device.last_segments.iter().flat_map(|&segment| self.pieces(segment));
        let mut segments: BTreeMap<_, _> =
            dumped.map(|piece| (piece.span.address, piece)).collect();
        // With whether the size is the block's, and not only the request.
        let mut blocks: BTreeMap<_, _> = self
            .device
            .last_blocks
            .iter()
            .map(|&block| (block.span.address, (block, true)))
            .collect();
        for entry in self.device.history.iter().rev() {
            let span = entry.span;
            match entry.action {
                Action::Allocate => _ = blocks.remove(&span.address),
                Action::RequestFree | Action::CompleteFree => {
                    let unknown =
                        (Block { span: Span { stack: 0, ..span }, is_allocated: true }, false);
                    blocks.entry(span.address).or_insert(unknown).0.is_allocated = true;
                }
                Action::Reserve { .. } => _ = take_within(&mut segments, span),
                Action::Release { is_expandable } => {
                    let pieces =
                        self.pieces(Segment { span: Span { stack: 0, ..span }, is_expandable });
                    segments.extend(pieces.into_iter().map(|piece| (piece.span.address, piece)));
                }
                Action::OutOfMemory => {}
            }
        }
        segments.values().for_each(|&segment| self.reserve(segment));
        // From the top down, as a block's size depends on where the next one starts.
        for &(block @ Block { span, is_allocated }, is_exact) in blocks.values().rev() {
            let bytes = if is_exact { span.bytes } else { self.block_bytes(span) };
            if is_allocated {
                self.allocate(Span { bytes, ..span });
            } else {
                self.blocks.insert(span.address, block);
            }
        }
        !(segments.is_empty() && blocks.is_empty())
    }

    /// The sizes of the blocks that were dumped, by the position of the entry that made each.
    fn sizes_from_dump(&self) -> FastMap<usize, u64> {
        let mut unmatched: FastMap<_, _> = self
            .device
            .last_blocks
            .iter()
            .map(|block| (block.span.address, block.span.bytes))
            .collect();
        let entries = self.device.history.iter().enumerate().rev();
        entries
            .filter(|(_, entry)| entry.action == Action::Allocate)
            .filter_map(|(position, entry)| {
                Some((position, unmatched.remove(&entry.span.address)?))
            })
            .collect()
    }

    fn block_bytes(&self, request: Span) -> u64 {
        let segment = self.segments.range(..=request.address).next_back().map(|found| found.1);
        let room_bytes = segment.filter(|segment| !segment.is_expandable).and_then(|segment| {
            let next_block = self.blocks.range(request.address + 1..).next().map(|found| *found.0);
            next_block.unwrap_or(u64::MAX).min(segment.span.end()).checked_sub(request.address)
        });
        self.rounding.block_bytes(request.bytes, room_bytes)
    }

    fn record(&mut self, record: Record<&'static [u8]>) {
        self.trace.event(self.unix_us, record);
    }

    fn record_totals(&mut self) {
        let Self { place, allocated_bytes, reserved_bytes, .. } = *self;
        self.record(Record::TensorTotals { layer: TORCH, place, allocated_bytes, reserved_bytes });
    }

    fn allocate(&mut self, span @ Span { address, bytes, stack }: Span) {
        self.request_free(address, 0);
        self.blocks.insert(address, Block { span, is_allocated: true });
        self.allocated_bytes = self.allocated_bytes.wrapping_add(bytes);
        self.record(Record::TensorAlloc { layer: TORCH, place: self.place, address, bytes, stack });
    }

    fn request_free(&mut self, address: u64, stack: u64) {
        if let Some(block) = self.blocks.get_mut(&address).filter(|block| block.is_allocated) {
            block.is_allocated = false;
            self.allocated_bytes = self.allocated_bytes.wrapping_sub(block.span.bytes);
            let record = Record::TensorFree { layer: TORCH, place: self.place, address };
            self.trace.free(self.unix_us, record, stack);
        }
    }

    fn reserve(&mut self, segment: Segment) {
        let (Span { address, bytes, stack }, place) = (segment.span, self.place);
        let api: &[u8] = if segment.is_expandable { b"cuMemCreate" } else { b"cudaMalloc" };
        let memory = CudaMemory::Handle as u64;
        self.segments.insert(address, segment);
        self.reserved_bytes = self.reserved_bytes.wrapping_add(bytes);
        self.record(Record::CudaAlloc {
            key: address,
            bytes,
            memory,
            place,
            context: 0,
            pool: 0,
            stack,
            api,
        });
        self.record_totals();
    }

    fn release(&mut self, span: Span) {
        for Span { address, bytes, .. } in take_within(&mut self.segments, span) {
            self.reserved_bytes = self.reserved_bytes.wrapping_sub(bytes);
            self.record(Record::CudaFree { key: address, space: KeySpace::Handle as u64 });
        }
        self.record_totals();
    }
}

fn take_within(segments: &mut BTreeMap<u64, Segment>, span: Span) -> Vec<Span> {
    let within: Vec<_> =
        segments.range(span.address..span.end()).map(|found| found.1.span).collect();
    within.iter().for_each(|span| _ = segments.remove(&span.address));
    within
}
