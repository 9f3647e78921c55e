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
use crate::raw::stack::{LiveStack, Words};
use std::hash::BuildHasher;

/// Deeper stacks come in too many patterns, and are left to `deep`.
pub const MAX_SHALLOW_SLOTS: usize = 32;
const PATTERNS_PER_START: usize = 4;
const MAX_KEPT_SLOTS: usize = 1 << 17;
const MAX_STARTS: usize = 3584;
/// A miss costs about as much as a hit saves. So once there have been this many more misses than
/// hits, the table is not consulted for the next `PAUSE_STACKS` stacks.
const MAX_EXCESS_MISSES: u32 = 256;
const PAUSE_STACKS: u32 = 8192;

#[derive(Clone, Copy, Default)]
struct SlotPattern {
    /// A hash of the starting registers and the offsets, or 0 in an empty entry.
    seed: u64,
    /// With `slot_count`, its range in `ShallowStacks::offsets`.
    first_slot: u32,
    slot_count: u16,
    /// The walk used the frame pointer that it started with.
    needs_frame_pointer: bool,
}

#[derive(Default)]
pub struct ShallowStacks {
    /// By starting stack pointer and address, the most useful first.
    by_start: Cache<(usize, usize), [SlotPattern; PATTERNS_PER_START], MAX_STARTS>,
    /// The positions of slots, in words from the starting stack pointer.
    offsets: Vec<u16>,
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
                .get(pattern.first_slot as usize..)?
                .get(..pattern.slot_count.into())?;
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

    /// `slots` are the addresses that the walk read, all above its start.
    pub fn remember(
        &mut self,
        (start, live): (Registers, LiveStack),
        needs_frame_pointer: bool,
        slots: &[(usize, usize)],
        number: StackNumber,
    ) -> Option<()> {
        if self.paused_stacks > 0 {
            return None;
        }
        if self.offsets.len() > MAX_KEPT_SLOTS || self.offsets.try_reserve(slots.len()).is_err() {
            self.offsets.clear();
            self.by_start.clear();
            return None;
        }
        let (key, first_slot) = ((start.sp, start.pc), self.offsets.len());
        self.offsets.extend(offsets(start, slots)?);
        let offsets = &self.offsets[first_slot..];
        let pattern = SlotPattern {
            seed: foldhash::quality::FixedState::default().hash_one((
                key,
                needs_frame_pointer,
                offsets,
            )),
            first_slot: first_slot as u32,
            slot_count: slots.len() as u16,
            needs_frame_pointer,
        };
        self.known.put(pattern.read(start, live, offsets)?, number);
        let mut patterns = self.by_start.get(&key).copied().unwrap_or_default();
        if patterns.iter().any(|known| known.seed == pattern.seed) {
            self.offsets.truncate(first_slot);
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
    fn read(&self, start: Registers, live: LiveStack, offsets: &[u16]) -> Option<u64> {
        let frame_pointer = if self.needs_frame_pointer { start.fp } else { 0 };
        fingerprint(self.seed, frame_pointer, live.above(start.sp), offsets)
    }
}

/// The slots' positions, in words from the starting stack pointer. `None` if one is unaligned, or
/// too far away for 16 bits.
pub fn offsets(start: Registers, slots: &[(usize, usize)]) -> Option<impl Iterator<Item = u16>> {
    let in_bytes = slots.iter().map(move |(slot, _)| slot.wrapping_sub(start.sp));
    let all_bits = in_bytes.clone().fold(0, |bits, bytes| bits | bytes);
    (all_bits & !(usize::from(u16::MAX) * 8) == 0).then(|| in_bytes.map(|bytes| (bytes / 8) as u16))
}

/// Hashes the slots in four independent chains, so that the processor can work on many at once.
#[inline(always)]
pub fn fingerprint(seed: u64, frame_pointer: usize, words: Words, offsets: &[u16]) -> Option<u64> {
    let mix = |hash: u64, value: usize| (hash ^ value as u64).wrapping_mul(0x9E37_79B9_7F4A_7C15);
    let (mut chains, (groups, rest)) =
        ([seed, frame_pointer as u64, 0, 0], offsets.as_chunks::<4>());
    chains = chains.map(|chain| mix(chain, 1));
    for group in groups {
        for (chain, &offset) in chains.iter_mut().zip(group) {
            *chain = mix(*chain, words.get(offset.into())?);
        }
    }
    let joined =
        chains.into_iter().fold(0, |joined: u64, chain| joined.rotate_left(17).wrapping_add(chain));
    rest.iter().try_fold(joined, |hash, &offset| Some(mix(hash, words.get(offset.into())?)))
}
