//! What follows a replay. Observers are put together in pairs and options, to share one pass.

use super::accounts::Accounts;
use super::burst::Burst;
use super::change::{Change, Event};
use super::origins::Origins;

/// A change of an account, after it was applied.
#[derive(Clone, Copy)]
pub struct Step<'a> {
    pub process: usize,
    /// A position in `accounts.list`.
    pub account: usize,
    pub total_bytes: u64,
    pub change: &'a Change,
    pub accounts: &'a Accounts,
}

impl<'a> Burst<'a> {
    #[inline(always)]
    pub fn steps(&self) -> impl Iterator<Item = Step<'a>> {
        let Self { process, account, total_before_bytes: mut total_bytes, accounts, .. } = *self;
        self.changes.iter().map(move |change| {
            total_bytes = total_bytes.wrapping_add_signed(change.delta_bytes);
            Step { process, account, total_bytes, change, accounts }
        })
    }
}

pub trait Observer {
    /// For every `Kind` but `Event`.
    fn step(&mut self, step: &Step);

    /// An override must have the same effect as calling `step` for each of the burst's changes.
    fn burst(&mut self, burst: &Burst) {
        for step in burst.steps() {
            self.step(&step);
        }
    }

    fn event(&mut self, _process: usize, _event: Event, _change: &Change) {}

    /// The replay has reached `Request::from_ns`. Earlier changes only built up what was live then.
    fn open_window(&mut self, _time_ns: u64) {}

    /// Shows a process's origins so far, before any change that refers to the new ones.
    fn meet_origins(&mut self, _process: usize, _origins: &Origins) {}

    /// Only the origins that are passed to `new_id` stay, under the ids that it gives.
    fn renumber_origins(&mut self, _process: usize, _new_id: &mut dyn FnMut(u32) -> u32) {}

    /// Is called after `renumber_origins`, for an observer that keeps no origin alive itself. The
    /// list is indexed by old id, and has the new id, or 0 for an origin that was dropped.
    fn learn_new_ids(&mut self, _process: usize, _new_ids: &[u32]) {}

    /// Asked now and then; true ends the replay early.
    fn has_seen_enough(&self) -> bool {
        false
    }
}

/// Implements `Observer` by passing each call on to the observers that `$each` visits.
macro_rules! pass_on {
    (|$this:ident, $call:ident| $each:expr) => {
        #[inline(always)]
        fn step(&mut $this, step: &Step) {
            macro_rules! $call { ($it:expr) => { $it.step(step) } }
            $each
        }

        fn burst(&mut $this, burst: &Burst) {
            macro_rules! $call { ($it:expr) => { $it.burst(burst) } }
            $each
        }

        fn event(&mut $this, process: usize, event: Event, change: &Change) {
            macro_rules! $call { ($it:expr) => { $it.event(process, event, change) } }
            $each
        }

        fn open_window(&mut $this, time_ns: u64) {
            macro_rules! $call { ($it:expr) => { $it.open_window(time_ns) } }
            $each
        }

        fn meet_origins(&mut $this, process: usize, origins: &Origins) {
            macro_rules! $call { ($it:expr) => { $it.meet_origins(process, origins) } }
            $each
        }

        fn renumber_origins(&mut $this, process: usize, new_id: &mut dyn FnMut(u32) -> u32) {
            macro_rules! $call { ($it:expr) => { $it.renumber_origins(process, new_id) } }
            $each
        }

        fn learn_new_ids(&mut $this, process: usize, new_ids: &[u32]) {
            macro_rules! $call { ($it:expr) => { $it.learn_new_ids(process, new_ids) } }
            $each
        }
    };
}

pub(crate) use pass_on;

impl Observer for () {
    fn step(&mut self, _: &Step) {}
}

impl<A: Observer, B: Observer> Observer for (A, B) {
    pass_on!(|self, call| {
        call!(self.0);
        call!(self.1);
    });
}

impl<A: Observer> Observer for Option<A> {
    pass_on!(|self, call| if let Some(observer) = self {
        call!(observer)
    });
}

impl<A: Observer> Observer for &mut A {
    pass_on!(|self, call| call!((**self)));
}
