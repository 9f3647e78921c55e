//! The modules, backward passes and optimizer steps that a thread is inside.
//!
//! A hook tells when each begins, but none tells when it ends. So each is kept with the Python frame
//! that runs it, and has ended once that frame is gone. Every tensor event looks first, which puts
//! the end at the right place among them.

use crate::raw::cpython::{LiveFrame, RawFrame};
use crate::raw::thread;
use crate::recorder::lane::{Lane, Timing};
use memhook_format::record::{Phase, Record};

/// Deeper modules count as the one at this depth.
const MAX_DEPTH: usize = 256;

#[derive(Clone, Copy)]
pub struct Running {
    frame_address: usize,
    code: usize,
    pub phase: Phase,
    pub module: u32,
    /// Which module or optimizer it is. For a `forward` that was called directly, the first
    /// module that it called.
    pub key: usize,
    /// How many of autograd's nodes were running around it.
    backward_depth: u32,
    /// The log has a `PhaseBegin` for it.
    pub is_logged: bool,
}

impl Running {
    #[inline(always)]
    pub fn is_in(&self, frame: &RawFrame) -> bool {
        self.frame_address == frame.address && self.code == frame.code_address()
    }
}

/// Outermost first.
#[derive(Default)]
pub struct Calls(Vec<Running>);

fn backward_depth() -> u32 {
    thread::state().torch.backward.get().0
}

impl Calls {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn innermost(&self) -> Option<&Running> {
        self.0.last()
    }

    /// Whether a call of this phase that begins now would be an outermost one.
    pub fn is_outside(&self, phase: Phase) -> bool {
        let is_recomputing = phase != Phase::Optimizer && backward_depth() > 0;
        !is_recomputing && self.0.iter().all(|call| call.phase != phase)
    }

    /// Ends the calls whose frames are not among these, which are innermost first.
    #[inline(always)]
    pub fn catch_up<'a>(
        &mut self,
        lane: &mut Lane,
        mut frames: impl Iterator<Item = LiveFrame<'a>>,
    ) {
        if !self.0.is_empty() {
            let found = frames.find_map(|frame| self.0.iter().rposition(|it| it.is_in(&frame.raw)));
            while self.0.len() > found.map_or(0, |position| position + 1) {
                self.end_innermost(lane);
            }
        }
    }

    #[inline(always)]
    pub fn end_innermost(&mut self, lane: &mut Lane) {
        if self.0.pop().is_some_and(|call| call.is_logged) {
            lane.write(Timing::Exact, &Record::PhaseEnd {});
        }
    }

    #[inline(always)]
    pub fn begin(
        &mut self,
        lane: &mut Lane,
        frame: &RawFrame,
        phase: Phase,
        module: u32,
        key: usize,
    ) {
        if self.0.len() == MAX_DEPTH || self.0.try_reserve(1).is_err() {
            return;
        }
        let is_logged = self.is_outside(phase);
        if is_logged {
            let key = if phase == Phase::Optimizer { key as u64 } else { 0 };
            lane.write(Timing::Exact, &Record::PhaseBegin { phase: phase as u64, key });
        }
        let (frame_address, code, backward_depth) =
            (frame.address, frame.code_address(), backward_depth());
        self.0.push(Running { frame_address, code, phase, module, key, backward_depth, is_logged });
    }

    /// The phase and the module of what the thread does now. `None` is between the phases.
    #[inline(always)]
    pub fn context(&self) -> (Option<Phase>, u32) {
        let (depth, module_of_node) = thread::state().torch.backward.get();
        match (self.0.last().filter(|call| call.backward_depth == depth), depth) {
            (Some(call), 1..) if call.phase == Phase::Forward => {
                (Some(Phase::Backward), call.module)
            }
            (Some(call), _) => (Some(call.phase), call.module),
            (None, 1..) => (Some(Phase::Backward), module_of_node),
            (None, 0) => (None, 0),
        }
    }
}
