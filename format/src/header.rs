//! A log's header: what it is, and the few facts that change while it is written.
//!
//! ```text
//! 0 "MEMHOOK\0"   8 u32 version   12 u32 CRC-32 of bytes 0..12   16 one u64 per `Field`
//! ```
//!
//! Each field holds a 48-bit value under a 16-bit check, so that one store changes it safely.

use crate::record::coded;
use crate::{u32_at, u64_at};

pub const FILE_EXTENSION: &str = "memhook";
/// Of a sampler's file, which has the same layout.
pub const SAMPLES_EXTENSION: &str = "samples";
/// Of the file that stands for the events that a bounded run has given up.
pub const CHECKPOINT_EXTENSION: &str = "checkpoint";
pub const VERSION: u32 = 2;
/// Frames follow from here.
pub const HEADER_BYTES: usize = 128;
const MAGIC: &[u8; 8] = b"MEMHOOK\0";
const FIELDS_OFFSET: usize = 16;
const FIELD_COUNT: usize = (HEADER_BYTES - FIELDS_OFFSET) / 8;
const VALUE_MASK: u64 = (1 << 48) - 1;

/// Times are microseconds from the start of the image, plus one; 0 means never.
#[derive(Clone, Copy, Debug)]
pub enum Field {
    /// The end of the furthest whole frame. A shorter file was cut.
    CommittedBytes,
    /// How many frames are whole. A file with fewer is damaged.
    CommittedFrames,
    /// An `Ending`.
    Ending,
    EndedAt,
    HostLostAt,
    AllLostAt,
    /// A `LossCause`.
    LossCause,
    /// Forked children that could not open a log of their own.
    UnrecordedChildren,
    /// 1 if chunks wait in memory, where a kill loses them, and not in the file.
    Buffered,
    /// Failures that came after all recording had stopped, and gave their room to later ones.
    OverwrittenFailures,
    /// Bytes of frames that a follower has made holes of. Only it writes this field.
    GivenUpBytes,
}

impl Field {
    pub fn offset(self) -> usize {
        FIELDS_OFFSET + 8 * self as usize
    }
}

pub fn seal(value: u64) -> u64 {
    let value = value & VALUE_MASK;
    let parity = (value ^ value >> 16 ^ value >> 32 ^ 0x5EA1) & 0xFFFF;
    value | parity << 48
}

pub fn unseal(word: u64) -> Option<u64> {
    (seal(word) == word).then_some(word & VALUE_MASK)
}

pub fn time_to_field(elapsed_ns: u64) -> u64 {
    elapsed_ns.div_ceil(1000) + 1
}

coded! {
    LossCause {
        1 SizeCap "the log reached MEMHOOK_MAX_LOG"
        2 DiskFull "the disk is nearly full"
        3 FileSizeLimit "the log reached the file size limit (ulimit -f)"
        4 Deleted "the log was deleted"
        5 Unreachable "the program closed the log, and it cannot be opened again"
        6 WriteFailed "a write to the log failed"
        7 NoMemory "the recorder ran out of memory"
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    /// Still running, or killed with nobody watching.
    Unknown,
    Exit(u8),
    Exec,
    Signal(u8),
}

impl Ending {
    pub fn code(self) -> u64 {
        match self {
            Self::Unknown => 0,
            Self::Exit(status) => 1 | u64::from(status) << 8,
            Self::Exec => 2,
            Self::Signal(signal) => 3 | u64::from(signal) << 8,
        }
    }

    pub fn from_code(code: u64) -> Self {
        match code as u8 {
            1 => Self::Exit((code >> 8) as u8),
            2 => Self::Exec,
            3 => Self::Signal((code >> 8) as u8),
            _ => Self::Unknown,
        }
    }
}

#[derive(Debug, PartialEq, Eq)]
pub enum HeaderError {
    Empty,
    Foreign,
    Cut,
    Damaged,
    Newer { version: u32 },
}

#[derive(Clone, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Header {
    fields: [u64; FIELD_COUNT],
}

impl Header {
    pub fn get(&self, field: Field) -> u64 {
        self.fields[field as usize]
    }

    pub fn set(&mut self, field: Field, value: u64) {
        self.fields[field as usize] = value;
    }

    pub fn time_ns(&self, field: Field) -> Option<u64> {
        self.get(field).checked_sub(1).map(|microseconds| microseconds * 1000)
    }

    pub fn encode(&self) -> [u8; HEADER_BYTES] {
        let mut bytes = [0; HEADER_BYTES];
        bytes[..8].copy_from_slice(MAGIC);
        bytes[8..12].copy_from_slice(&VERSION.to_le_bytes());
        let crc = crc32fast::hash(&bytes[..12]);
        bytes[12..16].copy_from_slice(&crc.to_le_bytes());
        for (out, &value) in bytes[FIELDS_OFFSET..].chunks_exact_mut(8).zip(&self.fields) {
            out.copy_from_slice(&seal(value).to_le_bytes());
        }
        bytes
    }

    /// Reads the start of a file, which may be shorter than a header.
    pub fn decode(bytes: &[u8]) -> Result<Self, HeaderError> {
        if bytes.is_empty() {
            return Err(HeaderError::Empty);
        }
        if !bytes.starts_with(MAGIC) && !MAGIC.starts_with(bytes) {
            return Err(HeaderError::Foreign);
        }
        if bytes.len() < HEADER_BYTES {
            return Err(HeaderError::Cut);
        }
        // Before the checksum, which a later version may place elsewhere.
        let version = u32_at(bytes, 8);
        if version > VERSION {
            return Err(HeaderError::Newer { version });
        }
        if crc32fast::hash(&bytes[..12]) != u32_at(bytes, 12) {
            return Err(HeaderError::Damaged);
        }
        let mut header = Self::default();
        for (index, value) in header.fields.iter_mut().enumerate() {
            *value =
                unseal(u64_at(bytes, FIELDS_OFFSET + 8 * index)).ok_or(HeaderError::Damaged)?;
        }
        Ok(header)
    }
}
