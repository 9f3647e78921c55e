//! Recognises a shallow stack without walking it.
//!
//! A walk is slow because each load depends on the one before. But which stack slots it reads
//! depends only on where it starts, and on what the earlier slots held. So we keep each walk's list
//! of slots, its *pattern*, and a fingerprint of what they held:
//!
//! ```text
//! words above sp   0   1   2   3   4   5   6   7   8
//! the stack        .   .   A   .   .   B   .   .   C     A, B, C: return addresses
//! pattern                 [2,          5,          8]    fingerprint = hash(A, B, C)
//! ```
//!
//! If the slots of a known pattern give a known fingerprint, a walk would have read the same words
//! and found the same stack. These loads do not depend on each other, so the processor makes them
//! in parallel.

use super::cache::Cache;
use super::numbers::{MAX_NUMBERED, StackNumber};
use super::rules::Registers;
use super::slots::{self, Walk, fingerprint};
use crate::raw::stack::{GROUP_SLOTS, LiveStack, SlotGroup};
use std::hash::BuildHasher;

/// Deeper stacks come in too many patterns, and are left to `deep`.
pub const MAX_SHALLOW_SLOTS: usize = 32;
const PATTERNS_PER_START: usize = 4;
const MAX_KEPT_GROUPS: usize = 1 << 14;
const MAX_STARTS: usize = 3584;
/// A miss costs about as much as a hit saves. So once there have been this many more misses than
/// hits, the table is not consulted for the next `PAUSE_STACKS` stacks.
const MAX_EXCESS_MISSES: u32 = 256;
const PAUSE_STACKS: u32 = 8192;

#[derive(Clone, Copy, Default)]
struct SlotPattern {
    /// A hash of the starting registers and the offsets, or 0 in an empty entry.
    seed: u64,
    /// With `group_count`, its range in `ShallowStacks::offsets`.
    first_group: u32,
    group_count: u16,
    /// The walk used the frame pointer that it started with.
    needs_frame_pointer: bool,
}

#[derive(Default)]
pub struct ShallowStacks {
    /// By starting stack pointer and address, the most useful first.
    by_start: Cache<(usize, usize), [SlotPattern; PATTERNS_PER_START], MAX_STARTS>,
    offsets: Vec<SlotGroup>,
    known: Cache<u64, StackNumber, MAX_NUMBERED>,
    excess_misses: u32,
    paused_stacks: u32,
}

impl ShallowStacks {
    #[inline(always)]
    pub fn recall(&mut self, start: Registers, live: LiveStack) -> Option<StackNumber> {
        if self.paused_stacks > 0 {
            self.paused_stacks -= 1;
            return None;
        }
        let found = self.search(start, live);
        match found {
            Some(_) => self.excess_misses = self.excess_misses.saturating_sub(1),
            None if self.excess_misses < MAX_EXCESS_MISSES => self.excess_misses += 1,
            None => (self.excess_misses, self.paused_stacks) = (0, PAUSE_STACKS),
        }
        found
    }

    #[inline(always)]
    fn search(&mut self, start: Registers, live: LiveStack) -> Option<StackNumber> {
        let patterns = self.by_start.get_mut(&(start.sp, start.pc))?;
        for index in 0..PATTERNS_PER_START {
            let pattern = patterns[index];
            if pattern.seed == 0 {
                continue;
            }
            let offsets = self
                .offsets
                .get(pattern.first_group as usize..)?
                .get(..pattern.group_count.into())?;
            if let Some(&number) =
                pattern.read(start, live, offsets).and_then(|it| self.known.get(&it))
            {
                if index > 0 {
                    patterns.swap(index, index - 1);
                }
                return Some(number);
            }
        }
        None
    }

    pub fn remember(&mut self, walk: &Walk, number: StackNumber) -> Option<()> {
        let &Walk { start, live, slots, needs_frame_pointer, .. } = walk;
        if self.paused_stacks > 0 {
            return None;
        }
        if self.offsets.len() > MAX_KEPT_GROUPS
            || self.offsets.try_reserve(slots.len().div_ceil(GROUP_SLOTS)).is_err()
        {
            self.offsets.clear();
            self.by_start.clear();
            return None;
        }
        let (key, first_group) = ((start.sp, start.pc), self.offsets.len());
        self.offsets.extend(slots::groups(start.sp, slots)?);
        let offsets = &self.offsets[first_group..];
        let pattern = SlotPattern {
            seed: foldhash::quality::FixedState::default().hash_one((
                key,
                needs_frame_pointer,
                offsets,
            )),
            first_group: first_group as u32,
            group_count: offsets.len() as u16,
            needs_frame_pointer,
        };
        self.known.put(pattern.read(start, live, offsets)?, number);
        let mut patterns = self.by_start.get(&key).copied().unwrap_or_default();
        if patterns.iter().any(|known| known.seed == pattern.seed) {
            self.offsets.truncate(first_group);
        } else {
            patterns.rotate_right(1);
            patterns[0] = pattern;
            self.by_start.put(key, patterns);
        }
        Some(())
    }

    pub fn forget_numbers(&mut self) {
        self.known.clear();
    }
}

impl SlotPattern {
    #[inline(always)]
    fn read(&self, start: Registers, live: LiveStack, offsets: &[SlotGroup]) -> Option<u64> {
        let frame_pointer = if self.needs_frame_pointer { start.fp } else { 0 };
        fingerprint(self.seed, frame_pointer, live.above(start.sp), offsets)
    }
}
