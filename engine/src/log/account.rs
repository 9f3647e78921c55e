//! An account as records name it.

use memhook_format::record::{Layer, Place};
use serde::{Deserialize, Serialize};

const LAYER_BITS: u32 = 6;

/// A layer at a place, in one process's own terms. Small enough to index a table.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct LocalAccount(pub u16);

impl LocalAccount {
    #[inline(always)]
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

    #[inline(always)]
    pub fn is_framework(self) -> bool {
        matches!(self.layer(), Some(Layer::Torch | Layer::Tensorflow))
    }

    #[inline(always)]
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
