//! Which module made each of autograd's nodes. Another thread runs them, so the table is shared.

use crate::raw::torch::NodeId;
use std::hash::BuildHasher;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// A ring, whose entries a thread's nodes take in turn. In a graph with more nodes than that, the
/// oldest lose their module. Each entry has a hash of the node's id in its high bits, and the
/// module in its low ones. Pages that are never used take no memory.
static MODULES: [AtomicU64; 1 << 17] = [const { AtomicU64::new(0) }; _];

#[inline(always)]
fn entry_and_tag(node: NodeId) -> (&'static AtomicU64, u64) {
    let position = node.number.wrapping_add(node.thread.wrapping_mul(81_001)) as usize;
    let hash = foldhash::fast::FixedState::default().hash_one(node);
    (&MODULES[position % MODULES.len()], hash >> 32)
}

#[inline(always)]
pub fn remember(node: NodeId, module: u32) {
    let (entry, tag) = entry_and_tag(node);
    entry.store(tag << 32 | u64::from(module), Relaxed);
}

#[inline(always)]
pub fn module_of(node: NodeId) -> Option<u32> {
    let (entry, tag) = entry_and_tag(node);
    Some(entry.load(Relaxed)).filter(|entry| entry >> 32 == tag).map(|entry| entry as u32)
}
