//! Recognises a deep stack that has come before, without walking it.
//!
//! As in `shallow`, we keep the list of slots that a stack's walk read, and a fingerprint of what
//! they held. If those slots give the same fingerprint again, a walk would find the same stack.
//!
//! Deep stacks have too many different lists of slots to try them all. But a program that repeats
//! itself, as a training loop does, also repeats the order of its stacks. So we first try the stack
//! that last followed the previous one. Failing that, we try up to four that have followed the
//! previous stack at this stack pointer before.
//!
//! A stack under Python is hashed in two parts. Its *outer* part, from the innermost frame of the
//! interpreter outwards, cannot change while the thread has released the GIL, so that is read once
//! for all the allocations of an operator.

use super::numbers::{MAX_NUMBERED, StackNumber};
use super::rules::Registers;
use super::slots::{self, Group, fingerprint};
use crate::raw::arch;
use crate::raw::cpython::{self, GilRelease};
use crate::raw::stack::{LiveStack, Words};

const BUCKET_BITS: u32 = 12;
/// The tables are allocated only once this many stacks have repeated, so that a thread with little
/// work does not pay for them.
const REPEATS_TO_START: u32 = 1024;
const MAX_KEPT_GROUPS: usize = 1 << 17;

#[derive(Clone, Copy, Default)]
struct KnownStack {
    /// The sum of its two parts' fingerprints.
    fingerprint: u64,
    /// A position in `DeepStacks::offsets`. The entry there has the number of inner groups, that of
    /// outer ones, and 1 if the walk used the frame pointer that it started with. The groups follow.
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

/// The outer part of a stack, as it was read.
#[derive(Clone, Copy, Default)]
struct OuterPart {
    /// The address of its innermost slot, or 0 if it has none.
    start: usize,
    fingerprint: u64,
}

#[derive(Default)]
pub struct DeepStacks {
    /// By a stack's number: the one that last followed it.
    successors: Vec<KnownStack>,
    /// Indexed by a hash of the previous stack's number and the starting registers.
    buckets: Vec<Bucket>,
    by_number: Vec<KnownStack>,
    offsets: Vec<Group>,
    /// With the serial of the release of the GIL that it lasts for.
    fixed_part: (u64, OuterPart),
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

#[cold]
#[inline(never)]
fn outer_fingerprint(words: Words, groups: &[Group]) -> Option<u64> {
    fingerprint(0, 0, words, groups)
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
    pub fn recall(
        &mut self,
        start: Registers,
        live: LiveStack,
        release: Option<GilRelease>,
    ) -> Option<StackNumber> {
        let fixed = release.filter(|it| it.serial == self.fixed_part.0).map(|_| self.fixed_part.1);
        let mut others = self.buckets.get(self.bucket(start))?.0.iter();
        let mut known = *self.successors.get(self.last_stack as usize)?;
        let outer = loop {
            if known.tag == tag(start)
                && known.number != 0
                && let Some((found, outer)) = self.read(known.head, start, live, fixed)
                && found == known.fingerprint
            {
                break outer;
            }
            known = *others.next()?;
        };
        self.successors[self.last_stack as usize] = known;
        if let Some(release) = release.filter(|release| outer.start > release.stack_pointer) {
            self.fixed_part = (release.serial, outer);
        }
        self.fetch_successor_of(known);
        Some(known.number.into())
    }

    /// The program's own work pushes these tables out of the processor's caches. This brings back
    /// what the next search will probably read, while the program goes on.
    #[inline(always)]
    fn fetch_successor_of(&self, known: KnownStack) -> Option<()> {
        let next = self.successors.get(usize::from(known.number))?;
        let offsets = self.offsets.as_ptr().wrapping_add(next.head as usize) as usize;
        [offsets, offsets + 64].into_iter().for_each(arch::prefetch);
        arch::prefetch(self.successors.as_ptr().wrapping_add(next.number.into()) as usize);
        Some(())
    }

    /// The fingerprint of what a known stack's slots hold now. `fixed` is a part that is known not
    /// to have changed.
    #[inline(always)]
    fn read(
        &self,
        head: u32,
        start: Registers,
        live: LiveStack,
        fixed: Option<OuterPart>,
    ) -> Option<(u64, OuterPart)> {
        let (&[inner_count, outer_count, needs_frame_pointer, ..], groups) =
            self.offsets.get(head as usize..)?.split_first()?;
        let frame_pointer = if needs_frame_pointer != 0 { start.fp } else { 0 };
        let (inner, rest) = groups.split_at_checked(inner_count.into())?;
        let (outer, words) = (rest.get(..outer_count.into())?, live.above(start.sp));
        let outer = match outer.first().map(|group| start.sp + 8 * usize::from(group[0])) {
            None => OuterPart::default(),
            Some(start) => match fixed.filter(|fixed| fixed.start == start) {
                Some(fixed) => fixed,
                None => OuterPart { start, fingerprint: outer_fingerprint(words, outer)? },
            },
        };
        let inner = fingerprint(seed(start), frame_pointer, words, inner)?;
        Some((inner.wrapping_add(outer.fingerprint), outer))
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
        let read = |stacks: &Self, head| stacks.read(head, start, live, None).map(|it| it.0);
        if known.number == 0 || read(self, known.head) != Some(known.fingerprint) {
            let head = self.add_offsets(start, needs_frame_pointer, slots)?;
            let fingerprint = read(self, head)?;
            known = KnownStack { fingerprint, head, number: number as u16, tag: tag(start) };
            self.by_number[number as usize] = known;
        }
        *self.successors.get_mut(self.last_stack as usize)? = known;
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
        if self.offsets.len() > MAX_KEPT_GROUPS {
            self.forget_numbers();
        }
        let in_interpreter = slots.iter().rposition(|slot| cpython::is_in_interpreter(slot.1));
        let (outer, inner) = slots.split_at(in_interpreter.map_or(0, |position| position + 1));
        let (outer, inner) = (slots::groups(start, outer)?, slots::groups(start, inner)?);
        self.offsets.try_reserve(1 + inner.len() + outer.len()).ok()?;
        let head = self.offsets.len() as u32;
        let [inner_count, outer_count] = [inner.len(), outer.len()].map(|count| count as u16);
        self.offsets.push([inner_count, outer_count, needs_frame_pointer.into(), 0, 0, 0, 0, 0]);
        self.offsets.extend(inner.chain(outer));
        Some(head)
    }

    #[cold]
    fn make_tables(&mut self) -> bool {
        self.repeat_count = self.repeat_count.saturating_add(1);
        let is_ready = self.repeat_count >= REPEATS_TO_START
            && self.buckets.try_reserve_exact(1 << BUCKET_BITS).is_ok()
            && self.by_number.try_reserve_exact(MAX_NUMBERED + 1).is_ok()
            && self.successors.try_reserve_exact(MAX_NUMBERED + 1).is_ok();
        if is_ready {
            self.buckets.resize(1 << BUCKET_BITS, Bucket::default());
            self.by_number.resize(MAX_NUMBERED + 1, KnownStack::default());
            self.successors.resize(MAX_NUMBERED + 1, KnownStack::default());
        }
        is_ready
    }

    pub fn forget_numbers(&mut self) {
        self.buckets.fill(Bucket::default());
        self.by_number.fill(KnownStack::default());
        self.successors.fill(KnownStack::default());
        self.offsets.clear();
    }
}
