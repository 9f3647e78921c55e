//! What a replay produces: the changes of one process's accounts, in order.

use super::heap::MALLOC_MAPS_FROM_BYTES;
use crate::log::LocalAccount;
use memhook_format::record::Phase;
use serde::{Deserialize, Serialize};

/// A figure that stands beside an account's total.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Gauge {
    /// What the pools, or the framework's allocator, hold in all.
    Reserved,
    /// The part of the total that is arrays, whose sizes are estimates.
    Estimated,
    /// The part of the total that is blocks in which a framework has put tensors.
    UnderTensors,
    /// The part of the total that comes from pools.
    FromPools,
    /// The part of a framework's total that is tensors whose memory was taken from under them.
    Unbacked,
}

impl Gauge {
    pub const ALL: [Self; 5] =
        [Self::Reserved, Self::Estimated, Self::UnderTensors, Self::FromPools, Self::Unbacked];
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Kind {
    Allocate,
    Free,
    /// Part of a mapping goes, and part stays.
    Shrink,
    /// What one origin still held when its process ended. `key` counts the blocks.
    Abandon,
    /// A free of an unknown block, or an allocation over a live one.
    Anomaly,
    /// `delta_bytes` applies to the gauge, not to the total.
    Gauge(Gauge),
    Event(Event),
}

/// Something that happens to a process, not to an account.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Event {
    /// `key` is the failure's number.
    Failure,
    /// `origin` is the range's id, and `key` tells open ranges apart.
    RangeOpen,
    RangeClose,
    /// More has become known of the live tensor `key`, and `origin` is its new one.
    Relabel,
    /// `key` tells optimizers apart.
    PhaseBegin(Phase),
    PhaseEnd(Phase),
    /// Its steps will be an optimizer's, though none may have been taken yet.
    Training,
    /// The process ends. Only its `Abandon` changes follow.
    End,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Change {
    /// From the start of the run.
    pub time_ns: u64,
    pub delta_bytes: i64,
    /// Tells the live blocks of one account apart. For a heap block it is the address. For any other it
    /// is a serial number that the process never uses again, by which a later record can name it.
    pub key: u64,
    /// Who allocated the block, also when it is freed; a tensor's traits may have changed by then. An index into the process's `Origins`.
    pub origin: u32,
    pub account: LocalAccount,
    pub kind: Kind,
}

const _: () = assert!(size_of::<Change>() == 32);

impl Change {
    /// For the heap: how the part of malloc's arenas changes that is surely in use. A block has a
    /// header of 8 bytes, is rounded up to 16, and takes at least 32.
    #[inline(always)]
    pub fn arena_delta_bytes(&self) -> i64 {
        match self.delta_bytes.unsigned_abs() {
            MALLOC_MAPS_FROM_BYTES.. => 0,
            bytes if self.kind == Kind::Allocate => ((bytes + 23) & !15).max(32) as i64,
            bytes => -(((bytes + 23) & !15).max(32) as i64),
        }
    }

    /// How the number of live blocks changes.
    #[inline(always)]
    pub fn delta_blocks(&self) -> i64 {
        match self.kind {
            Kind::Allocate => 1,
            Kind::Free => -1,
            Kind::Abandon => -(self.key as i64),
            _ => 0,
        }
    }
}
