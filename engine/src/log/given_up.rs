//! The frames that a bounded run gives up, and how a log is opened around their holes.

use super::index::Chunk;
use super::{LogError, LogIndex, Position, Storage};
use memhook_format::chunk::ChunkId;
use memhook_format::frame::{FRAME_HEADER_BYTES, FrameHeader};
use memhook_format::header::{Field, Header};
use memhook_format::note::Note;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::ops::Range;

/// Zeros in a log may also be a frame that is still being written, so holes are listed.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct GivenUp {
    /// Each one's end, by its start. Neighbours are joined.
    holes: BTreeMap<u64, u64>,
    frame_count: u64,
}

impl GivenUp {
    pub fn bytes(&self) -> u64 {
        self.holes.iter().map(|(start, end)| end - start).sum()
    }

    pub fn holes_from(&self, offset: u64) -> Vec<Range<u64>> {
        self.holes.range(offset..).map(|(&start, &end)| start..end).collect()
    }

    fn add(&mut self, payload_offset: u64, frame: &FrameHeader) {
        let start = payload_offset - FRAME_HEADER_BYTES as u64;
        let end = start + frame.span_bytes();
        let end = self.holes.remove(&end).unwrap_or(end);
        let before = self.holes.range(..start).next_back().filter(|hole| *hole.1 == start);
        self.holes.insert(before.map_or(start, |hole| *hole.0), end);
        self.frame_count += 1;
    }
}

/// In buffered mode, the copies of unfinished chunks that the recorder writes about once a second.
#[derive(Clone, Default)]
pub(super) struct Saves {
    /// By the offset of its payload, each one's length and chunk.
    frames: BTreeMap<u64, (usize, ChunkId)>,
    /// By lane.
    last_stamps: BTreeMap<u32, u64>,
    /// Once a lane is saved again, its save before that is surely whole for all lanes.
    whole_until_stamp: u64,
}

impl Saves {
    pub fn add(&mut self, offset: u64, length: usize, id: ChunkId, last_stamp: u64) {
        if self.frames.insert(offset, (length, id)).is_none() {
            let earlier = self.last_stamps.insert(id.lane, last_stamp);
            self.whole_until_stamp = self.whole_until_stamp.max(earlier.unwrap_or(0));
        }
    }
}

impl LogIndex {
    /// Refuses a log with holes, which only its checkpoint makes sense of.
    pub fn open_if_whole(storage: Storage) -> Result<Self, LogError> {
        Self::open_around(storage, None, false)
    }

    /// With `copies_payloads`, no chunk is read from the file again.
    pub(crate) fn open_around(
        storage: Storage,
        given_up: Option<GivenUp>,
        copies_payloads: bool,
    ) -> Result<Self, LogError> {
        let mut index = Self::unread(storage);
        if given_up.is_none() && index.read_given_up_bytes()? > 0 {
            return Err(LogError::WithoutCheckpoint);
        }
        index.given_up = given_up.unwrap_or_default();
        (index.frame_count, index.copies_payloads) = (index.given_up.frame_count, copies_payloads);
        index.refresh()?;
        index.copies_payloads = false;
        Ok(index)
    }

    fn read_given_up_bytes(&self) -> Result<u64, LogError> {
        let mut bytes = Vec::new();
        self.storage.open()?.read(0, memhook_format::header::HEADER_BYTES, &mut bytes)?;
        Ok(Header::decode(&bytes)?.get(Field::GivenUpBytes))
    }

    /// What is left of a log that was replayed to its end. `storage` only names it.
    pub(crate) fn without_file(storage: Storage, mut header: Header, notes: Vec<Note>) -> Self {
        for field in [Field::CommittedBytes, Field::CommittedFrames] {
            header.set(field, 0);
        }
        let mut index = Self::unread(storage);
        (index.header, index.notes, index.has_no_file) = (header, notes, true);
        index
    }

    /// A replay that cannot start over must not pass events that still wait in the recorder's memory.
    pub(crate) fn stop_before_unsaved_events(&mut self) {
        if self.is_being_written && self.header.get(Field::Buffered) != 0 {
            self.horizon = self.horizon.min(self.saves.whole_until_stamp);
        }
    }

    /// Of the chunks in its file that are not given up.
    pub(crate) fn chunk_bytes(&self) -> u64 {
        let span = |chunk: &Chunk| {
            if let Chunk::Framed { frame, .. } = chunk { frame.span_bytes() } else { 0 }
        };
        let saved_bytes: usize = self.saves.frames.values().map(|it| it.0).sum();
        self.lanes.values().flat_map(BTreeMap::values).map(span).sum::<u64>() + saved_bytes as u64
    }

    /// Forgets the chunks that a stream has no more need of. The file stays as it is.
    pub(crate) fn give_up_passed(&mut self, at: &Position) {
        for (lane, sequence) in at.first_needed() {
            self.give_up(lane, 0..sequence);
        }
        let latest: BTreeMap<_, _> =
            self.saves.frames.iter().map(|(&offset, (_, id))| (id.to_word(), offset)).collect();
        let is_spent = |offset: &u64, (_, id): &mut (usize, ChunkId)| {
            let chunk = self.lanes.get(&id.lane).and_then(|chunks| chunks.get(&id.sequence));
            latest[&id.to_word()] != *offset || !matches!(chunk, Some(Chunk::Journaled(_)))
        };
        for (offset, (length, _)) in self.saves.frames.extract_if(.., is_spent) {
            self.given_up.add(offset, &FrameHeader::journal(length));
        }
    }

    pub(super) fn give_up(&mut self, lane: u32, sequences: Range<u32>) {
        let Some(chunks) = self.lanes.get_mut(&lane) else { return };
        for (_, chunk) in chunks.extract_if(sequences, |_, _| true) {
            if let Chunk::Framed { offset, frame, .. } = chunk {
                self.given_up.add(offset, &frame);
            }
        }
    }
}
