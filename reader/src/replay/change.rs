//! What a replay produces: the changes of one process's accounts, in order.

use memhook_format::record::{Layer, Place};

const LAYER_BITS: u32 = 6;

/// A layer at a place, in one process's own terms. Small enough to index a table.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct LocalAccount(pub(super) u16);

impl LocalAccount {
    pub fn new(layer_code: u64, place: Place) -> Option<Self> {
        u16::try_from(place.code() << LAYER_BITS | layer_code)
            .ok()
            .filter(|_| layer_code >> LAYER_BITS == 0)
            .map(Self)
    }

    pub const fn on_host(layer: Layer) -> Self {
        Self(layer as u16)
    }

    pub fn layer_code(self) -> u8 {
        (self.0 & ((1 << LAYER_BITS) - 1)) as u8
    }

    /// `None` for an imported trace's own layers.
    pub fn layer(self) -> Option<Layer> {
        Layer::from_code(self.layer_code().into())
    }

    pub fn place(self) -> Place {
        Place::from_code((self.0 >> LAYER_BITS).into()).unwrap_or(Place::Host)
    }

    pub fn with_layer(self, layer: Layer) -> Self {
        Self(self.0 >> LAYER_BITS << LAYER_BITS | layer as u16)
    }

    pub fn index(self) -> usize {
        self.0.into()
    }
}

/// A figure that stands beside an account's total.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Gauge {
    /// What the pools, or the framework's allocator, hold in all.
    Reserved,
    /// The part of the total that is arrays, whose sizes are estimates.
    Estimated,
    /// The part of the total that is blocks in which a framework has put tensors.
    UnderTensors,
    /// The part of the total that comes from pools.
    FromPools,
}

impl Gauge {
    pub const ALL: [Self; 4] =
        [Self::Reserved, Self::Estimated, Self::UnderTensors, Self::FromPools];
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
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
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event {
    /// `key` is the failure's number.
    Failure,
    /// `origin` is the range's id, and `key` tells open ranges apart.
    RangeOpen,
    RangeClose,
    /// The process ends. Only its `Abandon` changes follow.
    End,
}

#[derive(Clone, Copy, Debug)]
pub struct Change {
    /// From the start of the run.
    pub time_ns: u64,
    pub delta_bytes: i64,
    /// Tells the live blocks of one account apart.
    pub key: u64,
    /// Who allocated the block, also when it is freed. An index into the process's `Origins`.
    pub origin: u32,
    pub account: LocalAccount,
    pub kind: Kind,
}

const _: () = assert!(size_of::<Change>() == 32);

impl Change {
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
