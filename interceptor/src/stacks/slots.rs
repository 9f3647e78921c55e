//! Lists of stack slots, and the fingerprint of what they hold.

use super::rules::Registers;
use crate::raw::stack::Words;

/// The positions of some slots, in words from the stack pointer at which a walk started. Lists come
/// in whole groups, since a loop of few and equal rounds is what a processor predicts best.
pub type Group = [u16; GROUP_SLOTS];
pub const GROUP_SLOTS: usize = 8;

/// `slots` are as in `LastWalk`. The result has the innermost first, and repeats some to fill its
/// last group. `None` if a slot is unaligned, or too far away for 16 bits.
pub fn groups(
    start: Registers,
    slots: &[(usize, usize)],
) -> Option<impl ExactSizeIterator<Item = Group>> {
    let offset_bytes = move |slot: &(usize, usize)| slot.0.wrapping_sub(start.sp);
    let all_bits = slots.iter().map(offset_bytes).fold(0, |bits, bytes| bits | bytes);
    let group = move |slots: &[(usize, usize)]| {
        let mut slots = slots.iter().rev().cycle();
        std::array::from_fn(|_| slots.next().map_or(0, |slot| (offset_bytes(slot) / 8) as u16))
    };
    (all_bits & !(usize::from(u16::MAX) * 8) == 0).then(|| slots.rchunks(GROUP_SLOTS).map(group))
}

/// Hashes the slots in four independent chains, so that the processor can work on many at once.
#[inline(always)]
pub fn fingerprint(seed: u64, frame_pointer: usize, words: Words, groups: &[Group]) -> Option<u64> {
    let mix = |hash: u64, value: usize| (hash ^ value as u64).wrapping_mul(0x9E37_79B9_7F4A_7C15);
    let mut chains = [seed, frame_pointer as u64, 0, 0].map(|chain| mix(chain, 1));
    for group in groups {
        for (position, &offset) in group.iter().enumerate() {
            chains[position % 4] = mix(chains[position % 4], words.get(offset.into())?);
        }
    }
    Some(chains.into_iter().fold(0, |joined: u64, it| joined.rotate_left(17).wrapping_add(it)))
}
