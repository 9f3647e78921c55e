//! Gives each thread a lane. A hook that fires inside another, as in a signal handler, gets a
//! further lane of that thread.

use super::lane::Lane;
use super::{Recorder, Scope, current};
use crate::raw::any_box::AnyBox;
use crate::raw::per_thread::Borrowed;
use crate::raw::private_stack::PrivateStack;
use crate::raw::signals;
use memhook_format::header::LossCause;
use std::ops::{Deref, DerefMut};

/// Hooks only nest deeper if handlers keep jumping out of them.
const MAX_NESTING: usize = 64;

/// A lane, with what `stacks` and `roles` keep for it.
pub struct LaneState {
    pub lane: Lane,
    pub stack_tables: AnyBox,
    pub role_tables: AnyBox,
}

/// The sole use of a lane, until it is dropped.
pub struct Entered(Borrowed<LaneState>);

/// A lane to write to, unless events of this scope are not being recorded.
#[inline(always)]
pub fn enter(scope: Scope) -> Option<Entered> {
    if let Some(recorder) = current::peek()
        && recorder.log.accepts(scope)
        && let Some(first) = recorder.lanes.borrow_first()
    {
        return Some(Entered(first));
    }
    enter_slowly(scope)
}

#[cold]
fn enter_slowly(scope: Scope) -> Option<Entered> {
    let recorder = current::get()?;
    if !recorder.log.accepts(scope) {
        recorder.reserve.prepare(recorder);
        return None;
    }
    recorder.lanes.borrow_idle().map(Entered).or_else(|| claim(recorder))
}

#[inline(never)]
fn claim(recorder: &'static Recorder) -> Option<Entered> {
    let _blocked = signals::Blocked::new();
    let make = || {
        let stack = &*Box::leak(Box::new(PrivateStack::new().map_err(|_| LossCause::NoMemory)?));
        stack.run(|| Ok(Lane::new(recorder, recorder.log.first_slot()?, stack).into()))
    };
    let claimed = match recorder.lanes.borrowed_count() {
        ..MAX_NESTING => recorder.lanes.claim(make),
        _ => Err(LossCause::NoMemory),
    };
    let mut entered = Entered(claimed.map_err(|cause| recorder.log.give_up(cause)).ok()?);
    entered.introduce_thread();
    Some(entered)
}

impl From<Lane> for LaneState {
    fn from(lane: Lane) -> Self {
        Self { lane, stack_tables: AnyBox::default(), role_tables: AnyBox::default() }
    }
}

impl Deref for LaneState {
    type Target = Lane;

    #[inline(always)]
    fn deref(&self) -> &Lane {
        &self.lane
    }
}

impl DerefMut for LaneState {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut Lane {
        &mut self.lane
    }
}

impl Deref for Entered {
    type Target = LaneState;

    #[inline(always)]
    fn deref(&self) -> &LaneState {
        &self.0
    }
}

impl DerefMut for Entered {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut LaneState {
        &mut self.0
    }
}

impl Drop for Entered {
    #[inline(always)]
    fn drop(&mut self) {
        if self.recorder.log.saves_each_event() {
            self.save_now();
        }
    }
}
