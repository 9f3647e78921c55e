//! The backward pass: what is saved for it, whose nodes it runs, and the gradients that it leaves.

use super::functions::{Function, Functions};
use super::labels::{Owner, label, label_gradient_of};
use super::{nodes, with_tables};
use crate::raw::cpython::Frames;
use crate::raw::thread;
use crate::raw::torch::{NodeId, Tensor};
use crate::recorder::{self, Scope};
use memhook_format::record::{Phase, Role};

pub fn save(tensor: Tensor) {
    if let Some(mut lane) = recorder::enter(Scope::Other) {
        label(&mut lane, tensor, Role::Activations, Owner::Unchanged);
    }
}

/// The tensor goes to a hook, which may keep it or not.
pub fn offer(tensor: Tensor) {
    with_tables(|lane, tables, frames| {
        // In the backward pass, checkpointing keeps what it has computed again.
        if thread::state().torch.backward.get().0 > 0 {
            label(lane, tensor, Role::Activations, Owner::Unchanged);
        } else if !frames.is_some_and(|frames| is_checkpointed(&mut tables.functions, frames)) {
            label(lane, tensor, Role::Offered, Owner::Unchanged);
        }
    });
}

/// Whether the thread is in the function that `checkpoint` was given, and not just saving its inputs.
fn is_checkpointed(functions: &mut Functions, frames: Frames) -> bool {
    // In some releases `apply` has no Python frame.
    let mut inner = Function::ApplyCustom;
    for frame in frames.live() {
        match functions.of(&frame) {
            Function::Checkpoint => return inner != Function::ApplyCustom,
            Function::InCheckpointing => return false,
            other => inner = other,
        }
    }
    false
}

#[inline(always)]
pub fn make_node(node: NodeId) {
    with_tables(|lane, tables, frames| {
        tables.calls.catch_up(lane, frames.into_iter().flat_map(Frames::live));
        nodes::remember(node, tables.calls.context().1);
    });
}

pub fn begin_backward() {
    with_tables(|lane, tables, frames| {
        let mut frames = frames?.live();
        let frame = frames.next()?;
        tables.calls.catch_up(lane, frames);
        if tables.calls.is_outside(Phase::Backward) {
            tables.calls.begin(lane, &frame.raw, Phase::Backward, 0, 0);
        }
        Some(())
    });
}

/// Until it is dropped, the thread is running a node. It holds what was so before.
pub struct InNode((u32, u32));

impl InNode {
    #[inline(always)]
    pub fn new(readings: [NodeId; 2]) -> Self {
        let backward = &thread::state().torch.backward;
        let module = readings.into_iter().find_map(nodes::module_of).unwrap_or(0);
        Self(backward.replace((backward.get().0 + 1, module)))
    }
}

impl Drop for InNode {
    #[inline(always)]
    fn drop(&mut self) {
        thread::state().torch.backward.set(self.0);
    }
}

pub fn note_gradient_of(variable: Tensor) {
    if let Some(mut lane) = recorder::enter(Scope::Other) {
        label_gradient_of(&mut lane, variable);
    }
}
