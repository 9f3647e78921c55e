//! What the recorder and the reader agree on: events, their encoding, the layout of a log file and
//! the spelling of settings. `docs/log-format.md` gives the same in prose.
#![forbid(unsafe_code)]

pub mod chunk;
pub mod frame;
pub mod header;
pub mod journal;
pub mod note;
mod number;
pub mod record;
pub mod samples;
pub mod settings;
pub mod stamp;
pub mod text;

fn u32_at(bytes: &[u8], offset: usize) -> u32 {
    u32::from_le_bytes(std::array::from_fn(|index| bytes[offset + index]))
}

fn u64_at(bytes: &[u8], offset: usize) -> u64 {
    u64::from_le_bytes(std::array::from_fn(|index| bytes[offset + index]))
}
