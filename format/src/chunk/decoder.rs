//! Reads a chunk's records.

use super::block_lengths::BlockLengths;
use super::*;
use crate::number::{self, unzigzag};
use crate::record::{FieldReader, HeapApi, MAX_TEXT_BYTES, Record};

#[inline(always)]
fn take_step(last: &mut u64, step: u64) -> u64 {
    *last = last.wrapping_add(unzigzag(step));
    *last
}

/// The bytes are not a sequence of whole records.
#[derive(Debug, PartialEq, Eq)]
pub struct Malformed;

/// Takes the fields of `HeapFree`, `HeapAlloc` and `NativeFrame`.
pub trait HeapRecords {
    /// If this is false, `free` and `allocate` may be skipped, and the addresses of later heap
    /// records are then meaningless.
    const WANTS_BLOCKS: bool = true;

    fn free(&mut self, address: u64);
    fn allocate(&mut self, address: u64, bytes: u64, api: u64, stack: u64)
    -> Result<(), Malformed>;
    fn native_frame(
        &mut self,
        dropped: u64,
        address: u64,
        is_innermost: bool,
    ) -> Result<(), Malformed>;
}

/// Reads a chunk in two steps per record, so that a merge can see a stamp before it takes the rest.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Decoder {
    at: usize,
    head: u64,
    stamp: u64,
    address: u64,
    frame_address: u64,
    last: LastFigures,
    #[serde(skip)]
    block_lengths: BlockLengths,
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
        if form != FORM_OTHER {
            self.address = self.address.wrapping_add(unzigzag(payload) << 3);
            if form == FORM_FREE {
                return Ok(Record::HeapFree { address: self.address });
            }
            let (bytes, stack) = (self.number(chunk)?, self.number(chunk)?);
            let api = if form == FORM_ALLOC { self.number(chunk)? } else { HeapApi::Malloc as u64 };
            return Ok(Record::HeapAlloc { address: self.address, bytes, api, stack });
        }
        let (tag, dropped, flag) = (payload & 3, payload >> 3, payload >> 2 & 1);
        if tag == TAG_NATIVE_FRAME {
            let step = self.number(chunk)?;
            let address = take_step(&mut self.frame_address, step);
            Ok(Record::NativeFrame { dropped, address, is_innermost: flag })
        } else if tag == TAG_PYTHON_FRAME {
            let (code, line) = (self.number(chunk)?, self.number(chunk)?);
            Ok(Record::PythonFrame { dropped, code, line, is_entry: flag })
        } else if tag == TAG_GENERAL {
            let (record, end) = general_record(chunk, self.at, payload >> 2).ok_or(Malformed)?;
            self.at = end;
            Ok(record)
        } else {
            self.tensor_record(chunk, payload >> 2)
        }
    }

    /// Whether `read_heap_records` is worth a call. This looks only at the next byte.
    #[inline(always)]
    pub fn is_at_heap_record(&self, chunk: &[u8]) -> bool {
        chunk.get(self.at).is_some_and(|&byte| {
            let head = u64::from(byte) >> (byte.trailing_zeros() + 1);
            let is_frame = head >> 3 & 3 == TAG_NATIVE_FRAME;
            (head & HAS_STEP == 0) & ((head & 3 != FORM_OTHER) | is_frame)
        })
    }

    /// A fast path, to be called between records. It reads on for as long as they are heap records
    /// or native frames with an unchanged stamp, as nine in ten are. It may stop earlier.
    #[inline(always)]
    pub fn read_heap_records<Taker: HeapRecords>(
        &mut self,
        chunk: &[u8],
        taker: &mut Taker,
    ) -> Result<(), Malformed> {
        let (mut address, mut frame_address, mut at) = (self.address, self.frame_address, self.at);
        loop {
            if !Taker::WANTS_BLOCKS {
                at = self.block_lengths.pass(chunk, at);
            }
            let Some(window) = chunk.get(at..).and_then(<[u8]>::first_chunk::<32>) else { break };
            let Some((head, end)) = number::take_short(window, 0) else { break };
            let (form, payload) = (head & (HAS_STEP | 3), head >> 3);
            if form == FORM_FREE {
                (address, at) = (address.wrapping_add(unzigzag(payload) << 3), at + end);
                taker.free(address);
                continue;
            }
            let Some((first, end)) = number::take_short(window, end) else { break };
            if form == FORM_OTHER && payload & 3 == TAG_NATIVE_FRAME {
                at += end;
                taker.native_frame(
                    payload >> 3,
                    take_step(&mut frame_address, first),
                    payload & 4 != 0,
                )?;
                continue;
            }
            let Some((stack, end)) = number::take_short(window, end) else { break };
            let api = match form {
                FORM_MALLOC => Some((HeapApi::Malloc as u64, end)),
                FORM_ALLOC => number::take_short(window, end),
                _ => None,
            };
            let Some((api, end)) = api else { break };
            (address, at) = (address.wrapping_add(unzigzag(payload) << 3), at + end);
            taker.allocate(address, first, api, stack)?;
        }
        (self.address, self.frame_address, self.at) = (address, frame_address, at);
        Ok(())
    }

    #[inline(always)]
    fn tensor_record(&mut self, chunk: &[u8], value: u64) -> Result<Record<Vec<u8>>, Malformed> {
        let (layer, place, step) = (value >> 2 & 7, value >> 5, self.number(chunk)?);
        Ok(match value & 3 {
            EVENT_TIME if layer == LAYER_NEXT_TENSOR => {
                let (phase, role, shape_slot) = (place & 7, place >> 3, self.number(chunk)?);
                Record::NextTensor { phase, module: step, shape_slot, role }
            }
            EVENT_TIME if layer == LAYER_TENSOR_ROLE => {
                let (address, module) =
                    (take_step(&mut self.last.address, step), self.number(chunk)?);
                Record::TensorRole { address, role: place, module, owner: self.number(chunk)? }
            }
            EVENT_TIME => Record::Time { elapsed_ns: take_step(&mut self.last.elapsed_ns, step) },
            EVENT_ALLOC => {
                let (address, bytes) =
                    (take_step(&mut self.last.address, step), self.number(chunk)?);
                Record::TensorAlloc { layer, place, address, bytes, stack: self.number(chunk)? }
            }
            EVENT_FREE => Record::TensorFree {
                layer,
                place,
                address: take_step(&mut self.last.address, step),
            },
            _ => {
                let (allocated_bytes, step) =
                    (take_step(&mut self.last.allocated_bytes, step), self.number(chunk)?);
                let reserved_bytes = take_step(&mut self.last.reserved_bytes, step);
                Record::TensorTotals { layer, place, allocated_bytes, reserved_bytes }
            }
        })
    }

    #[inline(always)]
    fn number(&mut self, chunk: &[u8]) -> Result<u64, Malformed> {
        number::take(chunk, &mut self.at).ok_or(Malformed)
    }
}

/// Decodes a record of the general form, and returns it with the position of its end.
#[inline(never)]
fn general_record(chunk: &[u8], mut at: usize, kind: u64) -> Option<(Record<Vec<u8>>, usize)> {
    let remaining = number::take(chunk, &mut at)?;
    let mut input = Input { chunk, at, remaining };
    let record = Record::read_fields(kind, &mut input)?;
    while input.remaining > 0 {
        input.number()?;
    }
    Some((record, input.at))
}

struct Input<'a> {
    chunk: &'a [u8],
    at: usize,
    remaining: u64,
}

impl FieldReader for Input<'_> {
    #[inline]
    fn number(&mut self) -> Option<u64> {
        if self.remaining == 0 {
            return Some(0);
        }
        self.remaining -= 1;
        number::take(self.chunk, &mut self.at)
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
