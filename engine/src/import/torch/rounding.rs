//! How large a block PyTorch's allocator gives for a request. Its history has only the request.

use super::pickle::{Pickle, Value};
use memhook_format::text;
use std::collections::BTreeMap;

const MIN_BLOCK_BYTES: u64 = 512;
/// The largest request of the small pool, and the largest remainder that stays with a large block.
const SMALL_BYTES: u64 = 1 << 20;

pub struct Rounding {
    max_split_bytes: u64,
    /// `roundup_power2_divisions`, by the size in MiB from which each applies.
    divisions: BTreeMap<u64, u64>,
}

impl Rounding {
    pub fn read(pickle: &Pickle, settings: Value) -> Self {
        let division = |&[from_mib, count]: &[Value; 2]| {
            let Value::Integer(count) = count else { return None };
            Some((text::from_bytes(pickle.text(from_mib)).parse().ok()?, count.try_into().ok()?))
        };
        let divisions = pickle.pairs(pickle.field(settings, "roundup_power2_divisions"));
        Self {
            max_split_bytes: pickle.number(settings, "max_split_size").unwrap_or(u64::MAX),
            divisions: divisions.iter().filter_map(division).collect(),
        }
    }

    fn rounded(&self, requested_bytes: u64) -> u64 {
        let applying = self.divisions.range(..=(requested_bytes >> 20).max(1)).next_back();
        let step_bytes = match applying.map_or(0, |(_, &count)| count) {
            count @ 2.. if requested_bytes > count.saturating_mul(MIN_BLOCK_BYTES) => {
                1 << (requested_bytes.ilog2() - count.ilog2())
            }
            _ => MIN_BLOCK_BYTES,
        };
        requested_bytes.next_multiple_of(step_bytes)
    }

    /// `room_bytes` is the free block that the request was put in. It is `None` in an expandable
    /// segment, which is always split.
    pub fn block_bytes(&self, requested_bytes: u64, room_bytes: Option<u64>) -> u64 {
        let bytes = self.rounded(requested_bytes);
        let stays_whole = |&room_bytes: &u64| {
            let is_worth_splitting =
                bytes < self.max_split_bytes && room_bytes > bytes + SMALL_BYTES;
            bytes > SMALL_BYTES && room_bytes > bytes && !is_worth_splitting
        };
        room_bytes.filter(stays_whole).unwrap_or(bytes)
    }
}
