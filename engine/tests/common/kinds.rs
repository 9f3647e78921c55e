//! Records of every kind that the format has, found without a list of them.

use memhook_format::chunk::{ChunkId, Decoder, Encoder, MAX_CHUNK_BYTES};
use memhook_format::record::Record;
use std::collections::HashSet;

/// More than any kind has fields. A reader passes over the rest.
pub const NUMBERS_IN_RECORD: usize = 24;
/// The first number of a record says its kind. No kind's comes near this.
const MAX_HEAD: u64 = 1 << 16;

pub type Owned = Record<Vec<u8>>;

/// A kind of record, as the number that starts one.
#[derive(Clone, Copy, Debug)]
pub struct Kind(u64);

impl Kind {
    /// Found by asking the decoder, so a kind that is added to the format is among them.
    pub fn all() -> Vec<Self> {
        let mut seen = HashSet::from([std::mem::discriminant(&Owned::Unknown)]);
        let is_new = |kind: &Self| {
            let record = kind.record(&[0; NUMBERS_IN_RECORD]);
            record.is_some_and(|record| seen.insert(std::mem::discriminant(&record)))
        };
        (0..MAX_HEAD).map(Self).filter(is_new).collect()
    }

    /// The record whose fields are these numbers. None if some of them cannot be its text.
    pub fn record(self, fields: &[u64]) -> Option<Owned> {
        let numbers = [&[self.0, fields.len() as u64], fields].concat();
        // Any number may be written as a zero and its eight bytes.
        let widest = |number: u64| [0].into_iter().chain(number.to_le_bytes());
        let chunk: &[u8] = &numbers.into_iter().flat_map(widest).collect::<Vec<_>>();
        let mut decoder = Decoder::default();
        decoder.next_stamp(chunk).ok()?;
        let record = decoder.record(chunk).ok()?;
        (decoder.next_stamp(chunk) == Ok(None)).then_some(record)
    }
}

pub fn encoded(records: &[Owned]) -> Vec<u8> {
    let (mut chunk, mut encoder) = (vec![0; MAX_CHUNK_BYTES], Encoder::new(ChunkId::default()));
    records.iter().for_each(|record| encoder.append(&mut chunk, 0, record).unwrap());
    chunk.truncate(encoder.length_bytes());
    chunk
}
