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
//! form 3  any record    payload: its kind; then a count of numbers, and those numbers
//! ```
//!
//! With no step, forms 0 to 2 advance the stamp by one and form 3 keeps it.

use crate::number::{self, Checksum, MAX_NUMBER_BYTES};
use crate::record::{FieldReader, FieldWriter, HeapApi, MAX_TEXT_BYTES, Record};

/// No chunk is larger, before or after compression.
pub const MAX_CHUNK_BYTES: usize = 1 << 20;
/// Stamps from here up are this plus nanoseconds from the image's start. Lower ones count events.
pub const CLOCK_STAMP_BASE: u64 = 1 << 55;

const FORM_FREE: u64 = 0;
const FORM_MALLOC: u64 = 1;
const FORM_ALLOC: u64 = 2;
const FORM_GENERAL: u64 = 3;
const HAS_STEP: u64 = 4;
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
}

impl Encoder {
    pub fn new(id: ChunkId) -> Self {
        Self { length: 0, checksum: id.checksum_seed(), stamp: 0, address: 0 }
    }

    pub fn length_bytes(&self) -> usize {
        self.length
    }

    /// The word that makes everything so far part of a journal slot.
    #[inline(always)]
    pub fn published_word(&self) -> u64 {
        crate::journal::published_word(self.length, self.checksum)
    }

    #[inline(always)]
    pub fn append<Text: AsRef<[u8]>>(
        &mut self,
        buffer: &mut [u8],
        stamp: u64,
        record: &Record<Text>,
    ) -> Result<(), ChunkFull> {
        match *record {
            Record::HeapFree { address } if address % 8 == 0 => {
                self.append_short(buffer, stamp, FORM_FREE, address, [])
            }
            Record::HeapAlloc { address, bytes, api, stack } if address % 8 == 0 => {
                if api == HeapApi::Malloc as u64 {
                    self.append_short(buffer, stamp, FORM_MALLOC, address, [bytes, stack])
                } else {
                    self.append_short(buffer, stamp, FORM_ALLOC, address, [bytes, stack, api])
                }
            }
            _ => self.append_general(buffer, stamp, record),
        }
    }

    #[inline(always)]
    fn append_short<const FIELDS: usize>(
        &mut self,
        buffer: &mut [u8],
        stamp: u64,
        form: u64,
        address: u64,
        fields: [u64; FIELDS],
    ) -> Result<(), ChunkFull> {
        let room = buffer.get_mut(self.length..).ok_or(ChunkFull)?;
        let room = room.first_chunk_mut::<MAX_SHORT_RECORD_BYTES>().ok_or(ChunkFull)?;
        let mut out = Output { buffer: room, at: 0, checksum: self.checksum };
        let step = address.wrapping_sub(self.address) as i64 >> 3;
        let zigzag = (step << 1 ^ step >> 63) as u64;
        out.head(zigzag << 3 | form, stamp.wrapping_sub(self.stamp), 1);
        for field in fields {
            out.number(field);
        }
        *self = Self { length: self.length + out.at, checksum: out.checksum, stamp, address };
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
        if self.length + size.max_bytes > buffer.len() {
            return Err(ChunkFull);
        }
        let mut out = Output { buffer, at: self.length, checksum: self.checksum };
        out.head(record.kind() << 3 | FORM_GENERAL, stamp.wrapping_sub(self.stamp), 0);
        out.number(size.numbers);
        record.write_fields(&mut out);
        *self = Self { length: out.at, checksum: out.checksum, stamp, address: self.address };
        Ok(())
    }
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
    fn head(&mut self, head: u64, stamp_step: u64, implied_step: u64) {
        if stamp_step == implied_step {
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
}

impl Decoder {
    /// Starts the next record and gives its stamp, or `None` at the end of the chunk.
    #[inline(always)]
    pub fn next_stamp(&mut self, chunk: &[u8]) -> Result<Option<u64>, Malformed> {
        if self.at == chunk.len() {
            return Ok(None);
        }
        self.head = self.number(chunk)?;
        let step = if self.head & HAS_STEP != 0 {
            self.number(chunk)?
        } else {
            u64::from(self.head & 3 != FORM_GENERAL)
        };
        self.stamp = self.stamp.checked_add(step).ok_or(Malformed)?;
        Ok(Some(self.stamp))
    }

    /// Finishes the record that `next_stamp` started.
    #[inline(always)]
    pub fn record(&mut self, chunk: &[u8]) -> Result<Record<Vec<u8>>, Malformed> {
        let (form, payload) = (self.head & 3, self.head >> 3);
        if form == FORM_GENERAL {
            return self.general_record(chunk, payload).ok_or(Malformed);
        }
        let step = payload >> 1 ^ (payload & 1).wrapping_neg();
        self.address = self.address.wrapping_add(step << 3);
        if form == FORM_FREE {
            return Ok(Record::HeapFree { address: self.address });
        }
        let (bytes, stack) = (self.number(chunk)?, self.number(chunk)?);
        let api = if form == FORM_ALLOC { self.number(chunk)? } else { HeapApi::Malloc as u64 };
        Ok(Record::HeapAlloc { address: self.address, bytes, api, stack })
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
