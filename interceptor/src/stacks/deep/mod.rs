//! Recognises a deep stack that has come before, without walking it.
//!
//! As in `shallow`, we keep the list of slots that a stack's walk read, and a fingerprint of what
//! they held. If those slots give the same fingerprint again, a walk would find the same stack.
//!
//! Deep stacks have too many different lists of slots to try them all. So we first try the stack
//! that `history` predicts. Failing that, we try up to four that have followed the previous stack at
//! this stack pointer before.
//!
//! A stack under Python is checked in two parts: its inner one here, and the rest in `outer`.

mod history;
mod outer;

use super::numbers::{self, MAX_NUMBERED, StackNumber};
use super::rules::Registers;
use super::slots::{self, Walk, fingerprint};
use crate::raw::arch;
use crate::raw::cpython::{self, GilRelease};
use crate::raw::stack::{LiveStack, SlotGroup};
use history::{History, Position};
use outer::{OuterId, OuterParts};

const BUCKET_BITS: u32 = 12;
/// The tables are allocated only once this many stacks have repeated, so that a thread with little
/// work does not pay for them.
const REPEATS_TO_START: u32 = 1024;
const MAX_KEPT_GROUPS: usize = 1 << 17;
const MAX_KNOWN: usize = 1 << 15;

/// A position in `Tables::known`. A stale one does no harm, as every stack is checked.
type KnownId = u16;
const NOT_KNOWN: KnownId = KnownId::MAX;
const _: () = assert!(MAX_NUMBERED <= u16::MAX as usize);

#[derive(Clone, Copy)]
struct KnownStack {
    /// Of the registers at which its walk started, and of its inner part.
    fingerprint: u64,
    /// With `group_count`, its inner part's range in `Tables::groups`.
    first_group: u32,
    group_count: u16,
    /// The walk used the frame pointer that it started with.
    needs_frame_pointer: bool,
    /// A short hash of those registers, to reject most wrong guesses early.
    tag: u16,
    outer: OuterId,
    number: u16,
    /// Where in the history it last came against the prediction.
    last_surprise: Position,
}

struct Tables {
    known: Vec<KnownStack>,
    groups: Vec<SlotGroup>,
    outer_parts: OuterParts,
    history: History,
    last_number: StackNumber,
    /// Indexed by a hash of the previous stack's number and the starting registers. Each has the
    /// newest first.
    buckets: Box<[[KnownId; 4]; 1 << BUCKET_BITS]>,
    by_number: Box<[KnownId; MAX_NUMBERED + 1]>,
}

#[derive(Default)]
pub struct DeepStacks {
    tables: Option<Tables>,
    repeat_count: u32,
}

#[inline(always)]
fn seed(start: Registers) -> u64 {
    numbers::extended(start.sp.rotate_left(32) as u64, start.pc as u64)
}

#[inline(always)]
fn tag(start: Registers) -> u16 {
    (seed(start) >> 48) as u16
}

/// `None` if memory has run out.
fn zeroed_array<T: Copy + Default, const N: usize>() -> Option<Box<[T; N]>> {
    let mut items = Vec::new();
    items.try_reserve_exact(N).ok()?;
    items.resize(N, T::default());
    items.try_into().ok()
}

impl DeepStacks {
    pub fn is_in_use(&self) -> bool {
        self.tables.is_some()
    }

    /// Whether the predicted stack is whole, and has no frame of the interpreter.
    #[inline(always)]
    pub fn predicts_no_python(&self) -> bool {
        let predicted =
            self.tables.as_ref().and_then(|it| it.known.get(usize::from(it.predicted())));
        predicted.is_some_and(|known| known.outer == OuterId::WITHOUT_PYTHON)
    }

    #[inline(always)]
    pub fn recall_predicted(
        &mut self,
        start: Registers,
        release: Option<GilRelease>,
    ) -> Option<StackNumber> {
        let tables = self.tables.as_mut()?;
        let id = tables.predicted();
        let number = tables.check(id, start, LiveStack::from(start.sp), release)?;
        tables.take(id, number);
        Some(number)
    }

    /// For when the prediction was wrong. If this fails too, the caller passes the stack that it then
    /// finds to `note`.
    #[inline(always)]
    pub fn recall_other(
        &mut self,
        start: Registers,
        live: LiveStack,
        release: Option<GilRelease>,
    ) -> Option<StackNumber> {
        let tables = self.tables.as_mut()?;
        for id in *tables.bucket(start) {
            if let Some(number) = tables.check(id, start, live, release) {
                tables.take_unpredicted(id, number);
                return Some(number);
            }
        }
        None
    }

    /// Every stack takes a place in the history, so that the predictions after it stay in step.
    #[inline(always)]
    pub fn note(&mut self, number: StackNumber) {
        if let Some(tables) = &mut self.tables {
            tables.take_unpredicted(tables.last_known_as(number).unwrap_or(NOT_KNOWN), number);
        }
    }

    pub fn remember(&mut self, walk: &Walk, number: StackNumber) -> Option<()> {
        if !self.is_in_use() {
            self.repeat_count = self.repeat_count.saturating_add(1);
            self.tables = (self.repeat_count >= REPEATS_TO_START).then(Tables::new).flatten();
        }
        let tables = self.tables.as_mut()?;
        // The same stack can come with other slots, as when a frame has used `alloca`.
        let same = tables
            .last_known_as(number)
            .filter(|&id| tables.check(id, walk.start, walk.live, None).is_some());
        let id = same.or_else(|| tables.add(walk, number))?;
        let bucket = tables.bucket(walk.start);
        bucket.rotate_right(1);
        bucket[0] = id;
        Some(())
    }

    pub fn forget_numbers(&mut self) {
        self.tables.iter_mut().for_each(Tables::clear);
    }
}

impl Tables {
    #[cold]
    fn new() -> Option<Self> {
        Some(Self {
            known: Vec::new(),
            groups: Vec::new(),
            outer_parts: OuterParts::default(),
            history: History::new()?,
            last_number: 0,
            buckets: zeroed_array()?,
            by_number: zeroed_array()?,
        })
    }

    #[inline(always)]
    fn bucket(&mut self, start: Registers) -> &mut [KnownId; 4] {
        let hash = (seed(start) ^ u64::from(self.last_number)).wrapping_mul(0xBF58_476D_1CE4_E5B9);
        &mut self.buckets[(hash >> (64 - BUCKET_BITS)) as usize]
    }

    #[inline(always)]
    fn last_known_as(&self, number: StackNumber) -> Option<KnownId> {
        let id = *self.by_number.get(number as usize)?;
        (StackNumber::from(self.known.get(usize::from(id))?.number) == number).then_some(id)
    }

    #[inline(always)]
    fn predicted(&self) -> KnownId {
        self.history.predict(0)
    }

    /// A known stack's number, if it is the one that starts here.
    #[inline(always)]
    fn check(
        &mut self,
        id: KnownId,
        start: Registers,
        live: LiveStack,
        release: Option<GilRelease>,
    ) -> Option<StackNumber> {
        let known = self.known.get(usize::from(id)).filter(|known| known.tag == tag(start))?;
        let is_same = self.read(known, start, live)? == known.fingerprint
            && self.outer_parts.is_on(live, known.outer, release);
        is_same.then_some(known.number.into())
    }

    #[inline(always)]
    fn read(&self, known: &KnownStack, start: Registers, live: LiveStack) -> Option<u64> {
        let first = known.first_group as usize;
        let groups = self.groups.get(first..first + usize::from(known.group_count))?;
        let frame_pointer = if known.needs_frame_pointer { start.fp } else { 0 };
        fingerprint(seed(start), frame_pointer, live.above(start.sp), groups)
    }

    #[inline(always)]
    fn take_unpredicted(&mut self, id: KnownId, number: StackNumber) {
        if let Some(known) = self.known.get_mut(usize::from(id)) {
            self.history.note_surprise(&mut known.last_surprise);
        }
        self.take(id, number);
    }

    /// Makes this stack the last one.
    #[inline(always)]
    fn take(&mut self, id: KnownId, number: StackNumber) {
        self.history.push(id);
        self.last_number = number;
        self.fetch_next();
    }

    /// The program's own work pushes these tables out of the processor's caches. This brings back
    /// what the next checks will probably read, while the program goes on.
    #[inline(always)]
    fn fetch_next(&self) {
        let [next, later] = [0, 1].map(|skipped| usize::from(self.history.predict(skipped)));
        self.history.fetch_ahead();
        arch::prefetch(self.known.as_ptr().wrapping_add(later) as usize);
        if let Some(next) = self.known.get(next) {
            let groups = self.groups.as_ptr().wrapping_add(next.first_group as usize) as usize;
            [groups, groups + 64].into_iter().for_each(arch::prefetch);
        }
    }

    fn add(&mut self, walk: &Walk, number: StackNumber) -> Option<KnownId> {
        let group_count = self.groups.len() + self.outer_parts.group_count();
        if group_count > MAX_KEPT_GROUPS || self.known.len() == MAX_KNOWN {
            self.clear();
        }
        let in_interpreter = walk.slots.iter().rposition(|it| cpython::is_in_interpreter(it.1));
        let (outer, inner) = walk.slots.split_at(in_interpreter.map_or(0, |position| position + 1));
        let groups = slots::groups(walk.start.sp, inner)?;
        self.groups.try_reserve(groups.len()).and(self.known.try_reserve(1)).ok()?;
        let mut known = KnownStack {
            fingerprint: 0,
            first_group: self.groups.len() as u32,
            group_count: groups.len() as u16,
            needs_frame_pointer: walk.needs_frame_pointer,
            tag: tag(walk.start),
            outer: match outer {
                [] if walk.is_cut => OuterId::UNSEEN,
                [] => OuterId::WITHOUT_PYTHON,
                _ => self.outer_parts.add(walk.live, outer)?,
            },
            number: number as u16,
            last_surprise: self.history.cursor(),
        };
        self.groups.extend(groups);
        known.fingerprint = self.read(&known, walk.start, walk.live)?;
        let id = self.known.len() as KnownId;
        self.known.push(known);
        *self.by_number.get_mut(number as usize)? = id;
        Some(id)
    }

    fn clear(&mut self) {
        self.known.clear();
        self.groups.clear();
        self.outer_parts.clear();
    }
}
