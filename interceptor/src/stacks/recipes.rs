//! Recognises a deep stack that has come before, without walking it.
//!
//! A stack's *recipe* is the list of slots that its walk read, and a fingerprint of what they held.
//! If the slots give that fingerprint again, a walk would find the same stack. Unlike shallow stacks
//! (see `shapes`), deep ones are too many to try. But a program that repeats itself, as a training
//! loop does, repeats their order. The next stack is mostly the one that was numbered after the last,
//! and otherwise the last stack and the stack pointer tell which one to try.

use super::numbers::{MAX_NUMBERED, StackNumber};
use super::rules::Registers;
use super::shapes::fingerprint;
use crate::raw::stack::LiveStack;

const BUCKET_BITS: u32 = 12;
/// A thread with fewer repeats than this is spared the tables.
const REPEATS_TO_START: u32 = 1024;
const MAX_KEPT_SLOTS: usize = 1 << 20;
/// Above any number of slots, of which a frame has at most three.
const NEEDS_FRAME_POINTER: u16 = 1 << 15;

#[derive(Clone, Copy, Default)]
struct Recipe {
    fingerprint: u64,
    /// In `Recipes::offsets`: the number of slots, with `NEEDS_FRAME_POINTER`. The slots follow.
    head: u32,
    /// 0 for no recipe.
    number: u16,
    /// Of its start.
    tag: u16,
}

const _: () = assert!(MAX_NUMBERED <= u16::MAX as usize);

/// One cache line, the newest first.
#[derive(Clone, Copy, Default)]
#[repr(align(64))]
struct Bucket([Recipe; 4]);

#[derive(Default)]
pub struct Recipes {
    /// By a hash of the last stack and the start.
    buckets: Vec<Bucket>,
    by_number: Vec<Recipe>,
    /// Of slots, in words from the starting stack pointer.
    offsets: Vec<u16>,
    repeat_count: u32,
    pub last_stack: StackNumber,
}

#[inline(always)]
fn seed(start: Registers) -> u64 {
    super::numbers::extended(start.sp.rotate_left(32) as u64, start.pc as u64)
}

#[inline(always)]
fn tag(start: Registers) -> u16 {
    (seed(start) >> 48) as u16
}

impl Recipes {
    #[inline(always)]
    fn bucket(&self, start: Registers) -> usize {
        let hash = (seed(start) ^ u64::from(self.last_stack)).wrapping_mul(0xBF58_476D_1CE4_E5B9);
        (hash >> (64 - BUCKET_BITS)) as usize
    }

    pub fn is_in_use(&self) -> bool {
        !self.buckets.is_empty()
    }

    #[inline(always)]
    pub fn recall(&self, start: Registers, live: LiveStack) -> Option<StackNumber> {
        if self.offsets.is_empty() { None } else { self.search(start, live) }
    }

    #[inline(never)]
    fn search(&self, start: Registers, live: LiveStack) -> Option<StackNumber> {
        let (mut recipe, mut others) = (
            self.by_number.get(self.last_stack as usize + 1)?,
            self.buckets.get(self.bucket(start))?.0.iter(),
        );
        while recipe.tag != tag(start)
            || recipe.number == 0
            || self.read(recipe.head, start, live) != Some(recipe.fingerprint)
        {
            recipe = others.next()?;
        }
        Some(recipe.number.into())
    }

    /// The fingerprint of what a recipe's slots hold now.
    #[inline(always)]
    fn read(&self, head: u32, start: Registers, live: LiveStack) -> Option<u64> {
        let (&head, offsets) = self.offsets.get(head as usize..)?.split_first()?;
        let offsets = offsets.get(..usize::from(head & !NEEDS_FRAME_POINTER))?;
        let frame_pointer = if head & NEEDS_FRAME_POINTER != 0 { start.fp } else { 0 };
        fingerprint(seed(start), frame_pointer, live.above(start.sp), offsets)
    }

    /// `slots` are the addresses that the walk read, all above its start.
    pub fn remember(
        &mut self,
        (start, live): (Registers, LiveStack),
        needs_frame_pointer: bool,
        slots: &[(usize, usize)],
        number: StackNumber,
    ) -> Option<()> {
        if !(self.is_in_use() || self.make_tables()) {
            return None;
        }
        let mut recipe = *self.by_number.get(number as usize)?;
        // One stack may lie at several depths, as under `alloca`.
        if recipe.number == 0 || self.read(recipe.head, start, live) != Some(recipe.fingerprint) {
            let head = self.add_offsets(start, needs_frame_pointer, slots)?;
            let fingerprint = self.read(head, start, live)?;
            recipe = Recipe { fingerprint, head, number: number as u16, tag: tag(start) };
            self.by_number[number as usize] = recipe;
        }
        let bucket = self.bucket(start);
        let [first, second, third, _] = self.buckets[bucket].0;
        self.buckets[bucket].0 = [recipe, first, second, third];
        Some(())
    }

    fn add_offsets(
        &mut self,
        start: Registers,
        needs_frame_pointer: bool,
        slots: &[(usize, usize)],
    ) -> Option<u32> {
        if self.offsets.len() > MAX_KEPT_SLOTS {
            self.forget_numbers();
        }
        self.offsets.try_reserve(slots.len() + 1).ok()?;
        let (head, offsets) = (self.offsets.len() as u32, super::shapes::offsets(start, slots)?);
        self.offsets
            .push(slots.len() as u16 | if needs_frame_pointer { NEEDS_FRAME_POINTER } else { 0 });
        self.offsets.extend(offsets);
        Some(head)
    }

    #[cold]
    fn make_tables(&mut self) -> bool {
        self.repeat_count = self.repeat_count.saturating_add(1);
        let is_ready = self.repeat_count >= REPEATS_TO_START
            && self.buckets.try_reserve_exact(1 << BUCKET_BITS).is_ok()
            && self.by_number.try_reserve_exact(MAX_NUMBERED + 1).is_ok();
        if is_ready {
            self.buckets.resize(1 << BUCKET_BITS, Bucket::default());
            self.by_number.resize(MAX_NUMBERED + 1, Recipe::default());
        }
        is_ready
    }

    pub fn forget_numbers(&mut self) {
        self.buckets.fill(Bucket::default());
        self.by_number.fill(Recipe::default());
        self.offsets.clear();
    }
}
