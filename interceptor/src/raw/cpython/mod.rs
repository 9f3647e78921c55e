//! The CPython in this process, if there is one.

mod callbacks;
mod fields;
mod frames;
mod gil;
mod heap;
mod layout;
mod objects;
mod releases;
mod scopes;

pub use callbacks::{Callback, call_soon};
pub use frames::{Frames, Line, LiveFrame, RawFrame};
pub use gil::{Gil, GilCell, WeakReference};
pub use heap::{Collector, Heap};
pub use objects::{Class, Object};
pub use releases::{GilRelease, Released, gil_release, watch_gil_releases};
pub use scopes::{RunningCall, Scope};

use super::call::invoke;
use super::elf::Module;
use super::memory::{self, read};
use super::running;
use super::static_ref::StaticRef;
use layout::Layout;
use std::ops::Range;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicU64, AtomicUsize};

pub struct Interpreter {
    /// Of the module that it is in.
    span: Range<usize>,
    layout: Layout,
    code_type: usize,
    this_thread_state: usize,
    is_finalizing: usize,
    address_to_line: usize,
    gil_functions: Option<[usize; 2]>,
    object_functions: Option<gil::Functions>,
    census_functions: Option<callbacks::CensusFunctions>,
}

/// The module is a CPython, but of a version or a build whose layout is unknown.
pub struct UnknownBuild;

static INTERPRETER: StaticRef<Interpreter> = StaticRef::none();
static REAL_CODE_DEALLOC: AtomicUsize = AtomicUsize::new(0);
static DEATH_COUNT: AtomicU64 = AtomicU64::new(0);
/// A new code object may get the address of a freed one. So each free is counted here, under a hash
/// of the address, and a changed count shows that what we know of an address is stale.
static DEATHS: [AtomicU32; 1 << 14] = [const { AtomicU32::new(0) }; _];

#[inline(always)]
fn deaths_at(code: usize) -> &'static AtomicU32 {
    &DEATHS[(code >> 4 ^ code >> 18) % DEATHS.len()]
}

unsafe extern "C-unwind" fn code_dealloc(code: usize) {
    deaths_at(code).fetch_add(1, Relaxed);
    DEATH_COUNT.fetch_add(1, Relaxed);
    // SAFETY: the destructor that this one replaced.
    unsafe { invoke(REAL_CODE_DEALLOC.load(Acquire), [code]) };
}

/// How many code objects have been freed.
#[inline(always)]
pub fn death_count() -> u64 {
    DEATH_COUNT.load(Relaxed)
}

#[inline(always)]
pub fn current() -> Option<&'static Interpreter> {
    INTERPRETER.get()
}

#[inline(always)]
pub fn is_finalizing() -> bool {
    // SAFETY: it may be called at any time.
    current()
        .is_some_and(|interpreter| unsafe { invoke(interpreter.is_finalizing, []) } as i32 != 0)
}

/// Whether the address is in the interpreter's own binary.
pub fn is_in_interpreter(address: usize) -> bool {
    current().is_some_and(|interpreter| interpreter.span.contains(&address))
}

/// Looks at a module that has turned up in a stack, and so is fully loaded.
pub fn look_for_interpreter(module: &Module) -> Result<(), UnknownBuild> {
    if current().is_none() && module.symbol(c"PyGILState_GetThisThreadState").is_some() {
        Interpreter::of(module).ok_or(UnknownBuild)?.install();
    }
    Ok(())
}

/// The module that holds `address` is about to be unloaded.
pub fn forget_if_at(address: usize) {
    if is_in_interpreter(address) {
        INTERPRETER.set(None);
    }
}

/// For an unload that came with no warning.
pub fn forget_if_unloaded() {
    let is_gone = |interpreter: &Interpreter| {
        let slot = interpreter.code_type + layout::TYPE_DEALLOC;
        // SAFETY: checked to be readable.
        !memory::is_readable(slot)
            || unsafe { read::<usize>(slot) } != code_dealloc as *const () as usize
    };
    if current().is_some_and(is_gone) {
        INTERPRETER.set(None);
    }
}

impl Interpreter {
    fn of(module: &Module) -> Option<Self> {
        let minor = match module.symbol(c"Py_Version") {
            // SAFETY: the version, as 0xMMmm....
            Some(version) => (unsafe { read::<u64>(version) } >> 16) as u8,
            None if module.symbol(c"Py_NewRef").is_some() => 10,
            None => module.symbol(c"PyFrame_GetCode").map(|_| 9)?,
        };
        // A program that names the type has its own copy of it, and the library uses that one.
        let in_program = running::program().and_then(|program| program.symbol(c"PyCode_Type"));
        let (layout, code_type) =
            (layout::of_version(minor)?, in_program.or(module.symbol(c"PyCode_Type"))?);
        // SAFETY: inside the type object, whatever its layout.
        (unsafe { read::<usize>(code_type + layout::TYPE_BASIC_SIZE) } == layout.code_basic_size)
            .then_some(())?;
        Some(Self {
            span: module.span(),
            layout,
            code_type,
            this_thread_state: module.symbol(c"PyGILState_GetThisThreadState")?,
            is_finalizing: module
                .symbol(c"Py_IsFinalizing")
                .or(module.symbol(c"_Py_IsFinalizing"))?,
            address_to_line: module.symbol(c"PyCode_Addr2Line")?,
            gil_functions: releases::functions_of(module),
            object_functions: gil::Functions::of(module),
            census_functions: callbacks::CensusFunctions::of(module),
        })
    }

    fn install(self) {
        // SAFETY: the destructor's slot in a static type object, which is writable and aligned.
        let slot =
            unsafe { AtomicUsize::from_ptr((self.code_type + layout::TYPE_DEALLOC) as *mut usize) };
        let (real, ours) = (slot.load(Acquire), code_dealloc as *const () as usize);
        if real != ours {
            REAL_CODE_DEALLOC.store(real, Release);
            _ = slot.compare_exchange(real, ours, AcqRel, Acquire);
        }
        INTERPRETER.set(Some(Box::leak(Box::new(self))));
    }
}
