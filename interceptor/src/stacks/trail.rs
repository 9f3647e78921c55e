//! The last stack that was walked. The next one usually shares its outer frames, and checking the
//! slots that those were read from is much cheaper than walking them again.

use super::rules::{Registers, Step};
use crate::raw::stack::LiveStack;

const SLOTS_PER_CHECK: usize = 8;

/// The stack from its outermost frame in to some other.
#[derive(Clone, Copy, Default)]
pub struct Reached {
    pub fingerprint: u64,
    /// Of the native path.
    pub depth: usize,
}

#[derive(Clone, Copy)]
pub struct Frame {
    at: Registers,
    pub reached: Reached,
    /// The way outwards depends on the frame pointer here.
    pub needs_frame_pointer: bool,
    /// How many of `Trail::slots` the way outwards reads.
    slot_count: usize,
}

#[derive(Default)]
pub struct Trail {
    /// Outermost first.
    frames: Vec<Frame>,
    /// Each address, with what it held.
    pub slots: Vec<(usize, usize)>,
}

impl Trail {
    pub fn clear(&mut self) {
        self.frames.clear();
        self.slots.clear();
    }

    /// For so many more frames. False if memory has run out.
    #[inline(always)]
    pub fn make_room(&mut self, count: usize) -> bool {
        self.frames.try_reserve(count).is_ok() && self.slots.try_reserve(3 * count).is_ok()
    }

    pub fn innermost(&self) -> Option<Frame> {
        self.frames.last().copied()
    }

    pub fn depth(&self) -> usize {
        self.frames.len()
    }

    /// Drops the frames whose way outwards has changed, or is not in the live stack.
    #[inline(always)]
    pub fn keep_what_holds(&mut self, live: LiveStack) {
        let change = |&(slot, value): &(usize, usize)| live.word(slot).map_or(1, |now| now ^ value);
        let groups = self.slots.as_chunks::<SLOTS_PER_CHECK>().0.iter();
        let checked = SLOTS_PER_CHECK
            * groups
                .take_while(|group| group.iter().fold(0, |any, slot| any | change(slot)) == 0)
                .count();
        let unchanged =
            checked + self.slots[checked..].iter().take_while(|slot| change(slot) == 0).count();
        while self.frames.pop_if(|frame| frame.slot_count > unchanged).is_some() {}
    }

    /// Whether a walk that has got to `at` has met the trail. Drops the frames that it has passed.
    #[inline(always)]
    pub fn is_met_by(&mut self, at: Registers) -> bool {
        let is_same = |frame: &Frame| {
            (frame.at.sp, frame.at.pc) == (at.sp, at.pc)
                && (frame.at.fp == at.fp || !frame.needs_frame_pointer)
        };
        while self.frames.pop_if(|frame| frame.at.sp <= at.sp && !is_same(frame)).is_some() {}
        self.frames.last().is_some_and(is_same)
    }

    /// Adds a frame inside the innermost. `step` led outwards from it, unless it is the outermost.
    #[inline(always)]
    pub fn extend(&mut self, at: Registers, step: Option<&Step>, reached: Reached) {
        self.trim_slots();
        let mut needs_frame_pointer = false;
        if let Some(step) = step {
            let caller_needs_it = self.innermost().is_some_and(|caller| caller.needs_frame_pointer);
            needs_frame_pointer =
                step.used_frame_pointer || (caller_needs_it && step.frame_pointer_slot.is_none());
            self.slots.extend(
                step.frame_pointer_slot
                    .filter(|_| caller_needs_it)
                    .map(|slot| (slot, step.caller.fp)),
            );
            self.slots.extend(step.frame_address_slot.map(|slot| (slot, step.caller.sp)));
            self.slots.push(step.return_address);
        }
        self.frames.push(Frame { at, reached, needs_frame_pointer, slot_count: self.slots.len() });
    }

    #[inline(always)]
    pub fn trim_slots(&mut self) {
        self.slots.truncate(self.innermost().map_or(0, |frame| frame.slot_count));
    }
}
