//! A chunk: one lane's consecutive records, which decode without any other chunk.
//!
//! Each record starts with one number:
//!
//! ```text
//! payload << 3 | stamp step follows << 2 | form
//!
//! form 0  free          payload: zigzag step from the last address, in units of 8 bytes
//! form 1  malloc        the same; then bytes, stack
//! form 2  other alloc   the same; then bytes, stack, api
//! form 3  other record  payload: value << 2 | tag
//!
//! tag 0  any record     value: its kind; then a count of numbers, and those numbers
//! tag 1  native frame   value: dropped << 1 | is_innermost; then a zigzag step from the last frame
//! tag 2  Python frame   value: dropped << 1 | is_entry; then code, line
//! ```
//!
//! With no step, the stamp stays as it was.

use crate::number::{self, Checksum, MAX_NUMBER_BYTES, unzigzag, zigzag};
use crate::record::{FieldReader, FieldWriter, HeapApi, MAX_TEXT_BYTES, Record};

/// No chunk is larger, before or after compression.
pub const MAX_CHUNK_BYTES: usize = 1 << 20;
const FORM_FREE: u64 = 0;
const FORM_MALLOC: u64 = 1;
const FORM_ALLOC: u64 = 2;
const FORM_OTHER: u64 = 3;
const TAG_GENERAL: u64 = 0;
const TAG_NATIVE_FRAME: u64 = 1;
const TAG_PYTHON_FRAME: u64 = 2;
const HAS_STEP: u64 = 4;
const MAX_DROPPED: u64 = 1 << 32;
const MAX_SHORT_RECORD_BYTES: usize = 5 * MAX_NUMBER_BYTES;

/// A chunk's lane, and its place among that lane's chunks, counted from 0.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct ChunkId {
    pub lane: u32,
    pub sequence: u32,
}

impl ChunkId {
    pub fn to_word(self) -> u64 {
        u64::from(self.lane) | u64::from(self.sequence) << 32
    }

    pub fn from_word(word: u64) -> Self {
        Self { lane: word as u32, sequence: (word >> 32) as u32 }
    }

    pub(crate) fn checksum_seed(self) -> Checksum {
        let mut checksum = Checksum(1);
        checksum.add(self.to_word());
        checksum
    }
}

/// The record did not fit, and nothing was written.
#[derive(Debug)]
pub struct ChunkFull;

/// Appends records to a buffer that the caller owns. Stamps must not decrease.
#[derive(Clone, Copy)]
pub struct Encoder {
    length: usize,
    checksum: Checksum,
    stamp: u64,
    address: u64,
    frame_address: u64,
}

impl Encoder {
    pub fn new(id: ChunkId) -> Self {
        Self { length: 0, checksum: id.checksum_seed(), stamp: 0, address: 0, frame_address: 0 }
    }

    pub fn length_bytes(&self) -> usize {
        self.length
    }

    /// The word that makes everything so far part of a journal slot.
    #[inline(always)]
    pub fn published_word(&self) -> u64 {
        crate::journal::published_word(self.length, self.checksum)
    }

    pub fn append<Text: AsRef<[u8]>>(
        &mut self,
        chunk: &mut [u8],
        stamp: u64,
        record: &Record<Text>,
    ) -> Result<(), ChunkFull> {
        self.append_in(chunk.get_mut(self.length..).ok_or(ChunkFull)?, stamp, record)
    }

    /// As `append`, given only the room that follows the records so far.
    #[inline(always)]
    pub fn append_in<Text: AsRef<[u8]>>(
        &mut self,
        buffer: &mut [u8],
        stamp: u64,
        record: &Record<Text>,
    ) -> Result<(), ChunkFull> {
        match *record {
            Record::HeapFree { address } if address % 8 == 0 => {
                self.append_block(buffer, stamp, FORM_FREE, address, [])
            }
            Record::HeapAlloc { address, bytes, api, stack } if address % 8 == 0 => {
                if api == HeapApi::Malloc as u64 {
                    self.append_block(buffer, stamp, FORM_MALLOC, address, [bytes, stack])
                } else {
                    self.append_block(buffer, stamp, FORM_ALLOC, address, [bytes, stack, api])
                }
            }
            Record::NativeFrame {
                dropped: dropped @ ..MAX_DROPPED,
                address,
                is_innermost: flag @ ..2,
            } => {
                let head = other_head(TAG_NATIVE_FRAME, dropped << 1 | flag);
                let step = zigzag(address.wrapping_sub(self.frame_address) as i64);
                self.append_short(buffer, stamp, head, [step])?;
                self.frame_address = address;
                Ok(())
            }
            Record::PythonFrame {
                dropped: dropped @ ..MAX_DROPPED,
                code,
                line,
                is_entry: flag @ ..2,
            } => {
                let head = other_head(TAG_PYTHON_FRAME, dropped << 1 | flag);
                self.append_short(buffer, stamp, head, [code, line])
            }
            _ => self.append_general(buffer, stamp, record),
        }
    }

    #[inline(always)]
    fn append_block<const FIELDS: usize>(
        &mut self,
        buffer: &mut [u8],
        stamp: u64,
        form: u64,
        address: u64,
        fields: [u64; FIELDS],
    ) -> Result<(), ChunkFull> {
        let step = zigzag(address.wrapping_sub(self.address) as i64 >> 3);
        self.append_short(buffer, stamp, step << 3 | form, fields)?;
        self.address = address;
        Ok(())
    }

    #[inline(always)]
    fn append_short<const FIELDS: usize>(
        &mut self,
        buffer: &mut [u8],
        stamp: u64,
        head: u64,
        fields: [u64; FIELDS],
    ) -> Result<(), ChunkFull> {
        let room = buffer.first_chunk_mut::<MAX_SHORT_RECORD_BYTES>().ok_or(ChunkFull)?;
        let mut out = Output { buffer: room, at: 0, checksum: self.checksum };
        out.head(head, stamp.wrapping_sub(self.stamp));
        for field in fields {
            out.number(field);
        }
        (self.length, self.checksum, self.stamp) = (self.length + out.at, out.checksum, stamp);
        Ok(())
    }

    #[inline(never)]
    fn append_general<Text: AsRef<[u8]>>(
        &mut self,
        buffer: &mut [u8],
        stamp: u64,
        record: &Record<Text>,
    ) -> Result<(), ChunkFull> {
        let mut size = Size { numbers: 0, max_bytes: 4 * MAX_NUMBER_BYTES };
        record.write_fields(&mut size);
        if size.max_bytes > buffer.len() {
            return Err(ChunkFull);
        }
        let mut out = Output { buffer, at: 0, checksum: self.checksum };
        out.head(other_head(TAG_GENERAL, record.kind()), stamp.wrapping_sub(self.stamp));
        out.number(size.numbers);
        record.write_fields(&mut out);
        (self.length, self.checksum, self.stamp) = (self.length + out.at, out.checksum, stamp);
        Ok(())
    }
}

#[inline(always)]
fn other_head(tag: u64, value: u64) -> u64 {
    (value << 2 | tag) << 3 | FORM_OTHER
}

struct Size {
    numbers: u64,
    max_bytes: usize,
}

impl FieldWriter for Size {
    #[inline(always)]
    fn number(&mut self, _: u64) {
        self.numbers += 1;
        self.max_bytes += MAX_NUMBER_BYTES;
    }

    fn text(&mut self, text: &[u8]) {
        let length = text.len().min(MAX_TEXT_BYTES);
        self.numbers += 1 + length as u64;
        self.max_bytes += MAX_NUMBER_BYTES + 2 * length;
    }
}

struct Output<'a> {
    buffer: &'a mut [u8],
    at: usize,
    checksum: Checksum,
}

impl Output<'_> {
    #[inline(always)]
    fn head(&mut self, head: u64, stamp_step: u64) {
        if stamp_step == 0 {
            self.number(head);
        } else {
            self.number(head | HAS_STEP);
            self.number(stamp_step);
        }
    }
}

impl FieldWriter for Output<'_> {
    #[inline(always)]
    fn number(&mut self, value: u64) {
        self.at = number::put(self.buffer, self.at, value);
        self.checksum.add(value);
    }

    fn text(&mut self, text: &[u8]) {
        let text = &text[..text.len().min(MAX_TEXT_BYTES)];
        self.number(text.len() as u64);
        text.iter().for_each(|&byte| self.number(byte.into()));
    }
}

/// The bytes are not a sequence of whole records.
#[derive(Debug, PartialEq, Eq)]
pub struct Malformed;

/// Reads a chunk in two steps per record, so that a merge can see a stamp before it takes the rest.
#[derive(Clone, Default)]
pub struct Decoder {
    at: usize,
    head: u64,
    stamp: u64,
    address: u64,
    frame_address: u64,
}

impl Decoder {
    /// Starts the next record and gives its stamp, or `None` at the end of the chunk.
    #[inline(always)]
    pub fn next_stamp(&mut self, chunk: &[u8]) -> Result<Option<u64>, Malformed> {
        if self.at == chunk.len() {
            return Ok(None);
        }
        self.head = self.number(chunk)?;
        if self.head & HAS_STEP != 0 {
            self.stamp = self.stamp.checked_add(self.number(chunk)?).ok_or(Malformed)?;
        }
        Ok(Some(self.stamp))
    }

    /// Finishes the record that `next_stamp` started.
    #[inline(always)]
    pub fn record(&mut self, chunk: &[u8]) -> Result<Record<Vec<u8>>, Malformed> {
        let (form, payload) = (self.head & 3, self.head >> 3);
        if form == FORM_OTHER {
            return self.other_record(chunk, payload & 3, payload >> 2);
        }
        self.address = self.address.wrapping_add(unzigzag(payload) << 3);
        if form == FORM_FREE {
            return Ok(Record::HeapFree { address: self.address });
        }
        let (bytes, stack) = (self.number(chunk)?, self.number(chunk)?);
        let api = if form == FORM_ALLOC { self.number(chunk)? } else { HeapApi::Malloc as u64 };
        Ok(Record::HeapAlloc { address: self.address, bytes, api, stack })
    }

    #[inline(always)]
    fn other_record(
        &mut self,
        chunk: &[u8],
        tag: u64,
        value: u64,
    ) -> Result<Record<Vec<u8>>, Malformed> {
        let (dropped, flag) = (value >> 1, value & 1);
        match tag {
            TAG_GENERAL => self.general_record(chunk, value).ok_or(Malformed),
            TAG_NATIVE_FRAME => {
                let step = unzigzag(self.number(chunk)?);
                self.frame_address = self.frame_address.wrapping_add(step);
                Ok(Record::NativeFrame { dropped, address: self.frame_address, is_innermost: flag })
            }
            TAG_PYTHON_FRAME => {
                let (code, line) = (self.number(chunk)?, self.number(chunk)?);
                Ok(Record::PythonFrame { dropped, code, line, is_entry: flag })
            }
            _ => Err(Malformed),
        }
    }

    #[inline(never)]
    fn general_record(&mut self, chunk: &[u8], kind: u64) -> Option<Record<Vec<u8>>> {
        let remaining = number::take(chunk, &mut self.at)?;
        let mut input = Input { chunk, at: &mut self.at, remaining };
        let record = Record::read_fields(kind, &mut input)?;
        while input.remaining > 0 {
            input.number()?;
        }
        Some(record)
    }

    #[inline(always)]
    fn number(&mut self, chunk: &[u8]) -> Result<u64, Malformed> {
        number::take(chunk, &mut self.at).ok_or(Malformed)
    }
}

struct Input<'a> {
    chunk: &'a [u8],
    at: &'a mut usize,
    remaining: u64,
}

impl FieldReader for Input<'_> {
    fn number(&mut self) -> Option<u64> {
        if self.remaining == 0 {
            return Some(0);
        }
        self.remaining -= 1;
        number::take(self.chunk, self.at)
    }

    fn text(&mut self) -> Option<Vec<u8>> {
        let length = self.number()?;
        if length > self.remaining.min(MAX_TEXT_BYTES as u64) {
            return None;
        }
        (0..length).map(|_| u8::try_from(self.number()?).ok()).collect()
    }
}

/// The stamp of a chunk's first record.
pub fn first_stamp(chunk: &[u8]) -> Option<u64> {
    Decoder::default().next_stamp(chunk).ok().flatten()
}
