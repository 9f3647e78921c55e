//! Frames: everything after a log's header.
//!
//! ```text
//! 0 "MH"   2 u16 kind   4 u32 payload length   8 u64 chunk id   16 u64 first stamp
//! 24 u32 CRC-32 of the payload   28 u32 CRC-32 of bytes 0..28
//! ```
//!
//! Frames start at multiples of 32 bytes. Between them may lie zeros, or what a kill left of a frame.

use crate::chunk::ChunkId;
use crate::record::coded;
use crate::{u32_at, u64_at};

pub const FRAME_HEADER_BYTES: usize = 32;
/// No frame's payload is larger.
pub const MAX_PAYLOAD_BYTES: usize = 16 << 20;
const MAGIC: &[u8; 2] = b"MH";

coded! {
    FrameKind {
        /// JSON: see `note`.
        1 Note "note"
        /// Changes in place, so it has its own checksum and no CRC: see `journal`.
        2 Journal "journal slot"
        3 PlainChunk "chunk"
        4 ZstdChunk "compressed chunk"
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FrameHeader {
    /// A `FrameKind`, or one from a later release, which readers skip.
    pub kind: u16,
    pub payload_bytes: u32,
    pub chunk: ChunkId,
    pub first_stamp: u64,
    pub payload_crc: u32,
}

impl FrameHeader {
    pub fn new(kind: FrameKind, payload: &[u8]) -> Self {
        Self {
            kind: kind as u16,
            payload_crc: crc32fast::hash(payload),
            ..Self::journal(payload.len())
        }
    }

    pub fn journal(payload_bytes: usize) -> Self {
        Self {
            kind: FrameKind::Journal as u16,
            payload_bytes: payload_bytes as u32,
            chunk: ChunkId::default(),
            first_stamp: 0,
            payload_crc: 0,
        }
    }

    pub fn vouches_for(&self, payload: &[u8]) -> bool {
        self.payload_crc == crc32fast::hash(payload)
    }

    /// From this frame's start to where the next may start.
    pub fn span_bytes(&self) -> u64 {
        (FRAME_HEADER_BYTES as u64 + u64::from(self.payload_bytes))
            .next_multiple_of(FRAME_HEADER_BYTES as u64)
    }

    pub fn encode(&self) -> [u8; FRAME_HEADER_BYTES] {
        let mut bytes = [0; FRAME_HEADER_BYTES];
        bytes[..2].copy_from_slice(MAGIC);
        bytes[2..4].copy_from_slice(&self.kind.to_le_bytes());
        bytes[4..8].copy_from_slice(&self.payload_bytes.to_le_bytes());
        bytes[8..16].copy_from_slice(&self.chunk.to_word().to_le_bytes());
        bytes[16..24].copy_from_slice(&self.first_stamp.to_le_bytes());
        bytes[24..28].copy_from_slice(&self.payload_crc.to_le_bytes());
        let crc = crc32fast::hash(&bytes[..28]);
        bytes[28..].copy_from_slice(&crc.to_le_bytes());
        bytes
    }

    pub fn decode(bytes: &[u8; FRAME_HEADER_BYTES]) -> Option<Self> {
        let is_valid = bytes.starts_with(MAGIC)
            && crc32fast::hash(&bytes[..28]) == u32_at(bytes, 28)
            && u32_at(bytes, 4) as usize <= MAX_PAYLOAD_BYTES;
        is_valid.then(|| Self {
            kind: u16::from_le_bytes([bytes[2], bytes[3]]),
            payload_bytes: u32_at(bytes, 4),
            chunk: ChunkId::from_word(u64_at(bytes, 8)),
            first_stamp: u64_at(bytes, 16),
            payload_crc: u32_at(bytes, 24),
        })
    }
}
