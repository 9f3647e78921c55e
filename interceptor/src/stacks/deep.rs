//! Recognises a deep stack that has come before, without walking it.
//!
//! As in `shallow`, we keep the list of slots that a stack's walk read, and a fingerprint of what
//! they held. If those slots give the same fingerprint again, a walk would find the same stack.
//!
//! Deep stacks have too many different lists of slots to try them all. But a program that repeats
//! itself, as a training loop does, also repeats the order of its stacks. So we first try the stack
//! that was numbered right after the previous one. Failing that, we try up to four that have
//! followed the previous stack at this stack pointer before.

use super::numbers::{MAX_NUMBERED, StackNumber};
use super::rules::Registers;
use super::shallow::fingerprint;
use crate::raw::stack::LiveStack;

const BUCKET_BITS: u32 = 12;
/// The tables are allocated only once this many stacks have repeated, so that a thread with little
/// work does not pay for them.
const REPEATS_TO_START: u32 = 1024;
const MAX_KEPT_SLOTS: usize = 1 << 20;
/// A flag bit beside the number of slots. That number stays below it, as a frame has at most three.
const NEEDS_FRAME_POINTER: u16 = 1 << 15;

#[derive(Clone, Copy, Default)]
struct KnownStack {
    fingerprint: u64,
    /// A position in `DeepStacks::offsets`. There stands the number of slots, perhaps with
    /// `NEEDS_FRAME_POINTER`, followed by the slots' offsets.
    head: u32,
    /// The stack's number, or 0 in an empty entry.
    number: u16,
    /// A short hash of the registers at which its walk started, to reject most wrong guesses early.
    tag: u16,
}

const _: () = assert!(MAX_NUMBERED <= u16::MAX as usize);

/// One cache line, the newest first.
#[derive(Clone, Copy, Default)]
#[repr(align(64))]
struct Bucket([KnownStack; 4]);

#[derive(Default)]
pub struct DeepStacks {
    /// Indexed by a hash of the previous stack's number and the starting registers.
    buckets: Vec<Bucket>,
    by_number: Vec<KnownStack>,
    /// The positions of slots, in words from the starting stack pointer.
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

impl DeepStacks {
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
        let (mut known, mut others) = (
            self.by_number.get(self.last_stack as usize + 1)?,
            self.buckets.get(self.bucket(start))?.0.iter(),
        );
        while known.tag != tag(start)
            || known.number == 0
            || self.read(known.head, start, live) != Some(known.fingerprint)
        {
            known = others.next()?;
        }
        Some(known.number.into())
    }

    /// The fingerprint of what a known stack's slots hold now.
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
        let mut known = *self.by_number.get(number as usize)?;
        // The same stack can come with other slots, as when a frame has used `alloca`.
        if known.number == 0 || self.read(known.head, start, live) != Some(known.fingerprint) {
            let head = self.add_offsets(start, needs_frame_pointer, slots)?;
            let fingerprint = self.read(head, start, live)?;
            known = KnownStack { fingerprint, head, number: number as u16, tag: tag(start) };
            self.by_number[number as usize] = known;
        }
        let bucket = self.bucket(start);
        let [first, second, third, _] = self.buckets[bucket].0;
        self.buckets[bucket].0 = [known, first, second, third];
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
        let (head, offsets) = (self.offsets.len() as u32, super::shallow::offsets(start, slots)?);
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
            self.by_number.resize(MAX_NUMBERED + 1, KnownStack::default());
        }
        is_ready
    }

    pub fn forget_numbers(&mut self) {
        self.buckets.fill(Bucket::default());
        self.by_number.fill(KnownStack::default());
        self.offsets.clear();
    }
}
