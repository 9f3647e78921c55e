//! The blocks of one line, and the two ways in which their level is read.
//!
//! In a job with passes, a level is read at like moments of those. Between passes, and in any other
//! program, it is read just before each of the line's allocations, so that temporaries seldom show.

use super::clock::Clock;
use super::history::{History, Level, Reading};
use super::judge::{Ending, Leaking};
use super::pile::{KeptActivations, Pile};
use memhook_format::record::Role;
use serde::{Deserialize, Serialize};

/// A line's tensors are followed apart by what they are for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Class {
    #[default]
    Plain,
    Activations,
    KvCache,
    /// Weights, and what an optimizer adds to each.
    Model,
}

impl From<Role> for Class {
    fn from(role: Role) -> Self {
        match role {
            Role::Other | Role::Temporary => Self::Plain,
            Role::Offered | Role::Activations => Self::Activations,
            Role::KvCache => Self::KvCache,
            Role::Optimizer | Role::Gradients | Role::Weights => Self::Model,
        }
    }
}

#[derive(Default, Serialize, Deserialize)]
pub struct Series {
    pub live: Level,
    born: Level,
    by_allocation: History,
    /// Only a job with passes needs the room.
    by_pass: Option<Box<(History, Pile)>>,
    has_freed_since_reading: bool,
    /// When most of what it had at its last allocation was gone.
    released_ns: Option<u64>,
    changed_ns: u64,
    /// Of its levels since its last allocation, the one that has lasted longest, and for how long.
    steadiest: (u64, Level),
    /// It has changed since the last pass.
    pub is_due: bool,
}

impl Series {
    #[inline(always)]
    pub fn add(&mut self, block: Level, time_ns: u64) {
        (self.changed_ns, self.steadiest) = (time_ns, Default::default());
        (self.live, self.born) = (self.live.plus(block), self.born.plus(block));
        self.by_allocation.note_level(self.live);
        if let Some(by_pass) = &mut self.by_pass {
            by_pass.0.note_level(self.live);
        }
    }

    #[inline(always)]
    pub fn remove(&mut self, block: Level, time_ns: u64, is_in_backward: bool) {
        let lasted_ns = time_ns.saturating_sub(std::mem::replace(&mut self.changed_ns, time_ns));
        if lasted_ns > self.steadiest.0 {
            self.steadiest = (lasted_ns, self.live);
        }
        (self.live, self.has_freed_since_reading) = (self.live.minus(block), true);
        if self.live.bytes < self.by_allocation.last().live.bytes / 2 {
            self.released_ns.get_or_insert(time_ns);
        }
        if let Some((history, pile)) = self.by_pass.as_deref_mut().filter(|_| is_in_backward) {
            pile.has_met_backward |= self.live.bytes < history.last().live.bytes;
        }
    }

    /// `moved` is the block that a `realloc` has just freed, and that has not gone.
    #[inline(always)]
    pub fn read_before_allocation(&mut self, clock: Clock, moved: Level) {
        if clock.passes != self.by_allocation.last().clock.passes {
            self.by_allocation.clear();
        }
        let begins_round = std::mem::take(&mut self.has_freed_since_reading) && moved.blocks == 0;
        self.by_allocation
            .read(Reading { live: self.live.plus(moved), born: self.born, clock }, begins_round);
        self.released_ns = None;
    }

    pub fn read_at_pass(&mut self, clock: Clock, class: Class) {
        self.is_due = false;
        if self.by_pass.is_some() || self.live.blocks > 0 || class == Class::Activations {
            let (history, pile) = &mut **self.by_pass.get_or_insert_default();
            let reading = Reading { live: self.live, born: self.born, clock };
            if class == Class::Activations {
                pile.read(reading, history.top());
            }
            history.read(reading, true);
        }
    }

    /// Its blocks have turned out to be a model's, so its climb was a load.
    pub fn forget_allocations(&mut self) {
        self.by_allocation.clear();
    }

    /// The passes so far have turned out to be parts of one step.
    pub fn forget_passes(&mut self) {
        if let Some((history, pile)) = self.by_pass.as_deref_mut() {
            history.clear();
            pile.restart();
        }
    }

    pub fn start_over(&mut self) {
        *self = Self { live: self.live, is_due: self.is_due, ..Self::default() };
    }

    /// Whether the series can be dropped, since a new one would give the same answers.
    pub fn is_spent(&self) -> bool {
        let has_no_passes =
            self.by_pass.as_ref().is_none_or(|it| it.0.is_empty() && it.1.is_empty());
        self.live.blocks == 0 && self.by_allocation.is_slight() && has_no_passes
    }

    /// `work_end_ns` is when its process stopped working, if that is known to be before its end.
    fn by_allocations(
        &self,
        mut ending: Ending,
        work_end_ns: Option<u64>,
    ) -> Option<(Leaking, [Reading; 2])> {
        let climb = self.by_allocation.climb()?;
        let is_intact = self.live.bytes >= climb.end.live.bytes;
        // Blocks that were freed for a retry were an attempt's.
        ending.failed_bytes.take_if(|_| {
            self.released_ns.is_some_and(|it| it < ending.clock.time_ns || ending.goes_on)
        });
        let ends_ns = [Some(ending.clock.time_ns), work_end_ns, self.released_ns];
        ending.clock.time_ns = ends_ns.into_iter().flatten().min()?;
        ending.is_never_freed &= is_intact;
        let leaking = climb.over_allocations(ending)?;
        // A level that the line really kept for a while is better than an estimate.
        let lasting = if is_intact { self.live } else { self.steadiest.1 };
        let is_after_climb = lasting >= climb.end.live
            && climb.last.clock.allocations == self.by_allocation.last().clock.allocations;
        let grown_to = if is_after_climb { lasting } else { leaking.grown_to };
        Some((Leaking { grown_to, ..leaking }, [climb.start, climb.end]))
    }

    pub fn leaking_by_passes(&self, end: Clock) -> Option<Leaking> {
        let climb = self.by_pass.as_ref()?.0.climb()?;
        let leaking = climb.over_passes(end)?;
        let is_intact = self.live >= climb.last.live;
        Some(Leaking {
            grown_to: if is_intact { leaking.grown_to.min(self.live) } else { leaking.grown_to },
            ..leaking
        })
    }

    pub fn leaking_by_allocations(
        &self,
        ending: Ending,
        work_end_ns: Option<u64>,
    ) -> Option<Leaking> {
        Some(self.by_allocations(ending, work_end_ns)?.0)
    }

    /// For a series of activations. Code that calls no module has no passes, and shows only a leak.
    pub fn kept_activations(
        &self,
        ending: Ending,
        work_end_ns: Option<u64>,
    ) -> Option<KeptActivations> {
        let without_passes = || {
            let (leaking, [start, end]) = self.by_allocations(ending, work_end_ns)?;
            KeptActivations::between(&start, &end, 0, leaking.grown_to)
        };
        self.by_pass.as_ref().and_then(|it| it.1.largest(it.0.top())).or_else(without_passes)
    }
}
