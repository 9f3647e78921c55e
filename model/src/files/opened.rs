//! One of a model's files, wherever it is.

use std::io::Read;

/// The largest config, index or header. Indexes of the largest models reach tens of megabytes.
pub const MAX_TEXT_BYTES: u64 = 200 << 20;

pub struct Opened<'a> {
    pub name: String,
    pub size_bytes: Option<u64>,
    pub reader: Box<dyn Read + 'a>,
}
