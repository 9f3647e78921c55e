//! The last stack that was walked. The next one usually shares its outer frames, and checking the
//! slots that those were read from is much cheaper than walking them again.
//!
//! ```text
//! last walk   main ─ train ─ step ─ forward ─ linear
//! now         main ─ train ─ step ─ backward ─ matmul
//!             └─ slots unchanged ─┘ └── walked, from the right, until it meets `step`
//! ```

use super::rules::{Registers, Step};
use crate::raw::stack::LiveStack;

const SLOTS_PER_CHECK: usize = 8;

/// Describes the part of a stack from its outermost frame down to a given frame.
#[derive(Clone, Copy, Default)]
pub struct Reached {
    pub fingerprint: u64,
    /// How many frames that part has in the logged path, which leaves out memhook's own.
    pub depth: usize,
}

#[derive(Clone, Copy)]
pub struct Frame {
    at: Registers,
    pub reached: Reached,
    /// Unwinding from this frame to the outermost depends on the value of the frame pointer here.
    pub needs_frame_pointer: bool,
    /// Unwinding from this frame to the outermost reads the first `slot_count` of
    /// `LastWalk::slots`.
    slot_count: usize,
}

#[derive(Default)]
pub struct LastWalk {
    /// Outermost first.
    frames: Vec<Frame>,
    /// The address of each slot that the walk read, with what it held. Those of outer frames are
    /// first.
    pub slots: Vec<(usize, usize)>,
}

impl LastWalk {
    pub fn clear(&mut self) {
        self.frames.clear();
        self.slots.clear();
    }

    /// Reserves room for `count` more frames. False if memory has run out.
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

    /// Drops every frame from which unwinding would now read a different value, or a slot outside
    /// the live stack.
    #[inline(always)]
    pub fn keep_unchanged_frames(&mut self, live: LiveStack) {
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

    /// Whether a new walk that has reached `at` has met a frame of the last walk. Frames further in
    /// than `at` are dropped, since they have returned.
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
