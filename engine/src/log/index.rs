//! Finds and checks a file's frames, and keeps a copy of its journal.

use super::given_up::{GivenUp, Saves};
use super::storage::Opened;
use super::{LogError, Storage};
use memhook_format::chunk::{ChunkId, Decoder, MAX_CHUNK_BYTES};
use memhook_format::frame::{FRAME_HEADER_BYTES, FrameHeader, FrameKind};
use memhook_format::header::{Ending, Field, HEADER_BYTES, Header};
use memhook_format::journal::Slot;
use memhook_format::note::Note;
use std::collections::BTreeMap;
use std::io;
use std::ops::Range;
use std::sync::Arc;

const MAX_LANES: usize = 1 << 16;
const MAX_NOTE_BYTES_IN_ALL: u64 = 1 << 30;
const SEARCH_BYTES: usize = 4096;
/// In a growing log, a gap this far behind the end is padding, not a frame still being written.
const MAX_UNSETTLED_GAPS: usize = 1024;

#[derive(Clone)]
pub(super) enum Chunk {
    Framed {
        offset: u64,
        frame: FrameHeader,
        /// A copy, where the file's may be given up before it is read.
        payload: Option<Arc<[u8]>>,
    },
    /// From the journal, where it may still grow.
    Journaled(Arc<[u8]>),
}

#[derive(Clone)]
pub struct LogIndex {
    pub storage: Storage,
    pub header: Header,
    pub is_being_written: bool,
    pub notes: Vec<Note>,
    /// Rows of frames that each hold a sample, as in version 1. There may be millions.
    pub(super) sample_notes: Vec<Range<u64>>,
    pub(super) lanes: BTreeMap<u32, BTreeMap<u32, Chunk>>,
    /// While the log is being written, records with a later stamp than this are not read yet. They
    /// may depend on records of other lanes that we have not seen.
    pub(super) horizon: u64,
    pub given_up: GivenUp,
    /// A checkpoint has all that is left of it.
    pub has_no_file: bool,
    pub(super) copies_payloads: bool,
    pub(super) saves: Saves,
    length_bytes: u64,
    scanned_bytes: u64,
    gaps: Vec<Range<u64>>,
    pub(super) frame_count: u64,
    note_bytes: u64,
    slots: Vec<(u64, usize)>,
    has_damaged_slot: bool,
}

impl LogIndex {
    pub fn open(storage: Storage) -> Result<Self, LogError> {
        let mut index = Self::unread(storage);
        index.refresh()?;
        Ok(index)
    }

    /// Reads only the header and the first note, which tell whose log it is.
    pub fn open_head(storage: Storage) -> Result<Self, LogError> {
        let (mut index, log) = (Self::unread(storage.clone()), storage.open()?);
        index.read_header(&log)?;
        index.length_bytes = log.length_bytes()?;
        index.scan_range(
            &log,
            index.scanned_bytes..index.scanned_bytes + FRAME_HEADER_BYTES as u64,
        )?;
        Ok(index)
    }

    fn read_header(&mut self, log: &Opened) -> Result<(), LogError> {
        // This is asked before anything is read. If the log was finished by then, all that we read
        // afterwards is final.
        self.is_being_written = log.is_being_written();
        let mut bytes = Vec::new();
        log.read(0, HEADER_BYTES, &mut bytes)?;
        self.header = Header::decode(&bytes)?;
        Ok(())
    }

    pub(super) fn unread(storage: Storage) -> Self {
        Self {
            storage,
            header: Header::default(),
            is_being_written: false,
            notes: Vec::new(),
            sample_notes: Vec::new(),
            lanes: BTreeMap::new(),
            horizon: u64::MAX,
            given_up: GivenUp::default(),
            has_no_file: false,
            copies_payloads: false,
            saves: Saves::default(),
            length_bytes: 0,
            scanned_bytes: HEADER_BYTES as u64,
            gaps: Vec::new(),
            frame_count: 0,
            note_bytes: 0,
            slots: Vec::new(),
            has_damaged_slot: false,
        }
    }

    /// Takes in what has been written since the last call.
    pub fn refresh(&mut self) -> Result<(), LogError> {
        let storage = self.storage.clone();
        let log = storage.open()?;
        self.read_header(&log)?;
        self.scan(&log)?;
        self.read_slots(&log)?;
        let noted =
            |note: &Note| if let Note::Horizon { stamp } = note { Some(*stamp) } else { None };
        self.horizon = self.notes.iter().find_map(noted).unwrap_or(u64::MAX);
        if self.is_being_written {
            // Any record that another one depends on was written before it. So a second scan finds
            // all the causes of what the first one saw, either in their slots or in the frames that
            // they have moved to.
            self.horizon = self.latest_stamp();
            self.scan(&log)?;
            self.read_slots(&log)?;
            self.scan(&log)?;
        }
        Ok(())
    }

    /// What is wrong with the file, if anything.
    pub fn damage(&self) -> Option<String> {
        let committed_bytes = self.header.get(Field::CommittedBytes);
        let missing_frames =
            self.header.get(Field::CommittedFrames).saturating_sub(self.frame_count);
        if self.length_bytes < committed_bytes {
            Some(format!("was cut: it has {} of its {committed_bytes} bytes", self.length_bytes))
        } else if missing_frames > 0 {
            Some(format!("is damaged: {missing_frames} of its frames cannot be read"))
        } else if self.has_damaged_slot && !self.is_being_written {
            Some("is damaged: part of its journal cannot be read".into())
        } else {
            None
        }
    }

    pub fn ending(&self) -> Ending {
        Ending::from_code(self.header.get(Field::Ending))
    }

    pub fn was_killed_while_buffering(&self) -> bool {
        let was_killed =
            !self.is_being_written && matches!(self.ending(), Ending::Unknown | Ending::Signal(_));
        was_killed && self.header.get(Field::Buffered) != 0
    }

    pub fn length_bytes(&self) -> u64 {
        self.length_bytes
    }

    /// Of two copies of one log, the later is further.
    pub fn progress(&self) -> impl Ord + use<> {
        (
            self.is_being_written,
            self.frame_count,
            self.journaled_bytes(),
            self.ending() != Ending::Unknown,
        )
    }

    fn journaled_bytes(&self) -> usize {
        let chunks = self.lanes.values().flat_map(BTreeMap::values);
        chunks.map(|chunk| if let Chunk::Journaled(bytes) = chunk { bytes.len() } else { 0 }).sum()
    }

    pub(super) fn chunks_of(&self, lane: u32) -> &BTreeMap<u32, Chunk> {
        static NONE: BTreeMap<u32, Chunk> = BTreeMap::new();
        self.lanes.get(&lane).unwrap_or(&NONE)
    }

    pub fn chunk_count(&self) -> u64 {
        self.lanes.values().map(|chunks| chunks.len() as u64).sum()
    }

    fn scan(&mut self, log: &Opened) -> Result<(), LogError> {
        self.length_bytes = log.length_bytes()?;
        let gaps = std::mem::take(&mut self.gaps);
        for gap in gaps.into_iter().rev().take(MAX_UNSETTLED_GAPS).rev() {
            let end = gap.end;
            let unread = self.scan_range(log, gap)?;
            self.gaps.extend(Some(unread..end).filter(|gap| !gap.is_empty()));
        }
        for hole in self.given_up.holes_from(self.scanned_bytes) {
            let unread = self.scan_range(log, self.scanned_bytes..hole.start)?;
            self.gaps.extend(Some(unread..hole.start).filter(|gap| !gap.is_empty()));
            self.scanned_bytes = hole.end;
        }
        self.scanned_bytes = self.scan_range(log, self.scanned_bytes..self.length_bytes)?;
        Ok(())
    }

    /// Gives the end of the last frame in `range`.
    fn scan_range(&mut self, log: &Opened, range: Range<u64>) -> Result<u64, LogError> {
        let (mut at, mut settled, mut window, mut payload) =
            (range.start, range.start, Vec::new(), Vec::new());
        // Many headers that claim long payloads must not make the scan quadratic.
        let mut wasted_bytes = 0;
        while at < range.end.min(self.length_bytes) {
            log.read(at, SEARCH_BYTES.min((range.end - at) as usize), &mut window)?;
            let mut candidates = window.as_chunks().0.iter().map(FrameHeader::decode).enumerate();
            let Some((skipped, frame)) =
                candidates.find_map(|(skipped, frame)| Some((skipped, frame?)))
            else {
                at += SEARCH_BYTES as u64;
                continue;
            };
            at += (skipped * FRAME_HEADER_BYTES) as u64;
            if self.take_frame(log, at, frame, &mut payload)? {
                if settled < at && self.is_being_written {
                    self.gaps.push(settled..at);
                }
                self.frame_count += 1;
                at += frame.span_bytes();
                settled = at;
            } else {
                wasted_bytes += payload.len() as u64;
                if wasted_bytes > 4 * self.length_bytes {
                    return Err(LogError::BeyondLimit("frames that overlap"));
                }
                at += FRAME_HEADER_BYTES as u64;
            }
        }
        Ok(settled)
    }

    /// False if the frame is not whole.
    fn take_frame(
        &mut self,
        log: &Opened,
        offset: u64,
        frame: FrameHeader,
        payload: &mut Vec<u8>,
    ) -> Result<bool, LogError> {
        let (payload_offset, length) =
            (offset + FRAME_HEADER_BYTES as u64, frame.payload_bytes as usize);
        payload.clear();
        if payload_offset + length as u64 > self.length_bytes {
            return Ok(false);
        }
        let kind = FrameKind::from_code(frame.kind.into());
        if kind == Some(FrameKind::Journal) {
            self.slots.push((payload_offset, length));
            return Ok(true);
        }
        log.read(payload_offset, length, payload)?;
        if !frame.vouches_for(payload) {
            return Ok(false);
        }
        match kind {
            Some(FrameKind::Note) if is_sample(payload) => {
                let joined = self.sample_notes.pop_if(|row| row.end == offset);
                self.sample_notes
                    .push(joined.map_or(offset, |row| row.start)..offset + frame.span_bytes());
            }
            Some(FrameKind::Note) => {
                self.note_bytes += length as u64;
                if self.note_bytes > MAX_NOTE_BYTES_IN_ALL {
                    return Err(LogError::BeyondLimit("over 1 GiB of notes"));
                }
                let Ok(note) = serde_json::from_slice(payload) else { return Ok(false) };
                self.notes.push(note);
                // A pack's members follow its frames, and are full of frames of their own.
                if let [Note::Pack { .. } | Note::Checkpoint { .. }] = self.notes[..] {
                    self.length_bytes =
                        self.length_bytes.min(self.header.get(Field::CommittedBytes));
                }
            }
            Some(FrameKind::PlainChunk | FrameKind::ZstdChunk) => {
                let payload = self.copies_payloads.then(|| payload[..].into());
                let chunk = Chunk::Framed { offset: payload_offset, frame, payload };
                self.lane(frame.chunk)?.insert(frame.chunk.sequence, chunk);
            }
            _ => {}
        }
        Ok(true)
    }

    fn lane(&mut self, id: ChunkId) -> Result<&mut BTreeMap<u32, Chunk>, LogError> {
        if self.lanes.len() >= MAX_LANES && !self.lanes.contains_key(&id.lane) {
            return Err(LogError::BeyondLimit("over 65,536 threads at once"));
        }
        Ok(self.lanes.entry(id.lane).or_default())
    }

    fn read_slots(&mut self, log: &Opened) -> Result<(), LogError> {
        self.has_damaged_slot = false;
        let mut payload = Vec::new();
        for (offset, length) in self.slots.clone() {
            read_slot(log, offset, length, self.is_being_written, &mut payload)?;
            match Slot::parse(&payload) {
                Slot::Holds(id, bytes) if bytes.len() <= MAX_CHUNK_BYTES => {
                    if self.header.get(Field::Buffered) != 0 {
                        self.saves.add(offset, length, id, last_stamp(bytes));
                    }
                    let lane = self.lane(id)?;
                    let is_news = match lane.get(&id.sequence) {
                        Some(Chunk::Framed { .. }) => false,
                        Some(Chunk::Journaled(known)) => known.len() < bytes.len(),
                        None => true,
                    };
                    if is_news {
                        lane.insert(id.sequence, Chunk::Journaled(bytes.into()));
                    }
                }
                Slot::Empty => {}
                _ => self.has_damaged_slot = true,
            }
        }
        // In buffered mode each is a copy that never changes.
        if self.header.get(Field::Buffered) != 0 && !self.has_damaged_slot {
            self.slots.clear();
        }
        Ok(())
    }

    fn latest_stamp(&self) -> u64 {
        let last_stamp = |chunk: &Chunk| match chunk {
            Chunk::Framed { frame, .. } => frame.first_stamp,
            Chunk::Journaled(bytes) => last_stamp(bytes),
        };
        self.lanes
            .values()
            .filter_map(|chunks| chunks.values().last())
            .map(last_stamp)
            .max()
            .unwrap_or(0)
    }
}

fn last_stamp(chunk: &[u8]) -> u64 {
    let mut decoder = Decoder::default();
    let next = || decoder.next_stamp(chunk).ok()?.filter(|_| decoder.record(chunk).is_ok());
    std::iter::from_fn(next).last().unwrap_or(0)
}

fn is_sample(note: &[u8]) -> bool {
    // The first test spares a parse of each, where the sampler wrote them.
    note.starts_with(br#"{"note":"sample","#)
        || matches!(serde_json::from_slice(note), Ok(Note::Sample(_)))
}

/// A slot that changes under the read looks damaged, and is read again.
fn read_slot(
    log: &Opened,
    offset: u64,
    length: usize,
    may_change: bool,
    payload: &mut Vec<u8>,
) -> io::Result<()> {
    log.read(offset, length, payload)?;
    for _ in 0..if may_change { 4 } else { 0 } {
        if Slot::parse(payload) != Slot::Damaged {
            break;
        }
        log.read(offset, length, payload)?;
    }
    Ok(())
}
