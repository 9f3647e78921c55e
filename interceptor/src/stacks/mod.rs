//! The native and Python stack of each allocation, as a number in the lane's log.
//!
//! Each lane has its own tables, so threads share nothing. Only addresses are logged, and the
//! reader looks up their names later.
//!
//! Unwinding a stack at every `malloc` would cost far more than the `malloc`. So a native stack is
//! found by the first of these ways that works:
//!
//! ```text
//! deep, shallow   Is it a stack that has come before? Hash the stack slots that an earlier
//!     │ no        walk read. A known hash gives the stack's number, with no walk.
//!     ▼
//! last_walk       Unwind, by the rules from `rule_table`, but only until the walk meets a
//!     │           frame that has not changed since the previous walk.
//!     ▼
//! numbers         Has this stack a number already? If not, give it the next one.
//!     │ new
//!     ▼
//! path            Log only the frames in which it differs from the last logged stack.
//! ```
//!
//! A *slot* here is one word of the thread's stack, such as a saved return address.

pub mod cache;
mod deep;
mod last_walk;
mod native;
mod numbers;
mod path;
mod python;
mod rule_table;
mod rules;
mod shallow;
mod slots;

pub use python::look_for_interpreter;

use crate::raw::{arch, cpython, loader};
use crate::recorder::LaneState;
use crate::recorder::lane::{LARGE_BYTES, Lane};
use memhook_format::record::Record;
use memhook_format::settings::StackMode;
use numbers::{Numbers, StackNumber};
use rules::Registers;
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

/// `caller` has the registers as they will be when the hook returns, if it knows them. That saves
/// unwinding its own frame.
#[inline(always)]
pub fn of_host_block(lane: &mut LaneState, bytes: usize, caller: Option<[usize; 3]>) -> u64 {
    match lane.stack_mode {
        StackMode::All => match caller {
            Some([pc, sp, fp]) => {
                let (lane, stacks) = Stacks::of(lane);
                stacks.starting_at(lane, Registers { pc, sp, fp }).into()
            }
            None => from_registers(lane, arch::registers(), None),
        },
        StackMode::Large if bytes >= LARGE_BYTES => capture(lane),
        _ => 0,
    }
}

#[inline(always)]
pub fn capture(lane: &mut LaneState) -> u64 {
    capture_in_operator(lane, None)
}

/// As `capture`, for a hook that knows its caller's registers.
#[inline(never)]
pub fn capture_from(lane: &mut LaneState, [pc, sp, fp]: [usize; 3]) -> u64 {
    if lane.stack_mode == StackMode::None {
        return 0;
    }
    let (lane, stacks) = Stacks::of(lane);
    stacks.starting_at(lane, Registers { pc, sp, fp }).into()
}

#[inline(always)]
pub fn capture_in_operator(lane: &mut LaneState, operator: Option<&[u8]>) -> u64 {
    match lane.stack_mode {
        StackMode::None => 0,
        _ => from_registers(lane, arch::registers(), operator),
    }
}

/// Whether any call on the native stack is at an address that `is_wanted`.
#[inline(never)]
pub fn has_caller(state: &mut LaneState, is_wanted: impl Fn(usize) -> bool) -> bool {
    let ([pc, sp, fp], (lane, stacks)) = (arch::registers(), Stacks::of(state));
    stacks.native.has_caller(lane, Registers { pc, sp, fp }, is_wanted)
}

/// The registers must be those of a function that is still running, so that its frame can be read.
#[inline(never)]
fn from_registers(state: &mut LaneState, [pc, sp, fp]: [usize; 3], operator: Option<&[u8]>) -> u64 {
    let (lane, stacks) = Stacks::of(state);
    // If our own frames cannot be unwound, the walk from here says that the stack is cut.
    let own = Registers { pc, sp, fp };
    let start = stacks.native.caller_of_hook(lane, own).unwrap_or(own);
    stacks.make_room_for_numbers(lane);
    let native = stacks.starting_at(lane, start);
    operator.map_or(native, |name| stacks.in_operator(lane, native, name)).into()
}

impl Stacks {
    #[inline(always)]
    fn of(LaneState { lane, stack_tables, .. }: &mut LaneState) -> (&mut Lane, &mut Self) {
        let stacks: &mut Self = stack_tables.get_or_make(|| lane.private_stack.run(Box::default));
        if stacks.unload_count != loader::unload_count() {
            stacks.forget_addresses(lane);
        }
        (lane, stacks)
    }

    /// The native stack's number, with the log's Python path brought up to date.
    #[inline(always)]
    fn starting_at(&mut self, lane: &mut Lane, start: Registers) -> StackNumber {
        // Most stacks of autograd's threads are like this, and need no look at the interpreter.
        let skips_python = self.native.deep.predicts_no_python() && self.python.is_empty();
        let release = if skips_python { None } else { cpython::gil_release() };
        let Some(native) = self.native.deep.recall_predicted(start, release) else {
            return self.unpredicted(lane, start.pc, start.sp, start.fp);
        };
        if !skips_python {
            self.python.follow(lane, release);
        }
        native
    }

    /// The registers come one by one, as a structure would have to be stored before every check.
    #[cold]
    #[inline(never)]
    fn unpredicted(&mut self, lane: &mut Lane, pc: usize, sp: usize, fp: usize) -> StackNumber {
        self.make_room_for_numbers(lane);
        let (start, release) = (Registers { pc, sp, fp }, cpython::gil_release());
        let native = self.native.search(lane, &mut self.numbers, start, release);
        self.python.follow(lane, release);
        native
    }

    #[inline(always)]
    fn make_room_for_numbers(&mut self, lane: &mut Lane) {
        if self.numbers.is_full() {
            self.forget_numbers(lane);
        }
    }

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
        self.unload_count = loader::unload_count();
        self.forget_numbers(lane);
        self.native.forget_addresses();
        cpython::forget_if_unloaded();
    }
}
