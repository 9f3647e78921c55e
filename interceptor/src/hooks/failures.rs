//! Failed allocations. They get into the log even when their layer no longer does.
//!
//! The reader tells from a thread's next allocations whether it got over a failure. So where those
//! are not recorded, the first few are still noted.

use crate::raw::thread;
use crate::recorder::lane::Timing;
use crate::recorder::{self, Scope, current};
use crate::{roles, stacks};
use memhook_format::record::{ALLOCATIONS_TO_RECOVER, Layer, Place, Record, failure_flags};
use std::cell::Cell;

pub struct Failure<'a> {
    pub layer: Layer,
    pub place: Place,
    pub bytes: usize,
    pub api: &'a str,
    /// The caller has said that it can do without the block.
    pub is_optional: bool,
    pub operator: Option<&'a [u8]>,
    /// What a framework says that it has allocated, and reserved.
    pub totals: Option<[u64; 2]>,
}

fn scope_of(layer: Layer) -> Scope {
    if matches!(layer, Layer::Heap | Layer::Mmap | Layer::File) {
        Scope::Host
    } else {
        Scope::Other
    }
}

fn allocations_to_watch(layer: Layer) -> &'static Cell<u8> {
    &thread::state().allocations_to_watch[usize::from(scope_of(layer) == Scope::Other)]
}

impl<'a> Failure<'a> {
    pub fn new(layer: Layer, place: Place, bytes: usize, api: &'a str) -> Self {
        Self { layer, place, bytes, api, is_optional: false, operator: None, totals: None }
    }

    #[cold]
    pub fn record(&self) {
        let (layer, place, bytes) = (self.layer as u64, self.place.code(), self.bytes as u64);
        recorder::write_failure(|lane, has_room_for_stack| {
            roles::allocations::before_event(lane);
            let stack = match has_room_for_stack {
                true => stacks::capture_in_operator(lane, self.operator),
                false => 0,
            };
            let is_after_loss = !lane.recorder.accepts(scope_of(self.layer));
            let flags = u64::from(self.is_optional) * failure_flags::OPTIONAL
                + u64::from(is_after_loss) * failure_flags::AFTER_LOSS;
            let (stamp, api) = (lane.now(Timing::Exact), self.api.as_bytes());
            if let Some([allocated_bytes, reserved_bytes]) = self.totals {
                let totals = Record::TensorTotals { layer, place, allocated_bytes, reserved_bytes };
                lane.write_at(stamp, &totals);
            }
            lane.write_at(stamp, &Record::Failure { layer, place, bytes, stack, api, flags });
        });
        thread::state()
            .allocations_to_watch
            .iter()
            .for_each(|left| left.set(ALLOCATIONS_TO_RECOVER));
    }
}

/// For an allocation that succeeded, but that the log no longer takes.
#[cold]
pub fn note_unrecorded(layer: Layer, place: Place, bytes: usize) {
    let left = allocations_to_watch(layer);
    if left.get() > 0 && current::get().is_some() {
        left.set(left.get() - 1);
        let (layer, place, bytes) = (layer as u64, place.code(), bytes as u64);
        recorder::write_follow_up(&Record::Granted { layer, place, bytes });
    }
}
