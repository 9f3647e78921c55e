//! Turns a lane's full chunk into a frame, and gives the lane an empty slot.

use super::channel::{Channel, Flag, Queue};
use super::log_file::LogFile;
use crate::raw::compressor::Compressor;
use crate::raw::journal::Slot;
use crossbeam_channel::{Receiver, Sender};
use memhook_format::chunk;
use memhook_format::frame::{FrameHeader, FrameKind};
use memhook_format::header::LossCause;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicUsize};

const MAX_SPARES: usize = 8;
const MAX_CHUNKS_TO_SKIP: u32 = 31;
/// A chunk that took this long to fill is always compressed, as that adds well under 1% to the
/// time.
const SLOW_CHUNK_NS: u64 = 100_000_000;

/// Decides when to skip compression. A chunk that hardly shrinks is also the slowest kind to
/// compress. So each time that happens, more of the following chunks are written as they are.
pub struct Backoff {
    /// Compression was worth it if the chunk shrank to at most this many quarters of its size.
    max_quarters: usize,
    chunks_to_skip: u32,
    next_to_skip: u32,
}

impl Backoff {
    /// Heap events fill chunks ten times as fast as any others, so with them compression must save
    /// more to be worth its time.
    pub fn new(records_host: bool) -> Self {
        Self { max_quarters: if records_host { 2 } else { 3 }, chunks_to_skip: 0, next_to_skip: 0 }
    }

    fn skips(&mut self) -> bool {
        self.chunks_to_skip.checked_sub(1).map(|fewer| self.chunks_to_skip = fewer).is_some()
    }

    fn note(&mut self, plain_bytes: usize, compressed_bytes: usize) {
        (self.chunks_to_skip, self.next_to_skip) =
            match compressed_bytes <= plain_bytes / 4 * self.max_quarters {
                true => (0, 0),
                false => (self.next_to_skip, (self.next_to_skip + 1).min(MAX_CHUNKS_TO_SKIP)),
            };
    }
}

/// An empty slot, with a compressor. A lane swaps its full slot for this one and goes on, while the
/// `Spare` carries the full chunk through the channel.
struct Spare {
    slot: Slot,
    compressor: Compressor,
    is_compressed: bool,
}

pub struct ChunkWriter {
    channel: Channel<(Sender<Spare>, Receiver<Spare>), AtomicBool>,
    spare_count: AtomicUsize,
}

impl ChunkWriter {
    pub fn new() -> Self {
        let queue = || crossbeam_channel::bounded(MAX_SPARES);
        let channel =
            Channel { full: queue(), empty: queue(), is_flushing: AtomicBool::new(false) };
        Self { channel, spare_count: AtomicUsize::new(0) }
    }

    /// Leaves `slot` free for another chunk. Signals must be blocked: a handler that entered the
    /// channel in the middle of a send would wait for ever.
    pub fn ship(
        &self,
        log: &LogFile,
        slot: &mut Slot,
        backoff: &mut Backoff,
        filled_in_ns: u64,
    ) -> Result<(), LossCause> {
        let spare = || self.channel.empty.try_recv().or_else(|| self.new_spare(log));
        let spare = (filled_in_ns >= SLOW_CHUNK_NS || !backoff.skips()).then(spare).flatten();
        let Some(mut spare) = spare else { return write_chunk(log, slot, None) };
        std::mem::swap(slot, &mut spare.slot);
        let chunk = spare.slot.chunk();
        let compressed_bytes = spare.compressor.compress(chunk).unwrap_or(usize::MAX);
        spare.is_compressed = compressed_bytes < chunk.len();
        backoff.note(chunk.len(), compressed_bytes);
        self.channel.send(spare, |spare| {
            let compressed = spare.is_compressed.then(|| spare.compressor.output());
            write_chunk(log, &mut spare.slot, compressed)
                .map_err(|cause| log.give_up(cause))
                .is_ok()
        });
        Ok(())
    }

    fn new_spare(&self, log: &LogFile) -> Option<Spare> {
        let one_more = |count| (count < MAX_SPARES).then_some(count + 1);
        self.spare_count.fetch_update(Relaxed, Relaxed, one_more).ok()?;
        let mut slot = log.new_slot().ok()?;
        Some(Spare { compressor: Compressor::new(slot.room().len())?, slot, is_compressed: false })
    }
}

pub fn write_chunk(
    log: &LogFile,
    slot: &mut Slot,
    compressed: Option<&[u8]>,
) -> Result<(), LossCause> {
    let (kind, payload) = match compressed {
        Some(compressed) => (FrameKind::ZstdChunk, compressed),
        None => (FrameKind::PlainChunk, slot.chunk()),
    };
    let first_stamp = chunk::first_stamp(slot.chunk()).unwrap_or(0);
    log.append(
        &FrameHeader { chunk: slot.id(), first_stamp, ..FrameHeader::new(kind, payload) },
        payload,
    )?;
    slot.clear();
    Ok(())
}

impl<T> Queue<T> for (Sender<T>, Receiver<T>) {
    fn try_send(&self, spare: T) -> Result<(), T> {
        self.0.try_send(spare).map_err(|refused| refused.into_inner())
    }

    fn try_recv(&self) -> Option<T> {
        self.1.try_recv().ok()
    }

    fn length(&self) -> usize {
        self.1.len()
    }
}

impl Flag for AtomicBool {
    fn try_take(&self) -> bool {
        self.compare_exchange(false, true, Acquire, Relaxed).is_ok()
    }

    fn release(&self) {
        self.store(false, Release);
    }
}
