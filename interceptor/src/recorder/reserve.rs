//! The lane that failures take once all other recording has stopped.
//!
//! The failure that ends a run is what the user came for, so the limits keep the room of one journal
//! slot for it. All threads share that slot. It never becomes a frame: once it is full it starts
//! over, so that the latest failure always has room.

use super::lane::Lane;
use super::{LaneState, Recorder, Scope};
use crate::raw::journal::{self, Slot};
use crate::raw::memory::Mapping;
use crate::raw::private_stack::PrivateStack;
use crate::raw::{clock, signals, thread};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard};

/// What is left free after a failure, for the allocations that show whether its thread recovered.
const FOLLOW_UP_BYTES: usize = 4096;
/// How long to wait for the lock. Its holder has signals blocked and never waits for the program,
/// so this limit should never be reached.
const MAX_WAIT_NS: u64 = 2_000_000_000;

struct ReserveLane {
    state: LaneState,
    /// Where its frame lies in the file.
    offset: u64,
    thread_serial: u64,
    failure_count: u64,
}

#[derive(Default)]
pub struct Reserve {
    is_prepared: AtomicBool,
    lane: Mutex<Option<ReserveLane>>,
}

impl Reserve {
    /// Takes the room as soon as recording has stopped, before memory or the disk run out.
    #[inline(always)]
    pub(super) fn prepare(&self, recorder: &'static Recorder) {
        if !self.is_prepared.load(Relaxed) && !recorder.log.accepts(Scope::Other) {
            let _blocked = signals::Blocked::new();
            self.lock(recorder);
        }
    }

    #[cold]
    fn lock(&self, recorder: &'static Recorder) -> Option<MutexGuard<'_, Option<ReserveLane>>> {
        let mut locked = None;
        clock::wait_until(MAX_WAIT_NS, || {
            locked = self.lane.try_lock().ok();
            locked.is_some()
        });
        let mut locked = locked?;
        if !self.is_prepared.swap(true, Relaxed) {
            *locked = ReserveLane::new(recorder);
        }
        Some(locked)
    }

    /// `write` is told whether there is room for a stack.
    pub(super) fn write_failure(
        &self,
        recorder: &'static Recorder,
        write: impl Fn(&mut LaneState, bool),
    ) -> Option<()> {
        let _blocked = signals::Blocked::new();
        let mut locked = self.lock(recorder)?;
        let mut lane = locked.take()?;
        for has_room_for_stack in [true, true, false] {
            lane.write(|state| write(state, has_room_for_stack));
            if !lane.state.is_stuck() && lane.state.slot().room().len() >= FOLLOW_UP_BYTES {
                break;
            }
            lane = lane.start_over();
        }
        lane.failure_count += 1;
        locked.insert(lane).save();
        Some(())
    }

    pub(super) fn write_follow_up(
        &self,
        recorder: &'static Recorder,
        write: impl FnOnce(&mut LaneState),
    ) -> Option<()> {
        let _blocked = signals::Blocked::new();
        let mut locked = self.lock(recorder)?;
        let lane = locked.as_mut().filter(|lane| lane.failure_count > 0)?;
        lane.write(write);
        lane.save();
        Some(())
    }
}

impl ReserveLane {
    fn new(recorder: &'static Recorder) -> Option<Self> {
        let stack = &*Box::leak(Box::new(PrivateStack::new().ok()?));
        stack.run(|| {
            let slot = Slot::new(Mapping::anonymous(journal::slot_bytes()).ok()?, 0);
            let (offset, lane) =
                (recorder.log.add_reserve_frame()?, Lane::new(recorder, slot, stack));
            Some(Self { state: lane.into(), offset, thread_serial: 0, failure_count: 0 })
        })
    }

    fn start_over(self) -> Self {
        self.state.recorder.log.count_overwritten_failures(self.failure_count);
        let state = self.state.lane.start_over().into();
        Self { state, offset: self.offset, thread_serial: 0, failure_count: 0 }
    }

    fn write(&mut self, write: impl FnOnce(&mut LaneState)) {
        if self.thread_serial == 0 || self.thread_serial != thread::state().serial.get() {
            self.state.introduce_thread();
            self.thread_serial = thread::state().serial.get();
        }
        write(&mut self.state);
    }

    fn save(&mut self) {
        if let Some(payload) = self.state.slot().shared.unsaved_copy() {
            self.state.recorder.log.write_reserve_frame(self.offset, &payload);
        }
    }
}
