//! The native and Python stack of each allocation, as a number in the lane's log.
//!
//! Each lane has its own tables, so nothing is shared between threads. The reader gives the names.

mod bounds;
mod cache;
mod modules;
mod native;
mod numbers;
mod path;
mod python;
mod rules;
mod shapes;
mod trail;

pub use modules::resolve;

use crate::raw::{arch, elf};
use crate::recorder::Entered;
use crate::recorder::lane::{LARGE_BYTES, Lane};
use memhook_format::record::Record;
use memhook_format::settings::StackMode;
use numbers::{Numbers, StackNumber};
use std::hash::BuildHasher;

/// Deeper stacks lose their outer frames, and are marked as cut.
const MAX_FRAMES: usize = 1024;

#[derive(Default)]
struct Stacks {
    numbers: Numbers,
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
        stacks.forget_addresses(lane);
    }
    if stacks.numbers.is_full() {
        stacks.forget_numbers(lane);
    }
    let native = stacks.native.stack(lane, &mut stacks.numbers, rules::Registers { pc, sp, fp });
    stacks.python.follow(lane);
    operator.map_or(native, |name| stacks.in_operator(lane, native, name)).into()
}

impl Stacks {
    #[inline(never)]
    fn in_operator(&mut self, lane: &mut Lane, parent: StackNumber, name: &[u8]) -> StackNumber {
        let fingerprint = foldhash::quality::FixedState::default().hash_one((parent, name));
        self.numbers.find(fingerprint).unwrap_or_else(|| {
            lane.define(&Record::OperatorName { parent: parent.into(), name });
            self.numbers.add(fingerprint)
        })
    }

    #[cold]
    fn forget_numbers(&mut self, lane: &mut Lane) {
        self.numbers.forget(lane);
        self.native.forget_numbers();
    }

    /// Another library may now be where an unloaded one was.
    #[cold]
    fn forget_addresses(&mut self, lane: &mut Lane) {
        self.unload_count = elf::unload_count();
        self.forget_numbers(lane);
        self.native.forget_addresses();
        python::forget_if_unloaded();
    }
}
