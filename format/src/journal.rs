//! A journal slot: the payload of a frame in which a thread builds its chunk, in place.
//!
//! ```text
//! 0   u64  checksum's top 40 bits | length in bytes (24 bits); 0 while empty
//! 8   u64  the chunk's id
//! 32       the chunk
//! ```

use crate::chunk::ChunkId;
use crate::number::{self, Checksum};
use crate::u64_at;

pub const PUBLISHED_OFFSET: usize = 0;
pub const ID_OFFSET: usize = 8;
pub const CHUNK_OFFSET: usize = 32;
const LENGTH_MASK: u64 = (1 << 24) - 1;

#[inline(always)]
pub(crate) fn published_word(length_bytes: usize, checksum: Checksum) -> u64 {
    checksum.0 & !LENGTH_MASK | length_bytes as u64
}

pub fn published_length(word: u64) -> usize {
    (word & LENGTH_MASK) as usize
}

#[derive(Debug, PartialEq, Eq)]
pub enum Slot<'a> {
    Empty,
    Holds(ChunkId, &'a [u8]),
    Damaged,
}

impl<'a> Slot<'a> {
    pub fn parse(payload: &'a [u8]) -> Self {
        Self::verified(payload).unwrap_or(Self::Damaged)
    }

    fn verified(payload: &'a [u8]) -> Option<Self> {
        let room = payload.get(CHUNK_OFFSET..)?;
        let published = u64_at(payload, PUBLISHED_OFFSET);
        if published == 0 {
            return Some(Self::Empty);
        }
        let id = ChunkId::from_word(u64_at(payload, ID_OFFSET));
        let chunk = room.get(..published_length(published))?;
        let (mut checksum, mut at) = (id.checksum_seed(), 0);
        while at < chunk.len() {
            checksum.add(number::take(chunk, &mut at)?);
        }
        (published_word(at, checksum) == published).then_some(Self::Holds(id, chunk))
    }
}
