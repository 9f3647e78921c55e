//! The native and Python stack of each allocation, as a node of the lane's stack tree.
//!
//! Each lane has its own tables, so nothing is shared between threads. The reader gives the names.

mod bounds;
mod modules;
mod native;
mod python;
mod rules;
mod shapes;
mod trail;
mod tree;

pub use modules::resolve;

use crate::raw::{arch, elf};
use crate::recorder::Entered;
use crate::recorder::lane::LARGE_BYTES;
use memhook_format::settings::StackMode;
use tree::Tree;

/// Deeper stacks lose their outer frames, and are marked as cut.
const MAX_FRAMES: usize = 1024;

#[derive(Default)]
struct Stacks {
    tree: Tree,
    native: native::Unwinder,
    python: python::Walker,
    unload_count: u64,
}

#[inline(always)]
pub fn of_host_block(lane: &mut Entered, bytes: usize) -> u64 {
    match lane.recorder.config.stacks {
        StackMode::All => from_registers(lane, arch::registers(), None),
        StackMode::Large if bytes >= LARGE_BYTES => capture(lane),
        _ => 0,
    }
}

#[inline(always)]
pub fn capture(lane: &mut Entered) -> u64 {
    capture_in_operator(lane, None)
}

#[inline(always)]
pub fn capture_in_operator(lane: &mut Entered, operator: Option<&[u8]>) -> u64 {
    match lane.recorder.config.stacks {
        StackMode::None => 0,
        _ => from_registers(lane, arch::registers(), operator),
    }
}

/// `registers` belong to a function that is still running.
#[inline(never)]
fn from_registers(lane: &mut Entered, [pc, sp, fp]: [usize; 3], operator: Option<&[u8]>) -> u64 {
    // SAFETY: this is the only call, so the type is always the same.
    let (lane, stacks) = unsafe { lane.with_companion::<Stacks>() };
    if stacks.unload_count != elf::unload_count() {
        stacks.forget_addresses();
    }
    let tree = &mut stacks.tree;
    let mut node = stacks.native.stack(lane, tree, rules::Registers { pc, sp, fp });
    if let Some(python) = stacks.python.stack(lane, tree) {
        node = tree.joined(lane, node, python);
    }
    operator.map_or(node, |name| tree.operator(lane, node, name)).into()
}

impl Stacks {
    /// Another library may now be where an unloaded one was.
    #[cold]
    fn forget_addresses(&mut self) {
        self.unload_count = elf::unload_count();
        self.native.forget_addresses();
        self.tree.forget_addresses();
        python::forget_if_unloaded();
    }
}
