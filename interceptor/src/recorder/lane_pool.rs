//! Gives each thread a lane, and takes it back once the thread has ended.
//!
//! A hook that fires inside another, as in a signal handler, gets a further lane of that thread.
//! Ended threads are found by asking the kernel, because threads still allocate after their last
//! destructor has run.

use super::lane::Lane;
use super::{Recorder, Scope, current};
use crate::raw::private_stack::PrivateStack;
use crate::raw::registry::Registry;
use crate::raw::{process, signals, thread};
use memhook_format::header::LossCause;
use std::cell::{Cell, UnsafeCell};
use std::sync::atomic::Ordering::{Acquire, Relaxed, SeqCst};
use std::sync::atomic::{AtomicU32, compiler_fence};

/// How many lanes a new thread checks for an ended owner, among the newest and then in rotation.
const LANES_TO_CHECK: usize = 16;
/// Hooks only nest deeper if handlers keep jumping out of them.
const MAX_NESTING: usize = 64;
/// The owner of a lane that is never taken back.
const UNKNOWN_TID: u32 = 0;

struct Seat {
    recorder: &'static Recorder,
    owner_tid: AtomicU32,
    is_busy: Cell<bool>,
    nested: Cell<Option<&'static Seat>>,
    lane: UnsafeCell<Lane>,
    /// What the layer above keeps for this lane.
    companion: Cell<usize>,
}

// SAFETY: only the thread in `owner_tid` touches the cells, and it passes on by ending.
unsafe impl Sync for Seat {}

pub struct LanePool {
    seats: Registry<Seat>,
    count: AtomicU32,
    rotation: AtomicU32,
}

/// The sole use of a lane, until it is dropped.
pub struct Entered(&'static Seat);

/// A lane to write to, unless events of this scope are not being recorded.
#[inline(always)]
pub fn enter(scope: Scope) -> Option<Entered> {
    if let Some(seat) = first_seat()
        && current::peek().is_some_and(|recorder| std::ptr::eq(recorder, seat.recorder))
        && seat.recorder.log.accepts(scope)
        && !seat.is_busy.get()
    {
        return Some(Entered::new(seat));
    }
    enter_slowly(scope)
}

#[inline(always)]
fn first_seat() -> Option<&'static Seat> {
    // SAFETY: null, or a seat that `enter_slowly` stored. Seats are never freed.
    unsafe { (thread::state().lane.get() as *const Seat).as_ref() }
}

fn own_seats() -> impl Iterator<Item = &'static Seat> {
    std::iter::successors(first_seat(), |seat| seat.nested.get())
}

#[cold]
fn enter_slowly(scope: Scope) -> Option<Entered> {
    let recorder = current::get().filter(|recorder| recorder.log.accepts(scope))?;
    let seats = || own_seats().filter(|seat| std::ptr::eq(seat.recorder, recorder));
    if let Some(idle) = seats().find(|seat| !seat.is_busy.get()) {
        return Some(Entered::new(idle));
    }
    let _blocked = signals::Blocked::new();
    let claimed = match seats().count() {
        ..MAX_NESTING => recorder.lanes.claim(recorder),
        _ => Err(LossCause::NoMemory),
    };
    let seat = claimed.map_err(|cause| recorder.log.give_up(cause)).ok()?;
    let state = thread::state();
    match seats().last() {
        Some(outer) => outer.nested.set(Some(seat)),
        None => state.lane.set(std::ptr::from_ref(seat) as usize),
    }
    if state.serial.get() == 0 {
        state.serial.set(super::new_thread_serial());
    }
    let mut entered = Entered::new(seat);
    entered.introduce_thread(state.serial.get());
    Some(entered)
}

/// For a child that was forked inside a hook, and will return to it.
pub fn defuse_inherited_lanes() {
    for seat in own_seats().filter(|seat| seat.is_busy.get()) {
        // SAFETY: its user is further up this thread's stack, and the slot's place never changes
        // while signals are open.
        unsafe { (*seat.lane.get()).defuse() }
    }
}

impl LanePool {
    pub fn new() -> Self {
        Self { seats: Registry::new(), count: AtomicU32::new(0), rotation: AtomicU32::new(0) }
    }

    fn claim(&self, recorder: &'static Recorder) -> Result<&'static Seat, LossCause> {
        // A vfork child acts for a thread whose id it does not know.
        let tid = if recorder.is_this_process() { process::tid() } else { UNKNOWN_TID };
        let skipped = self.rotation.fetch_add(LANES_TO_CHECK as u32, Relaxed)
            % self.count.load(Relaxed).max(1);
        let newest = self.seats.iter().take(LANES_TO_CHECK);
        let in_rotation =
            self.seats.iter().skip(LANES_TO_CHECK.max(skipped as usize)).take(LANES_TO_CHECK);
        match newest.chain(in_rotation).find(|seat| tid != UNKNOWN_TID && seat.take_over(tid)) {
            Some(seat) => Ok(seat),
            None => self.add(recorder, tid),
        }
    }

    fn add(&self, recorder: &'static Recorder, tid: u32) -> Result<&'static Seat, LossCause> {
        let stack = &*Box::leak(Box::new(PrivateStack::new().map_err(|_| LossCause::NoMemory)?));
        stack.run(|| {
            let lane = Lane::new(recorder, self.count.fetch_add(1, Relaxed), stack)?;
            Ok(self.seats.add(Seat {
                recorder,
                owner_tid: AtomicU32::new(tid),
                is_busy: Cell::new(false),
                nested: Cell::new(None),
                lane: UnsafeCell::new(lane),
                companion: Cell::new(0),
            }))
        })
    }
}

impl Seat {
    fn take_over(&self, tid: u32) -> bool {
        let owner = self.owner_tid.load(Relaxed);
        let is_taken = owner != UNKNOWN_TID
            && process::thread_has_ended(self.recorder.pid, owner)
            && self.owner_tid.compare_exchange(owner, tid, Acquire, Relaxed).is_ok();
        if is_taken {
            self.nested.set(None);
        }
        // A thread that was cancelled inside a hook may have left the lane half changed.
        is_taken && !self.is_busy.get()
    }
}

impl Entered {
    #[inline(always)]
    fn new(seat: &'static Seat) -> Self {
        seat.is_busy.set(true);
        // A signal handler on this thread must see the flag before any change to the lane.
        compiler_fence(SeqCst);
        Self(seat)
    }

    /// The lane, with state that stays with it and is made on first use.
    ///
    /// # Safety
    /// `T` must be the same type in every call.
    #[inline(always)]
    pub unsafe fn with_companion<T: Default>(&mut self) -> (&mut Lane, &mut T) {
        if self.0.companion.get() == 0 {
            self.0
                .companion
                .set(self.private_stack.run(|| Box::into_raw(Box::<T>::default()) as usize));
        }
        // SAFETY: the caller's promise about the type. `Entered` is the seat's only user.
        unsafe { (&mut *self.0.lane.get(), &mut *(self.0.companion.get() as *mut T)) }
    }
}

impl std::ops::Deref for Entered {
    type Target = Lane;

    #[inline(always)]
    fn deref(&self) -> &Lane {
        // SAFETY: the busy flag admits one `Entered` at a time.
        unsafe { &*self.0.lane.get() }
    }
}

impl std::ops::DerefMut for Entered {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut Lane {
        // SAFETY: the busy flag admits one `Entered` at a time.
        unsafe { &mut *self.0.lane.get() }
    }
}

impl Drop for Entered {
    #[inline(always)]
    fn drop(&mut self) {
        if self.0.recorder.log.saves_each_event() {
            self.save_now();
        }
        compiler_fence(SeqCst);
        self.0.is_busy.set(false);
    }
}
