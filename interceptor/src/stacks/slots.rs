//! Lists of stack slots, and the fingerprint of what they hold.

use super::rules::Registers;
use crate::raw::stack::{GROUP_SLOTS, LiveStack, SlotGroup, Words};

/// What a walk read, all of it on the live stack and above its start.
pub struct Walk<'a> {
    pub start: Registers,
    pub live: LiveStack,
    /// As in `LastWalk`.
    pub slots: &'a [(usize, usize)],
    /// It used the frame pointer that it started with.
    pub needs_frame_pointer: bool,
    /// It ended before the thread's first frame.
    pub is_cut: bool,
}

/// The slots' positions from the address `start`, with some repeated to fill the last group. `None`
/// if a slot is unaligned, or too far away for 16 bits.
pub fn groups(
    start: usize,
    slots: &[(usize, usize)],
) -> Option<impl ExactSizeIterator<Item = SlotGroup>> {
    let offset_bytes = move |slot: &(usize, usize)| slot.0.wrapping_sub(start);
    let all_bits = slots.iter().map(offset_bytes).fold(0, |bits, bytes| bits | bytes);
    let group = move |slots: &[(usize, usize)]| {
        let slot = |position: usize| &slots[slots.len().saturating_sub(position + 1)];
        SlotGroup::new(std::array::from_fn(|position| (offset_bytes(slot(position)) / 8) as u16))
    };
    (all_bits & !(usize::from(u16::MAX) * 8) == 0).then(|| slots.rchunks(GROUP_SLOTS).map(group))
}

/// Hashes the slots in four independent chains, so that the processor can work on many at once.
#[inline(always)]
pub fn fingerprint(
    seed: u64,
    frame_pointer: usize,
    words: Words,
    groups: &[SlotGroup],
) -> Option<u64> {
    let mix = |hash: u64, value: usize| (hash ^ value as u64).wrapping_mul(0x9E37_79B9_7F4A_7C15);
    let mut chains = [seed, mix(1, frame_pointer), 1, 1];
    for group in groups {
        for (position, word) in words.get(group)?.enumerate() {
            chains[position % 4] = mix(chains[position % 4], word);
        }
    }
    Some(chains.into_iter().fold(0, |joined: u64, it| joined.rotate_left(17).wrapping_add(it)))
}
