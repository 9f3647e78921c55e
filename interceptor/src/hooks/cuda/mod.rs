//! CUDA's driver and runtime. `table` lists the hooks; the other modules hold their handlers.
//!
//! A program reaches a hook through our export of its name, or through a thunk that we handed out
//! in place of the real function. Hooks nest, as when `cudaMalloc` calls `cuMemAlloc`: only the
//! innermost one records.
//!
//! A handler's comment lists the arguments of the calls that it handles, as in `(out, bytes)`.
//! There, `out` is a pointer through which the call stores its result.

mod arrays;
mod contexts;
mod driver;
mod graphs;
mod handle_map;
mod lookup;
mod memory;
mod pools;
mod table;
mod virtual_memory;

use super::routes::Routes;
use crate::raw::call::{self, Call, Outcome, THUNK_COUNT};
use crate::raw::thread::{self, Raised};
use crate::raw::{elf, memory as raw_memory};
use crate::recorder::lane::{Event, Timing};
use crate::recorder::{self, Scope, current};
use std::ffi::CStr;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{AcqRel, Acquire};

/// The driver and the runtime agree on these.
const SUCCESS: usize = 0;
const OUT_OF_MEMORY: usize = 2;
const NO_DEVICE: usize = 100;
const PER_THREAD_STREAM: usize = 2;

pub struct Hook {
    routes: Routes,
    /// The name that `cuGetProcAddress` takes, which is also the one that users see.
    base_name: &'static str,
    /// The lowest CUDA version for which that name means this symbol. The runtime's have 0.
    since: u32,
    handler: fn(&CudaCall) -> usize,
}

pub fn hook_named(symbol: &CStr) -> Option<&'static Hook> {
    symbol
        .to_bytes()
        .starts_with(b"cu")
        .then(|| table::hooks().find(|hook| hook.routes.symbol == symbol))?
}

/// For each thunk in use, the real function's address under the hook's place in the table.
static BINDINGS: [AtomicU64; THUNK_COUNT] = [const { AtomicU64::new(0) }; _];
const HOOK_SHIFT: u32 = 52;

impl Hook {
    fn is_runtime(&self) -> bool {
        self.since == 0
    }

    /// In these, stream 0 means the thread's own.
    fn is_per_thread(&self) -> bool {
        self.routes.symbol.to_bytes().ends_with(b"_ptsz")
    }

    /// A function that runs this hook around `real`.
    pub fn wrap(&'static self, real: usize) -> usize {
        let index = table::hooks().position(|hook| std::ptr::eq(hook, self));
        let Some(index) = index.filter(|_| real != 0 && !elf::own_span().contains(&real)) else {
            return real;
        };
        let Some(recorder) = current::get() else { return real };
        let binding = real as u64 | (index as u64) << HOOK_SHIFT;
        let claim = |slot: &AtomicU64| match slot.compare_exchange(0, binding, AcqRel, Acquire) {
            Ok(_) => true,
            Err(bound) => bound == binding,
        };
        match BINDINGS.iter().position(claim) {
            Some(thunk) => call::thunk_address(thunk, through_thunk),
            None => {
                recorder.notice(format!(
                    "too many copies of CUDA are loaded: some calls of {} are not seen",
                    self.base_name
                ));
                real
            }
        }
    }

    fn through_export(&'static self, call: Call) -> Outcome {
        match self.routes.for_caller(call.return_address()) {
            Some(real) => self.run(call, real),
            None => Outcome::returning(NO_DEVICE),
        }
    }

    fn run(&'static self, call: Call, real: usize) -> Outcome {
        Outcome::returning((self.handler)(&CudaCall { hook: self, call, real }))
    }
}

extern "C-unwind" fn through_thunk(call: Call) -> Outcome {
    let binding = BINDINGS[call.thunk()].load(Acquire);
    match table::hooks().nth((binding >> HOOK_SHIFT) as usize) {
        Some(hook) => hook.run(call, (binding & ((1 << HOOK_SHIFT) - 1)) as usize),
        None => Outcome::returning(NO_DEVICE),
    }
}

/// A call of a hooked function, as its handler sees it.
struct CudaCall {
    hook: &'static Hook,
    call: Call,
    real: usize,
}

/// What the real function returned.
#[derive(Clone, Copy)]
struct Forwarded {
    status: usize,
    /// No hook further in has recorded this call.
    is_ours: bool,
}

impl Forwarded {
    fn should_record(self) -> bool {
        self.is_ours && self.status == SUCCESS
    }
}

impl CudaCall {
    fn argument(&self, index: usize) -> usize {
        self.call.argument(index)
    }

    fn stream(&self, index: usize) -> usize {
        match self.argument(index) {
            0 if self.hook.is_per_thread() => PER_THREAD_STREAM,
            stream => stream,
        }
    }

    /// Reads `offset` bytes into what an argument points to; a null argument gives zeros.
    ///
    /// # Safety
    /// The real function must have accepted the pointer, as one to something with a `T` there.
    unsafe fn behind<T: Copy + Default>(&self, index: usize, offset: usize) -> T {
        match self.argument(index) {
            0 => T::default(),
            // SAFETY: the caller's promise.
            address => unsafe { raw_memory::read(address + offset) },
        }
    }

    /// The handle or address that a successful call has stored through its first argument.
    fn output(&self, forwarded: Forwarded) -> Option<u64> {
        // SAFETY: handlers ask this only of functions whose first argument is such a pointer.
        forwarded
            .should_record()
            .then(|| unsafe { self.behind(0, 0) })
            .filter(|&output| output != 0)
    }

    /// Runs the real function, for a call that neither starts nor ends any memory.
    fn pass(&self) -> usize {
        self.pass_with_structure(0)
    }

    fn pass_with_structure(&self, words: usize) -> usize {
        let _inside = Raised::new(&thread::state().is_in_hooked_call);
        // SAFETY: the real function of this hook's name. It returns 32 bits.
        unsafe { self.call.forward(self.real, words) as u32 as usize }
    }

    fn forward(&self) -> Forwarded {
        self.forward_with_structure(0)
    }

    fn forward_with_structure(&self, words: usize) -> Forwarded {
        let was_handled = &thread::state().was_handled;
        was_handled.set(false);
        let status = self.pass_with_structure(words);
        Forwarded { status, is_ours: !was_handled.replace(true) }
    }

    /// Runs a function that ends memory. Its event gets a stamp from before the call, since another
    /// thread may be given the same address before it returns.
    fn forward_ending(&self, event: impl FnOnce() -> Option<Event<'static>>) -> usize {
        let before = recorder::enter(Scope::Other).map(|mut lane| (lane.now(Timing::Exact), lane));
        let forwarded = self.forward();
        if let Some((moment, mut lane)) = before
            && forwarded.should_record()
            && let Some(event) = event()
        {
            lane.write_at(moment, &event);
        }
        forwarded.status
    }
}
