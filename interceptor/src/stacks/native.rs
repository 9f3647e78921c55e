//! Native stacks, mostly without walking them.
//!
//! A walk is a chain of dependent loads. But which stack slots it reads depends only on where it
//! starts and on what the earlier slots held. So we keep each walk's list of slots, its *shape*, and
//! a fingerprint of what they held. If the slots of a known shape give a known fingerprint, a walk
//! would have read the same and found the same stack. Those loads do not wait for each other.

use super::bounds::StackBounds;
use super::rules::{Registers, Rule};
use super::tree::{Cache, Fingerprint, Node, ROOT, Tree};
use super::{MAX_FRAMES, modules, python};
use crate::raw::elf::{self, Module};
use crate::raw::memory;
use crate::recorder::lane::Lane;
use std::ops::Range;

const SHAPES_PER_START: usize = 4;
/// Bounds the memory of a lane's shapes.
const MAX_KEPT_SLOTS: usize = 4 << 20;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
struct Shape {
    /// A range of `Unwinder::slots`.
    first_slot: u32,
    slot_count: u16,
    /// The walk used the frame pointer that it started with.
    uses_frame_pointer: bool,
    /// From the stack pointer to the end of the highest slot.
    reach_bytes: u32,
}

#[derive(Default)]
pub struct Unwinder {
    bounds: StackBounds,
    rules: Cache<usize, Rule>,
    /// The last rule of our own code, which nearly every stack starts with.
    own_rule: Option<(usize, Rule)>,
    /// Each with its span, as another thread may unload it at any time.
    announced: Vec<(Range<usize>, Module)>,
    /// By starting stack pointer and address, the most recently useful first.
    shapes: Cache<(usize, usize), [Shape; SHAPES_PER_START]>,
    /// Offsets from the starting stack pointer.
    slots: Vec<u32>,
    known: Cache<u64, Node>,
    walked_frames: Vec<usize>,
    walked_slots: Vec<u32>,
}

impl Unwinder {
    #[inline(always)]
    pub fn stack(&mut self, lane: &mut Lane, tree: &mut Tree, mut start: Registers) -> Node {
        let is_on_own_stack = self.bounds.holds(start.sp);
        self.bounds.start_walk();
        while elf::own_span().contains(&start.pc) {
            let rule = match self.own_rule {
                Some((pc, rule)) if pc == start.pc => rule,
                _ => self.rule_at(lane, start.pc),
            };
            self.own_rule = Some((start.pc, rule));
            // SAFETY: the frames of our own code are live, and their rules are the compiler's.
            match rule.apply(start, |address| Some(unsafe { memory::read(address) })) {
                Some(step) => start = step.caller,
                None => return ROOT,
            }
        }
        let recalled = if is_on_own_stack { self.recall(start) } else { None };
        recalled.unwrap_or_else(|| self.walk(lane, tree, start, is_on_own_stack))
    }

    #[inline(always)]
    fn recall(&mut self, start: Registers) -> Option<Node> {
        let shapes = self.shapes.get_mut(&(start.sp, start.pc))?;
        let room_bytes = self.bounds.top.checked_sub(start.sp)?;
        for index in 0..SHAPES_PER_START {
            let shape = shapes[index];
            if shape.reach_bytes == 0 || shape.reach_bytes as usize > room_bytes {
                continue;
            }
            let slots =
                self.slots.get(shape.first_slot as usize..)?.get(..shape.slot_count.into())?;
            // SAFETY: all slots lie between the stack pointer and the top of this thread's stack.
            let fingerprint = unsafe { fingerprint(start, slots, shape.uses_frame_pointer) };
            if let Some(&node) = self.known.get(&fingerprint) {
                if index > 0 {
                    shapes.swap(index, index - 1);
                }
                return Some(node);
            }
        }
        None
    }

    #[inline(never)]
    fn walk(
        &mut self,
        lane: &mut Lane,
        tree: &mut Tree,
        start: Registers,
        is_on_own_stack: bool,
    ) -> Node {
        self.walked_frames.clear();
        self.walked_slots.clear();
        let (mut at, mut uses_frame_pointer, mut is_repeatable) = (start, false, is_on_own_stack);
        // Where the current frame pointer was read from. It only matters once a rule uses it.
        let mut frame_pointer_slot = None;
        let is_whole = loop {
            if at.pc == 0 || self.walked_frames.len() == MAX_FRAMES {
                break at.pc == 0;
            }
            self.walked_frames.push(at.pc);
            let rule = self.rule_at(lane, at.pc);
            let Some(step) = rule.apply(at, |address| self.bounds.read(address)) else {
                is_repeatable &= matches!(rule, Rule::Outermost | Rule::Unknown);
                break rule == Rule::Outermost;
            };
            uses_frame_pointer |= step.used_frame_pointer && frame_pointer_slot.is_none();
            let used_slot = frame_pointer_slot.filter(|_| step.used_frame_pointer);
            for slot in [used_slot, step.frame_address_slot, Some(step.return_address_slot)]
                .into_iter()
                .flatten()
            {
                is_repeatable &= (start.sp..self.bounds.top.saturating_sub(7)).contains(&slot);
                self.walked_slots.push(slot.wrapping_sub(start.sp) as u32);
            }
            frame_pointer_slot = step.frame_pointer_slot.or(frame_pointer_slot);
            at = step.caller;
        };
        let frames = self.walked_frames.iter().rev().filter(|pc| !elf::own_span().contains(pc));
        let base = tree.base(lane, is_whole);
        let node = frames.fold(base, |parent, &pc| tree.native(lane, parent, pc as u64));
        if is_repeatable {
            self.remember(start, uses_frame_pointer, node);
        }
        node
    }

    fn remember(&mut self, start: Registers, uses_frame_pointer: bool, node: Node) {
        if self.slots.len() > MAX_KEPT_SLOTS
            || self.slots.try_reserve(self.walked_slots.len()).is_err()
        {
            self.slots.clear();
            return self.shapes.clear();
        }
        // SAFETY: the walk has just read these slots.
        self.known.put(unsafe { fingerprint(start, &self.walked_slots, uses_frame_pointer) }, node);
        let key = (start.sp, start.pc);
        let mut shapes = self.shapes.get(&key).copied().unwrap_or_default();
        let is_same = |shape: &Shape| {
            shape.reach_bytes != 0
                && shape.uses_frame_pointer == uses_frame_pointer
                && self.slots[shape.first_slot as usize..][..shape.slot_count.into()]
                    == self.walked_slots
        };
        if !shapes.iter().any(is_same) {
            shapes.rotate_right(1);
            shapes[0] = Shape {
                first_slot: self.slots.len() as u32,
                slot_count: self.walked_slots.len() as u16,
                uses_frame_pointer,
                reach_bytes: self.walked_slots.iter().max().unwrap_or(&0) + 8,
            };
            self.slots.extend(&self.walked_slots);
            self.shapes.put(key, shapes);
        }
    }

    #[inline(always)]
    fn rule_at(&mut self, lane: &mut Lane, pc: usize) -> Rule {
        self.rules.get(&pc).copied().unwrap_or_else(|| self.learn_rule(lane, pc))
    }

    #[cold]
    fn learn_rule(&mut self, lane: &mut Lane, pc: usize) -> Rule {
        let rule = lane.private_stack.run(|| {
            let known = self
                .announced
                .iter()
                .find(|(span, _)| span.contains(&(pc - 1)))
                .map(|known| known.1);
            let module = known.or_else(|| {
                let (module, path) = modules::find(pc - 1)?;
                modules::announce(lane, &module, &path);
                python::look_for_interpreter(lane.recorder, &module);
                self.announced.push((module.span(), module));
                Some(module)
            });
            module.map_or(Rule::Unknown, |module| Rule::read(&module, pc))
        });
        self.rules.put(pc, rule);
        rule
    }

    pub fn forget_addresses(&mut self) {
        self.rules.clear();
        self.announced.clear();
        self.known.clear();
    }
}

/// # Safety
/// The slots must be readable.
#[inline(always)]
unsafe fn fingerprint(start: Registers, slots: &[u32], uses_frame_pointer: bool) -> u64 {
    let mut fingerprint = Fingerprint::default();
    fingerprint.add(!start.sp, start.pc);
    if uses_frame_pointer {
        fingerprint.add(0, start.fp);
    }
    for &offset in slots {
        let slot = start.sp + offset as usize;
        // SAFETY: the caller's promise.
        fingerprint.add(slot, unsafe { memory::read(slot) });
    }
    fingerprint.0
}
