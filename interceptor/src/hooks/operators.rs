//! C++'s `new` and `delete`, and C23's sized `free`.
//!
//! libstdc++'s operators call malloc and need no hook, but jemalloc, tcmalloc and mimalloc define
//! their own, which do not. Where the allocator has none, we retract ours at start-up: a plugin
//! that brings its own operators must keep them.

use super::heap;
use super::next::Next;
use crate::raw::elf;
use crate::raw::thread::{self, Raised};
use memhook_format::record::HeapApi;
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

const UNDECIDED: u8 = 0;
const OF_ALLOCATOR: u8 = 1;
const OF_OTHER: u8 = 2;

struct Operator {
    next: Next,
    owner: AtomicU8,
}

impl Operator {
    fn bypasses_malloc(&self) -> bool {
        if self.owner.load(Relaxed) == UNDECIDED {
            let definer_bias = self.next.ask_definer(|module| module.bias);
            let is_of_allocator = definer_bias.is_some() && definer_bias == heap::allocator_bias();
            self.owner.store(if is_of_allocator { OF_ALLOCATOR } else { OF_OTHER }, Relaxed);
            self.next.find();
        }
        self.owner.load(Relaxed) == OF_ALLOCATOR
    }
}

#[inline(always)]
fn new(operator: &Operator, arguments: [usize; 3]) -> usize {
    // SAFETY: the arguments of the hook of the same name.
    let real = || unsafe { operator.next.call(arguments) };
    if !operator.bypasses_malloc() {
        return real();
    }
    // A failing `new` runs the program's handler and allocates an exception. Those calls of malloc
    // count, so nothing hides them, and the operator may turn out to have used malloc itself.
    let state = thread::state();
    let inside = Raised::new(&state.is_in_hooked_call);
    state.last_block.set(0);
    let address = real();
    drop(inside);
    if address == state.last_block.get() && address != 0 {
        address
    } else {
        heap::allocate(HeapApi::New, arguments[0], || address)
    }
}

#[inline(always)]
fn delete(operator: &Operator, arguments: [usize; 3]) -> usize {
    // SAFETY: the arguments of the hook of the same name.
    let real = || _ = unsafe { operator.next.call(arguments) };
    if operator.bypasses_malloc() {
        heap::release(arguments[0], real)
    } else {
        real()
    }
    0
}

/// C23 makes these the same as `free`. glibc's call it, which must not count twice, and a program
/// may have bound a weak reference to ours where nobody else has one.
#[inline(always)]
fn free_sized(operator: &Operator, arguments: [usize; 3]) -> usize {
    if operator.bypasses_malloc() && !heap::is_glibcs() {
        return delete(operator, arguments);
    }
    heap::free_as_program_would(arguments[0]);
    0
}

macro_rules! operators {
    ($($hook:ident: $($symbol:literal)*;)*) => {
        static OPERATORS: &[&Operator] = &[$($({
            static OPERATOR: Operator = Operator {
                next: Next::new(super::routes::c_string(concat!($symbol, "\0"))),
                owner: AtomicU8::new(UNDECIDED),
            };

            #[unsafe(export_name = $symbol)]
            unsafe extern "C-unwind" fn entry(first: usize, second: usize, third: usize) -> usize {
                $hook(&OPERATOR, [first, second, third])
            }
            &OPERATOR
        },)*)*];
    };
}

operators! {
    new: "_Znwm" "_ZnwmRKSt9nothrow_t" "_ZnwmSt11align_val_t" "_ZnwmSt11align_val_tRKSt9nothrow_t"
        "_Znam" "_ZnamRKSt9nothrow_t" "_ZnamSt11align_val_t" "_ZnamSt11align_val_tRKSt9nothrow_t";
    delete: "_ZdlPv" "_ZdlPvm" "_ZdlPvRKSt9nothrow_t" "_ZdlPvSt11align_val_t"
        "_ZdlPvmSt11align_val_t" "_ZdlPvSt11align_val_tRKSt9nothrow_t"
        "_ZdaPv" "_ZdaPvm" "_ZdaPvRKSt9nothrow_t" "_ZdaPvSt11align_val_t"
        "_ZdaPvmSt11align_val_t" "_ZdaPvSt11align_val_tRKSt9nothrow_t";
    free_sized: "free_sized" "free_aligned_sized";
}

pub fn resolve() {
    let needless = OPERATORS.iter().filter(|operator| !operator.bypasses_malloc());
    let names: Vec<_> = needless.map(|operator| operator.next.name).collect();
    elf::find_map(|module| module.is_own().then(|| module.retract(&names)));
}
