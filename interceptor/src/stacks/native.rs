//! Native stacks: recognised by their shape, or else walked as far as they differ from the last.

use super::bounds::StackBounds;
use super::cache::{Cache, Recent};
use super::numbers::{self, NO_STACK, Numbers, StackNumber};
use super::path::Path;
use super::rules::{Registers, Rule, RuleReader, Step};
use super::shapes::Shapes;
use super::trail::{Reached, Trail};
use super::{MAX_FRAMES, modules, python};
use crate::raw::elf::{self, Module};
use crate::raw::memory;
use crate::recorder::lane::Lane;
use memhook_format::record::{CUT_FRAME, Record};
use std::ops::Range;

#[derive(Default)]
pub struct Unwinder {
    bounds: StackBounds,
    /// Each under its return address. All rules would not fit the processor's caches.
    recent_rules: Recent<Rule, 2048>,
    rules: Cache<usize, Rule, { 1 << 19 }>,
    reader: RuleReader,
    /// The last rule of our own code, which nearly every stack starts with.
    own_rule: Option<(usize, Rule)>,
    /// Each with its span, as another thread may unload it at any time.
    announced: Vec<(Range<usize>, Module)>,
    shapes: Shapes,
    trail: Trail,
    path: Path<u64>,
    /// The thread whose stack the trail lies in.
    trail_owner: u64,
    walked: Vec<(Registers, Option<Step>)>,
}

impl Unwinder {
    #[inline(always)]
    pub fn stack(
        &mut self,
        lane: &mut Lane,
        numbers: &mut Numbers,
        mut start: Registers,
    ) -> StackNumber {
        let is_on_own_stack = self.bounds.holds(start.sp);
        while elf::own_span().contains(&start.pc) {
            let rule = match self.own_rule {
                Some((pc, rule)) if pc == start.pc => rule,
                _ => self.rule_at(lane, start.pc),
            };
            self.own_rule = Some((start.pc, rule));
            // SAFETY: the frames of our own code are live, and their rules are the compiler's.
            match rule.apply(start, |address| Some(unsafe { memory::read(address) })) {
                Some(step) => start = step.caller,
                None => return NO_STACK,
            }
        }
        // SAFETY: `holds` has vouched for this thread's stack up to its top.
        let recalled =
            is_on_own_stack.then(|| unsafe { self.shapes.recall(start, self.bounds.top) });
        recalled.flatten().unwrap_or_else(|| self.walk(lane, numbers, start, is_on_own_stack))
    }

    #[inline(never)]
    fn walk(
        &mut self,
        lane: &mut Lane,
        numbers: &mut Numbers,
        start: Registers,
        is_on_own_stack: bool,
    ) -> StackNumber {
        let owner = std::mem::replace(&mut self.trail_owner, self.bounds.thread_serial);
        if owner != self.trail_owner || !is_on_own_stack || self.trail.depth() > MAX_FRAMES {
            self.trail.clear();
        }
        // SAFETY: a trail is kept only if it lies in this thread's stack.
        unsafe { self.trail.keep_what_holds() };
        self.bounds.start_walk();
        self.walked.clear();
        // The same slots will lead the same way again, and can be read for as long as the thread lives.
        let (mut at, mut is_repeatable) = (start, is_on_own_stack);
        let mut reached = loop {
            if self.trail.is_met_by(at) {
                let reached = self.trail.innermost().map(|frame| frame.reached).unwrap_or_default();
                self.path.truncate(reached.depth);
                break reached;
            }
            let rule = if at.pc == 0 { Rule::Outermost } else { self.rule_at(lane, at.pc) };
            let step = rule.apply(at, |address| {
                is_repeatable &= (start.sp..self.bounds.top).contains(&address);
                self.bounds.read(address)
            });
            // The program may be out of memory, and the stack is then cut rather than aborted for.
            let step = step
                .filter(|_| self.walked.len() < MAX_FRAMES && self.walked.try_reserve(2).is_ok());
            let caller = step.as_ref().map(|step| step.caller);
            self.walked.push((at, step));
            let Some(caller) = caller else {
                is_repeatable &= matches!(rule, Rule::Outermost | Rule::Unknown);
                self.trail.clear();
                self.path.truncate(0);
                break match rule {
                    Rule::Outermost => Reached::default(),
                    _ => enter(&mut self.path, Reached::default(), CUT_FRAME),
                };
            };
            at = caller;
        };
        if !(self.trail.make_room(self.walked.len()) && self.path.make_room(self.walked.len() + 1))
        {
            self.trail.clear();
            return NO_STACK;
        }
        for (at, step) in self.walked.iter().rev() {
            if at.pc != 0 && !elf::own_span().contains(&at.pc) {
                reached = enter(&mut self.path, reached, at.pc as u64);
            }
            self.trail.extend(*at, step.as_ref(), reached);
        }
        self.trail.trim_slots();
        let known = numbers.find(reached.fingerprint);
        match (self.trail.innermost().filter(|_| is_repeatable), known) {
            (Some(frame), Some(number)) => {
                self.shapes.remember(start, frame.needs_frame_pointer, &self.trail.slots, number)
            }
            // Most new stacks never come again.
            (Some(_), None) => {}
            (None, _) => self.trail.clear(),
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

    #[inline(always)]
    fn rule_at(&mut self, lane: &mut Lane, pc: usize) -> Rule {
        self.recent_rules.get(pc).unwrap_or_else(|| self.recall_rule(lane, pc))
    }

    #[inline(never)]
    fn recall_rule(&mut self, lane: &mut Lane, pc: usize) -> Rule {
        let rule = self.rules.get(&pc).copied().unwrap_or_else(|| self.learn_rule(lane, pc));
        self.recent_rules.put(pc, rule);
        rule
    }

    #[cold]
    fn learn_rule(&mut self, lane: &mut Lane, pc: usize) -> Rule {
        let (recalled, private_stack) = (self.reader.recall(pc), lane.private_stack);
        let read = || {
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
            self.reader.read(&module?, pc)
        };
        let rule = recalled.or_else(|| private_stack.run(read)).unwrap_or(Rule::Unknown);
        self.rules.put(pc, rule);
        rule
    }

    pub fn forget_numbers(&mut self) {
        self.shapes.forget_numbers();
    }

    pub fn forget_addresses(&mut self) {
        self.recent_rules.clear();
        self.rules.clear();
        self.reader.forget_addresses();
        self.announced.clear();
        self.trail.clear();
        self.path.forget();
    }
}

#[inline(always)]
fn enter(path: &mut Path<u64>, outer: Reached, address: u64) -> Reached {
    path.push(address);
    Reached { fingerprint: numbers::extended(outer.fingerprint, address), depth: path.depth() }
}
