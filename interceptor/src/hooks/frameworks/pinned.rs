//! Which part of each pinned block a PyTorch tensor uses.
//!
//! Its allocator for pinned memory reports nothing, and cannot be hooked. But a tensor passes
//! through a hook on its way to Python, and its storage is a heap block, whose free is in the log.

use crate::raw::torch::Tensor;
use crate::recorder::{self, Scope};
use memhook_format::record::Record;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

static HAS_BLOCKS: AtomicBool = AtomicBool::new(false);
/// Indexed by a hash of an address: whether a pinned block has ever started there. This filter may
/// say yes wrongly, and the reader then ignores the record.
static MAY_START_BLOCK: [AtomicBool; 1 << 14] = [const { AtomicBool::new(false) }; _];

fn may_start_block(address: u64) -> &'static AtomicBool {
    &MAY_START_BLOCK[(address.wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 50) as usize]
}

pub fn note_block(address: u64) {
    may_start_block(address).store(true, Relaxed);
    HAS_BLOCKS.store(true, Relaxed);
}

#[inline(always)]
pub fn note_tensor(tensor: Tensor) {
    if HAS_BLOCKS.load(Relaxed)
        && let Some(address) = tensor.block_address().map(|address| address as u64)
        && may_start_block(address).load(Relaxed)
        && let Some((storage, bytes)) = tensor.storage()
        && let Some(mut lane) = recorder::enter(Scope::Other)
    {
        lane.define(&Record::PinnedUse { address, bytes, storage: storage as u64 });
    }
}
