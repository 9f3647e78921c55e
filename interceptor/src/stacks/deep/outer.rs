//! The outer parts of stacks under Python: from the innermost frame of the interpreter outwards.
//!
//! Such a part is most of its stack, and many stacks share it. It cannot change while the thread
//! has released the GIL, so it is read once for all the allocations of an operator.

use crate::raw::cpython::GilRelease;
use crate::raw::stack::{LiveStack, SlotGroup};
use crate::stacks::cache::Cache;
use crate::stacks::slots::{self, fingerprint};
use std::hash::BuildHasher;
use std::ops::Range;

/// A position in `OuterParts::parts`, or one of the two values that stand for no part.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct OuterId(u16);

impl OuterId {
    /// The stack is whole, and no frame of it is the interpreter's.
    pub const WITHOUT_PYTHON: Self = Self(u16::MAX);
    /// The stack is cut, before any frame of the interpreter.
    pub const UNSEEN: Self = Self(u16::MAX - 1);
}

struct OuterPart {
    /// The address of its innermost slot, from which its offsets count.
    start: usize,
    fingerprint: u64,
    groups: Range<u32>,
}

#[derive(Default)]
pub struct OuterParts {
    parts: Vec<OuterPart>,
    groups: Vec<SlotGroup>,
    /// By a hash of the slots' addresses and contents.
    ids: Cache<u64, OuterId, { usize::MAX }>,
    /// A part that lasts for as long as the release of the GIL with this serial, if that is not 0.
    fixed: (u64, OuterId),
}

impl OuterParts {
    pub fn group_count(&self) -> usize {
        self.groups.len()
    }

    /// Whether the part's slots hold what they held when it was added.
    #[inline(always)]
    pub fn is_on(&mut self, live: LiveStack, id: OuterId, release: Option<GilRelease>) -> bool {
        if id.0 >= OuterId::UNSEEN.0 || release.is_some_and(|it| self.fixed == (it.serial, id)) {
            return true;
        }
        let Some(start) = self.start_if_unchanged(live, id) else { return false };
        if let Some(release) = release.filter(|release| start > release.stack_pointer) {
            self.fixed = (release.serial, id);
        }
        true
    }

    #[inline(never)]
    fn start_if_unchanged(&self, live: LiveStack, id: OuterId) -> Option<usize> {
        let part = self.parts.get(usize::from(id.0))?;
        let groups = self.groups.get(part.groups.start as usize..part.groups.end as usize)?;
        (fingerprint(0, 0, live.above(part.start), groups)? == part.fingerprint)
            .then_some(part.start)
    }

    /// `slots` are as in `LastWalk`. The caller keeps the number of parts far below 2^16.
    pub fn add(&mut self, live: LiveStack, slots: &[(usize, usize)]) -> Option<OuterId> {
        let key = foldhash::quality::FixedState::default().hash_one(slots);
        if let Some(&id) = self.ids.get(&key) {
            return Some(id);
        }
        let (start, first) = (slots.iter().map(|slot| slot.0).min()?, self.groups.len());
        let groups = slots::groups(start, slots)?;
        self.groups.try_reserve(groups.len()).and(self.parts.try_reserve(1)).ok()?;
        self.groups.extend(groups);
        let fingerprint = fingerprint(0, 0, live.above(start), &self.groups[first..])?;
        let (id, groups) =
            (OuterId(self.parts.len() as u16), first as u32..self.groups.len() as u32);
        self.parts.push(OuterPart { start, fingerprint, groups });
        self.ids.put(key, id);
        Some(id)
    }

    pub fn clear(&mut self) {
        self.parts.clear();
        self.groups.clear();
        self.ids.clear();
        self.fixed = Default::default();
    }
}
