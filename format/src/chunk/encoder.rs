//! Writes a chunk's records.

use super::*;
use crate::number::{self, MAX_NUMBER_BYTES, zigzag};
use crate::record::{FieldWriter, HeapApi, MAX_TEXT_BYTES, Record};

const MAX_PLACE: u64 = 1 << 32;
const MAX_DROPPED: u64 = 1 << 32;
const MAX_SHORT_RECORD_BYTES: usize = 5 * MAX_NUMBER_BYTES;

/// The record did not fit, and nothing was written.
#[derive(Debug)]
pub struct ChunkFull;

#[inline(always)]
fn step_to(figure: u64, last: u64) -> u64 {
    zigzag(figure.wrapping_sub(last) as i64)
}

/// Appends records to a buffer that the caller owns. Stamps must not decrease.
#[derive(Clone, Copy)]
pub struct Encoder {
    length: usize,
    checksum: Checksum,
    stamp: u64,
    address: u64,
    frame_address: u64,
    last: LastFigures,
}

impl Encoder {
    pub fn new(id: ChunkId) -> Self {
        let (checksum, last) = (id.checksum_seed(), LastFigures::default());
        Self { length: 0, checksum, stamp: 0, address: 0, frame_address: 0, last }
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
    pub fn append_in<Text: AsRef<[u8]>>(
        &mut self,
        buffer: &mut [u8],
        stamp: u64,
        record: &Record<Text>,
    ) -> Result<(), ChunkFull> {
        self.append_if_short(buffer, stamp, record)
            .map_or_else(|| self.append_general(buffer, stamp, record), Ok)
    }

    /// The quick part of `append_in`. It gives `None`, and writes nothing, unless the record has a
    /// short form and that fits.
    #[inline(always)]
    pub fn append_if_short<Text>(
        &mut self,
        buffer: &mut [u8],
        stamp: u64,
        record: &Record<Text>,
    ) -> Option<()> {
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
                self.append_short(buffer, stamp, head, [step_to(address, self.frame_address)])?;
                self.frame_address = address;
                Some(())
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
            Record::Time { elapsed_ns } => {
                let step = step_to(elapsed_ns, self.last.elapsed_ns);
                self.append_short(buffer, stamp, tensor_head(EVENT_TIME, 0, 0), [step])?;
                self.last.elapsed_ns = elapsed_ns;
                Some(())
            }
            Record::TensorAlloc {
                layer: layer @ ..8,
                place: place @ ..MAX_PLACE,
                address,
                bytes,
                stack,
            } => {
                let fields = [step_to(address, self.last.address), bytes, stack];
                self.append_short(buffer, stamp, tensor_head(EVENT_ALLOC, layer, place), fields)?;
                self.last.address = address;
                Some(())
            }
            Record::TensorFree { layer: layer @ ..8, place: place @ ..MAX_PLACE, address } => {
                let step = step_to(address, self.last.address);
                self.append_short(buffer, stamp, tensor_head(EVENT_FREE, layer, place), [step])?;
                self.last.address = address;
                Some(())
            }
            Record::TensorTotals {
                layer: layer @ ..8,
                place: place @ ..MAX_PLACE,
                allocated_bytes,
                reserved_bytes,
            } => {
                let steps = [
                    step_to(allocated_bytes, self.last.allocated_bytes),
                    step_to(reserved_bytes, self.last.reserved_bytes),
                ];
                self.append_short(buffer, stamp, tensor_head(EVENT_TOTALS, layer, place), steps)?;
                (self.last.allocated_bytes, self.last.reserved_bytes) =
                    (allocated_bytes, reserved_bytes);
                Some(())
            }
            Record::NextTensor { phase: phase @ ..8, module, shape_slot, role: role @ ..8 } => {
                let head = tensor_head(EVENT_TIME, LAYER_NEXT_TENSOR, role << 3 | phase);
                self.append_short(buffer, stamp, head, [module, shape_slot])
            }
            Record::TensorRole { address, role: role @ ..8, module, owner } => {
                let (head, step) = (
                    tensor_head(EVENT_TIME, LAYER_TENSOR_ROLE, role),
                    step_to(address, self.last.address),
                );
                self.append_short(buffer, stamp, head, [step, module, owner])?;
                self.last.address = address;
                Some(())
            }
            _ => None,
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
    ) -> Option<()> {
        let step = zigzag(address.wrapping_sub(self.address) as i64 >> 3);
        self.append_short(buffer, stamp, step << 3 | form, fields)?;
        self.address = address;
        Some(())
    }

    #[inline(always)]
    fn append_short<const FIELDS: usize>(
        &mut self,
        buffer: &mut [u8],
        stamp: u64,
        head: u64,
        fields: [u64; FIELDS],
    ) -> Option<()> {
        let room = buffer.first_chunk_mut::<MAX_SHORT_RECORD_BYTES>()?;
        let mut out = Output { buffer: room, at: 0, checksum: self.checksum };
        out.head(head, stamp.wrapping_sub(self.stamp));
        for field in fields {
            out.number(field);
        }
        (self.length, self.checksum, self.stamp) = (self.length + out.at, out.checksum, stamp);
        Some(())
    }

    fn append_general<Text: AsRef<[u8]>>(
        &mut self,
        buffer: &mut [u8],
        stamp: u64,
        record: &Record<Text>,
    ) -> Result<(), ChunkFull> {
        let size = Size::of(record);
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

#[inline(always)]
fn tensor_head(event: u64, layer: u64, place: u64) -> u64 {
    other_head(TAG_TENSOR, place << 5 | layer << 2 | event)
}

/// An upper bound on the record's encoded size.
pub fn room_needed(record: &Record<impl AsRef<[u8]>>) -> usize {
    Size::of(record).max_bytes.max(MAX_SHORT_RECORD_BYTES)
}

struct Size {
    numbers: u64,
    max_bytes: usize,
}

impl Size {
    fn of(record: &Record<impl AsRef<[u8]>>) -> Self {
        let mut size = Self { numbers: 0, max_bytes: 4 * MAX_NUMBER_BYTES };
        record.write_fields(&mut size);
        size
    }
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
