//! What is written along with a tensor's allocation, its free and a failure.
//!
//! These run under the allocator's lock and without the GIL, so they read only the thread's frames.

use super::functions::Function;
use super::{Request, Tables, forward, with_frames};
use crate::raw::cpython::{self, Frames};
use crate::raw::thread;
use crate::recorder::lane::Timing;
use crate::recorder::{self, LaneState, Scope};
use memhook_format::record::{Phase, Place, Record, Role};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// The function that asks for a tensor may be this far from the operator, behind a device's
/// context manager and a lambda.
pub(super) const NEAR_FRAMES: usize = 4;
/// A cache's counters and positions have fewer than its keys and values.
const MIN_CACHE_DIMENSIONS: usize = 3;
const MAX_NUMBER_BYTES: u64 = 16;

/// The thread's next block is for this tensor, or with `None` for none that we know.
#[inline(always)]
pub fn expect(request: Option<Request>) {
    if let Some(mut state) = recorder::enter(Scope::Other) {
        let (lane, tables) = Tables::of(&mut state);
        tables.shapes.expect(lane, request);
    }
}

/// The caller writes the `TensorAlloc` next.
#[inline(always)]
pub fn before_allocation(state: &mut LaneState, place: Place, address: u64, bytes: u64) {
    if !state.records_roles {
        return;
    }
    let (lane, Tables { calls, functions, shapes, optimizing }) = Tables::of(state);
    optimizing.note_block(address, true);
    // Autograd saves such a number too, but its hooks never see that.
    let is_number = thread::state().torch.is_wrapping_number.take() && bytes <= MAX_NUMBER_BYTES;
    let (shape, mut role) =
        (shapes.take(place, bytes), if is_number { Role::Temporary } else { Role::Other });
    let is_large = shape.is_some_and(|shape| shape.dimension_count >= MIN_CACHE_DIMENSIONS);
    let between_phases = with_frames(|frames| {
        let live = frames.into_iter().flat_map(Frames::live);
        calls.catch_up(lane, live.clone());
        for frame in live.take(NEAR_FRAMES) {
            match functions.of(&frame) {
                Function::InKvCache if is_large => role = Role::KvCache,
                Function::SaveOnCpu => role = Role::Activations,
                Function::Unshard => role = Role::Weights,
                Function::MoveModule | Function::LoadOptimizerState => {
                    thread::state().torch.awaits_result.set(true)
                }
                Function::Forward | Function::CallModule => {}
                _ => continue,
            }
            break;
        }
        if frames.is_some() && forward::is_watched() { Phase::Setup } else { Phase::Other }
    });
    let (phase, module) = calls.context();
    lane.define(&Record::NextTensor {
        phase: phase.unwrap_or(between_phases) as u64,
        module: module.into(),
        shape_slot: shape.map_or(0, |shape| shape.slot as u64),
        role: role as u64,
    });
}

#[inline(always)]
pub fn before_free(state: &mut LaneState, address: u64) {
    if !state.role_tables.is_empty() {
        Tables::of(state).1.optimizing.note_block(address, false);
        before_event(state);
    }
}

/// Ends the phases that are over, so that the next record comes after them.
#[inline(always)]
pub fn before_event(state: &mut LaneState) {
    static HAS_MARKED_EXIT: AtomicBool = AtomicBool::new(false);
    if state.role_tables.is_empty() {
        return;
    }
    let (lane, Tables { calls, .. }) = Tables::of(state);
    if !calls.is_empty() {
        with_frames(|frames| calls.catch_up(lane, frames.into_iter().flat_map(Frames::live)));
    } else if cpython::is_finalizing() && !HAS_MARKED_EXIT.swap(true, Relaxed) {
        // What lives until Python shuts down is no temporary.
        lane.write(Timing::Rough, &Record::PhaseEnd {});
    }
}
