//! Finds the number of the current native stack. The parent module explains the steps.

use super::MAX_FRAMES;
use super::deep::DeepStacks;
use super::last_walk::{LastWalk, Reached};
use super::numbers::{self, NO_STACK, Numbers, StackNumber};
use super::path::Path;
use super::rule_table::RuleTable;
use super::rules::{Registers, Rule, Step};
use super::shallow::{MAX_SHALLOW_SLOTS, ShallowStacks};
use super::slots::Walk;
use crate::raw::cpython::GilRelease;
use crate::raw::elf;
use crate::raw::stack::StackReader;
use crate::recorder::lane::Lane;
use memhook_format::record::{CUT_FRAME, Record};

#[derive(Default)]
pub struct Unwinder {
    rules: RuleTable,
    /// The unwind rules that were last used for memhook's own frames, innermost first. Nearly every
    /// stack starts with the same ones, so this saves their lookups.
    own_rules: [Option<(usize, Rule)>; 4],
    pub deep: DeepStacks,
    shallow: ShallowStacks,
    last_walk: LastWalk,
    path: Path<u64>,
    walked: Vec<(Registers, Option<Step>)>,
}

impl Unwinder {
    /// Unwinds memhook's own frames.
    #[inline(always)]
    pub fn caller_of_hook(&mut self, lane: &mut Lane, mut start: Registers) -> Option<Registers> {
        let mut stack = StackReader::from(start.sp);
        let mut own_rules = self.own_rules.iter_mut();
        while elf::own_span().contains(&start.pc) {
            let last = own_rules.next();
            let rule = match last {
                Some(Some((pc, rule))) if *pc == start.pc => *rule,
                _ => {
                    let rule = self.rules.at(lane, &stack, start.pc);
                    last.into_iter().for_each(|last| *last = Some((start.pc, rule)));
                    rule
                }
            };
            start = rule.apply(start, |address| stack.word(address))?.caller;
        }
        Some(start)
    }

    /// For a stack that `deep` has not predicted.
    #[inline(always)]
    pub fn search(
        &mut self,
        lane: &mut Lane,
        numbers: &mut Numbers,
        start: Registers,
        release: Option<GilRelease>,
    ) -> StackNumber {
        let stack = StackReader::from(start.sp);
        if let Some(number) = self.deep.recall_other(start, stack.live, release) {
            return number;
        }
        let recalled = (!stack.live.is_empty()).then(|| self.shallow.recall(start, stack.live));
        let number = recalled.flatten().unwrap_or_else(|| self.walk(lane, numbers, start, stack));
        self.deep.note(number);
        number
    }

    /// Whether any call on the stack is at an address that `is_wanted`.
    pub fn has_caller(
        &mut self,
        lane: &mut Lane,
        start: Registers,
        is_wanted: impl Fn(usize) -> bool,
    ) -> bool {
        let mut stack = StackReader::from(start.sp);
        let frames = std::iter::successors(Some(start), |&at| {
            let step = self.rules.at(lane, &stack, at.pc).apply(at, |address| stack.word(address));
            step.map(|step| step.caller).filter(|caller| caller.pc != 0)
        });
        frames.take(MAX_FRAMES).any(|at| is_wanted(at.pc - 1))
    }

    #[inline(never)]
    fn walk(
        &mut self,
        lane: &mut Lane,
        numbers: &mut Numbers,
        start: Registers,
        mut stack: StackReader,
    ) -> StackNumber {
        let live = stack.live;
        if live.is_empty() || self.last_walk.depth() > MAX_FRAMES {
            self.last_walk.clear();
        }
        self.last_walk.keep_unchanged_frames(live);
        self.walked.clear();
        // A walk is repeatable if it reads only this thread's live stack. Only then may its slots
        // be remembered, because any other memory might be unmapped before we read it again.
        let (mut at, mut is_repeatable) = (start, !live.is_empty());
        let mut reached = loop {
            if self.last_walk.is_met_by(at) {
                let reached =
                    self.last_walk.innermost().map(|frame| frame.reached).unwrap_or_default();
                self.path.truncate(reached.depth);
                break reached;
            }
            let rule =
                if at.pc == 0 { Rule::Outermost } else { self.rules.at(lane, &stack, at.pc) };
            let step = rule.apply(at, |address| {
                is_repeatable &= address >= start.sp && live.contains(address);
                stack.word(address)
            });
            // If our own buffer cannot grow, cut the stack short. Aborting would harm the program.
            let step = step
                .filter(|_| self.walked.len() < MAX_FRAMES && self.walked.try_reserve(2).is_ok());
            let caller = step.as_ref().map(|step| step.caller);
            self.walked.push((at, step));
            let Some(caller) = caller else {
                is_repeatable &= matches!(rule, Rule::Outermost | Rule::Unknown);
                self.last_walk.clear();
                self.path.truncate(0);
                break match rule {
                    Rule::Outermost => Reached::default(),
                    _ => enter(&mut self.path, Reached::default(), CUT_FRAME),
                };
            };
            at = caller;
        };
        if !(self.last_walk.make_room(self.walked.len())
            && self.path.make_room(self.walked.len() + 1))
        {
            self.last_walk.clear();
            return NO_STACK;
        }
        for (at, step) in self.walked.iter().rev() {
            if at.pc != 0 && !elf::own_span().contains(&at.pc) {
                reached = enter(&mut self.path, reached, at.pc as u64);
            }
            self.last_walk.extend(*at, step.as_ref(), reached);
        }
        self.last_walk.trim_slots();
        let known = numbers.find(reached.fingerprint);
        match (self.last_walk.innermost().filter(|_| is_repeatable), known) {
            (Some(frame), Some(number)) => {
                let (slots, needs_frame_pointer) =
                    (&self.last_walk.slots, frame.needs_frame_pointer);
                let is_cut = self.path.outermost() == Some(CUT_FRAME);
                let walk = Walk { start, live, slots, needs_frame_pointer, is_cut };
                let is_shallow = slots.len() <= MAX_SHALLOW_SLOTS;
                if is_shallow {
                    self.shallow.remember(&walk, number);
                }
                if !is_shallow || self.deep.is_in_use() {
                    self.deep.remember(&walk, number);
                }
            }
            // Most new stacks never come again, so a stack is remembered only when it repeats.
            (Some(_), None) => {}
            (None, _) => self.last_walk.clear(),
        }
        known.unwrap_or_else(|| self.define(lane, numbers, reached))
    }

    #[inline(always)]
    fn define(&mut self, lane: &mut Lane, numbers: &mut Numbers, stack: Reached) -> StackNumber {
        if stack.depth == 0 {
            return NO_STACK;
        }
        self.path.log(|dropped, address, is_innermost| {
            lane.define(&Record::NativeFrame {
                dropped,
                address,
                is_innermost: is_innermost.into(),
            })
        });
        numbers.add(stack.fingerprint)
    }

    pub fn forget_numbers(&mut self) {
        self.deep.forget_numbers();
        self.shallow.forget_numbers();
    }

    pub fn forget_addresses(&mut self) {
        self.rules.forget_addresses();
        self.last_walk.clear();
        self.path.forget();
    }
}

#[inline(always)]
fn enter(path: &mut Path<u64>, outer: Reached, address: u64) -> Reached {
    path.push(address);
    Reached { fingerprint: numbers::extended(outer.fingerprint, address), depth: path.depth() }
}
