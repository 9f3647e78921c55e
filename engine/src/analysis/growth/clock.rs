//! How much work a process has done, and which moments of its steps are alike.

use memhook_format::record::Phase;
use serde::{Deserialize, Serialize};

/// Counters of the work that a process has done. They only rise, and leave out Python's imports.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Clock {
    pub time_ns: u64,
    pub allocations: u64,
    pub allocated_bytes: u64,
    pub freed_bytes: u64,
    /// How often the allocating line has changed.
    pub switches: u64,
    /// What autograd has saved.
    pub saved_bytes: u64,
    pub passes: u64,
    pub backward_passes: u64,
}

impl Clock {
    fn combined(self, other: Self, with: fn(u64, u64) -> u64) -> Self {
        Self {
            time_ns: with(self.time_ns, other.time_ns),
            allocations: with(self.allocations, other.allocations),
            allocated_bytes: with(self.allocated_bytes, other.allocated_bytes),
            freed_bytes: with(self.freed_bytes, other.freed_bytes),
            switches: with(self.switches, other.switches),
            saved_bytes: with(self.saved_bytes, other.saved_bytes),
            passes: with(self.passes, other.passes),
            backward_passes: with(self.backward_passes, other.backward_passes),
        }
    }

    pub fn since(self, earlier: Self) -> Self {
        self.combined(earlier, u64::saturating_sub)
    }
}

/// Which work a line is measured against. A GPU's lines ignore the host's work, so that a question
/// about the GPU need not read the heap. The user's own lines ignore the work of library code,
/// which goes on while the interpreter shuts down.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Side {
    pub is_gpu: bool,
    pub is_own_code: bool,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Clocks {
    /// Indexed by `Side::is_gpu`, and then `Side::is_own_code`. Their times and passes stay 0.
    work: [[Clock; 2]; 2],
    /// Only the time and the passes.
    pub shared: Clock,
}

impl Clocks {
    #[inline(always)]
    pub fn work(&mut self, side: Side) -> &mut Clock {
        &mut self.work[usize::from(side.is_gpu)][usize::from(side.is_own_code)]
    }

    #[inline(always)]
    pub fn read(&self, side: Side) -> Clock {
        let [other, own] = self.work[usize::from(side.is_gpu)];
        let work = if side.is_own_code { own } else { own.combined(other, u64::wrapping_add) };
        let Clock { time_ns, passes, backward_passes, .. } = self.shared;
        Clock { time_ns, passes, backward_passes, ..work }
    }
}

/// Chooses the moments at which to read a line's level, so that the readings can be compared.
///
/// A training job is at its lowest when a forward pass begins after a backward one, so that is such
/// a moment. Further forward passes may belong to the same step. They count only once there are
/// more of them than a step usually has, as in an evaluation. In a job that calls no module, no
/// forward pass is seen, and the ends of the backward passes are used.
#[derive(Default, Serialize, Deserialize)]
pub struct Passes {
    /// Since the last backward pass.
    forward_count: u64,
    usual_forward_count: u64,
    open_count: u64,
    open_backward_count: u64,
}

impl Passes {
    pub fn is_inside(&self) -> bool {
        self.open_count > 0
    }

    pub fn is_in_backward(&self) -> bool {
        self.open_backward_count > 0
    }

    /// More forward passes have run than a step of this job has.
    pub fn is_past_usual(&self) -> bool {
        self.forward_count > self.usual_forward_count.max(1)
    }

    /// Returns whether this is a moment at which to read the levels. So does `end`.
    pub fn begin(&mut self, phase: Phase) -> bool {
        self.open_count += 1;
        self.open_backward_count += u64::from(phase == Phase::Backward);
        let is_forward = phase == Phase::Forward && !self.is_in_backward();
        self.forward_count += u64::from(is_forward);
        is_forward && (self.forward_count == 1 || self.is_past_usual())
    }

    pub fn end(&mut self, phase: Phase) -> bool {
        self.open_count = self.open_count.saturating_sub(1);
        if phase != Phase::Backward {
            return false;
        }
        self.open_backward_count = self.open_backward_count.saturating_sub(1);
        let is_due =
            self.forward_count == 0 || (self.usual_forward_count > 0 && self.is_past_usual());
        // The usual count decays, so that one long evaluation does not set it for good.
        self.usual_forward_count = self.forward_count.max(self.usual_forward_count * 3 / 4);
        self.forward_count = 0;
        is_due
    }
}
