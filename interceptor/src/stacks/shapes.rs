//! Recognises a shallow stack without walking it.
//!
//! A walk is a chain of dependent loads. But which stack slots it reads depends only on where it
//! starts and on what the earlier slots held. So we keep each walk's list of slots, its *shape*, and
//! a fingerprint of what they held. If the slots of a known shape give a known fingerprint, a walk
//! would have read the same and found the same stack. Those loads do not wait for each other.

use super::cache::Cache;
use super::numbers::{MAX_NUMBERED, StackNumber};
use super::rules::Registers;
use crate::raw::stack::LiveStack;
use std::hash::{BuildHasher, Hash, Hasher};

/// Deep stacks come in too many shapes, and mostly differ from the last one only at their inner end.
const MAX_SLOTS: usize = 64;
const SHAPES_PER_START: usize = 4;
const MAX_KEPT_SLOTS: usize = 1 << 17;
const MAX_STARTS: usize = 3584;
/// A miss costs about what a hit saves. Once misses lead by this, shapes rest for so many stacks.
const MAX_LEAD: u32 = 256;
const REST_STACKS: u32 = 8192;

#[derive(Clone, Copy, Default)]
struct Shape {
    /// A hash of the start and the offsets; 0 for no shape.
    seed: u64,
    /// A range of `Shapes::offsets`.
    first_slot: u32,
    slot_count: u16,
    /// The walk used the frame pointer that it started with.
    needs_frame_pointer: bool,
}

#[derive(Default)]
pub struct Shapes {
    /// By starting stack pointer and address, the most useful first.
    by_start: Cache<(usize, usize), [Shape; SHAPES_PER_START], MAX_STARTS>,
    /// Of slots, from the starting stack pointer.
    offsets: Vec<u32>,
    known: Cache<u64, StackNumber, MAX_NUMBERED>,
    lead_of_misses: u32,
    rest_left: u32,
}

impl Shapes {
    #[inline(always)]
    pub fn recall(&mut self, start: Registers, live: LiveStack) -> Option<StackNumber> {
        if self.rest_left > 0 {
            self.rest_left -= 1;
            return None;
        }
        let found = self.search(start, live);
        match found {
            Some(_) => self.lead_of_misses = self.lead_of_misses.saturating_sub(1),
            None if self.lead_of_misses < MAX_LEAD => self.lead_of_misses += 1,
            None => (self.lead_of_misses, self.rest_left) = (0, REST_STACKS),
        }
        found
    }

    #[inline(always)]
    fn search(&mut self, start: Registers, live: LiveStack) -> Option<StackNumber> {
        let shapes = self.by_start.get_mut(&(start.sp, start.pc))?;
        for index in 0..SHAPES_PER_START {
            let shape = shapes[index];
            if shape.seed == 0 {
                continue;
            }
            let offsets =
                self.offsets.get(shape.first_slot as usize..)?.get(..shape.slot_count.into())?;
            let values = offsets.iter().map_while(|&offset| live.word(start.sp + offset as usize));
            if let Some(&number) = self.known.get(&shape.fingerprint(start.fp, values)) {
                if index > 0 {
                    shapes.swap(index, index - 1);
                }
                return Some(number);
            }
        }
        None
    }

    /// `slots` are the addresses that the walk read, all above its start, with what they held.
    pub fn remember(
        &mut self,
        start: Registers,
        needs_frame_pointer: bool,
        slots: &[(usize, usize)],
        number: StackNumber,
    ) {
        if slots.len() > MAX_SLOTS || self.rest_left > 0 {
            return;
        }
        if self.offsets.len() > MAX_KEPT_SLOTS || self.offsets.try_reserve(slots.len()).is_err() {
            self.offsets.clear();
            return self.by_start.clear();
        }
        let (key, offsets) =
            ((start.sp, start.pc), slots.iter().map(|(slot, _)| (slot - start.sp) as u32));
        let mut hasher = foldhash::quality::FixedState::default().build_hasher();
        (key, needs_frame_pointer).hash(&mut hasher);
        offsets.clone().for_each(|offset| offset.hash(&mut hasher));
        let shape = Shape {
            seed: hasher.finish(),
            first_slot: self.offsets.len() as u32,
            slot_count: slots.len() as u16,
            needs_frame_pointer,
        };
        self.known.put(shape.fingerprint(start.fp, slots.iter().map(|slot| slot.1)), number);
        let mut shapes = self.by_start.get(&key).copied().unwrap_or_default();
        if shapes.iter().all(|known| known.seed != shape.seed) {
            shapes.rotate_right(1);
            shapes[0] = shape;
            self.offsets.extend(offsets);
            self.by_start.put(key, shapes);
        }
    }

    pub fn forget_numbers(&mut self) {
        self.known.clear();
    }
}

/// Odd, and as good as random.
static FACTORS: [u64; MAX_SLOTS + 1] = {
    let (mut factors, mut index) = ([0; MAX_SLOTS + 1], 0);
    while index < factors.len() {
        let mixed = (index as u64 + 1).wrapping_mul(0x9E37_79B9_7F4A_7C15);
        let mixed = (mixed ^ mixed >> 30).wrapping_mul(0xBF58_476D_1CE4_E5B9);
        factors[index] =
            (mixed ^ mixed >> 27).wrapping_mul(0x94D0_49BB_1331_11EB) ^ mixed >> 31 | 1;
        index += 1;
    }
    factors
};

impl Shape {
    /// A sum of independent products, so that the processor can work on many at once.
    #[inline(always)]
    fn fingerprint(&self, frame_pointer: usize, values: impl Iterator<Item = usize>) -> u64 {
        let term = |(value, factor): (usize, &u64)| (value as u64).wrapping_mul(*factor);
        let first =
            if self.needs_frame_pointer { term((frame_pointer, &FACTORS[MAX_SLOTS])) } else { 0 };
        values.zip(&FACTORS).map(term).fold(self.seed ^ first, u64::wrapping_add)
    }
}
