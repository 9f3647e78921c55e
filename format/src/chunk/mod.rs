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
//! tag 3  time, tensor   value: place << 5 | layer << 2 | event; then its fields, mostly as steps
//! ```
//!
//! With the event of a time, layers 1 and 2 stand for `NextTensor` and `TensorRole`.
//!
//! With no step, the stamp stays as it was.

mod block_lengths;
mod decoder;
mod encoder;

pub use decoder::{Decoder, HeapRecords, Malformed, first_stamp};
pub use encoder::{ChunkFull, Encoder, room_needed};

use crate::number::Checksum;
use serde::{Deserialize, Serialize};

/// No chunk is larger, before or after compression.
pub const MAX_CHUNK_BYTES: usize = 1 << 20;
const FORM_FREE: u64 = 0;
const FORM_MALLOC: u64 = 1;
const FORM_ALLOC: u64 = 2;
const FORM_OTHER: u64 = 3;
const TAG_GENERAL: u64 = 0;
const TAG_NATIVE_FRAME: u64 = 1;
const TAG_PYTHON_FRAME: u64 = 2;
const TAG_TENSOR: u64 = 3;
const EVENT_TIME: u64 = 0;
const EVENT_ALLOC: u64 = 1;
const EVENT_FREE: u64 = 2;
const EVENT_TOTALS: u64 = 3;
const LAYER_NEXT_TENSOR: u64 = 1;
const LAYER_TENSOR_ROLE: u64 = 2;
const HAS_STEP: u64 = 4;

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

/// The last figures of tag 3, from which the next are steps.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct LastFigures {
    elapsed_ns: u64,
    address: u64,
    allocated_bytes: u64,
    reserved_bytes: u64,
}
