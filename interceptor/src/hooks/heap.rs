//! The malloc family. Pointers are plain numbers here: no hook follows one.
//!
//! SAFETY, for each call of a `Next` in this file: it gets the arguments of the hook of its name.

use super::failures::{self, Failure};
use super::next::{Next, next_functions};
use super::sanitizers;
use crate::raw::call::invoke;
use crate::raw::thread::{self, Raised};
use crate::raw::{arch, memory, process};
use crate::recorder::lane::Timing;
use crate::recorder::{self, Entered, Scope};
use crate::{config, stacks};
use memhook_format::record::{HeapApi, Layer, Place, Record};
use std::sync::atomic::{AtomicPtr, AtomicU8, Ordering::Relaxed};

next_functions! {
    MALLOC = c"malloc",
    CALLOC = c"calloc",
    REALLOC = c"realloc",
    FREE = c"free",
    POSIX_MEMALIGN = c"posix_memalign",
    ALIGNED_ALLOC = c"aligned_alloc",
    MEMALIGN = c"memalign",
    VALLOC = c"valloc",
    PVALLOC = c"pvalloc",
}

/// The registers of the program's call, if the hook knows them.
type Caller = Option<[usize; 3]>;

const UNDECIDED: u8 = 0;
/// The next allocator is glibc's, which calls no hooked function.
const DIRECT: u8 = 2;
/// Another allocator, whose own calls of malloc and mmap must not be counted again.
const GUARDED: u8 = 4;
/// The heap is not recorded here. In this mode, and in all others with an odd number, a hook jumps
/// straight to the real function.
const OFF: u8 = 1;
/// A sanitizer's allocator, which reports its blocks to `sanitizers`.
const SANITIZED: u8 = 3;
/// The same, but for aligned blocks.
const SANITIZED_UNLESS_ALIGNED: u8 = 5;
static MODE: AtomicU8 = AtomicU8::new(UNDECIDED);

/// Whether a call that starts now belongs in the heap layer.
#[inline(always)]
fn is_recorded() -> bool {
    match MODE.load(Relaxed) {
        DIRECT => true,
        mode if mode & OFF != 0 => false,
        _ => is_recorded_slowly(),
    }
}

#[inline(never)]
fn is_recorded_slowly() -> bool {
    decide_mode() & OFF == 0 && !thread::state().is_in_allocator.get()
}

/// Whether the host layers are left out.
pub(super) fn is_off() -> bool {
    decide_mode() == OFF
}

pub(super) fn is_glibcs() -> bool {
    decide_mode() == DIRECT
}

#[inline(always)]
pub(super) fn decide_mode() -> u8 {
    #[cold]
    fn decide() -> u8 {
        let is_glibc =
            |next: &&Next| next.ask_definer(|module| module.answers_to(c"libc.so.6")) == Some(true);
        let config = config::get().filter(|config| config.records_host);
        let mode = match config.map(|config| config.sanitizer) {
            Some(Some(sanitizer)) if sanitizer.misses_aligned_blocks => SANITIZED_UNLESS_ALIGNED,
            Some(Some(_)) => SANITIZED,
            Some(None) if NEXT.iter().all(is_glibc) => DIRECT,
            Some(None) => GUARDED,
            None => OFF,
        };
        if MODE.swap(mode, Relaxed) == UNDECIDED && mode != OFF {
            sanitizers::listen();
        }
        mode
    }
    Some(MODE.load(Relaxed)).filter(|&mode| mode != UNDECIDED).unwrap_or_else(decide)
}

#[inline(always)]
fn in_allocator<T>(real: impl FnOnce() -> T) -> T {
    let _inside =
        (MODE.load(Relaxed) == GUARDED).then(|| Raised::new(&thread::state().is_in_allocator));
    real()
}

#[inline(always)]
fn write_allocation(
    lane: &mut Entered,
    api: HeapApi,
    address: usize,
    bytes: usize,
    caller: Caller,
) {
    let stack = stacks::of_host_block(lane, bytes, caller);
    let record =
        Record::HeapAlloc { address: address as u64, bytes: bytes as u64, api: api as u64, stack };
    lane.write(Timing::of_host_block(bytes), &record);
}

#[inline(always)]
pub(super) fn record_allocation(api: HeapApi, address: usize, bytes: usize, caller: Caller) {
    match recorder::enter(Scope::Host) {
        Some(mut lane) => write_allocation(&mut lane, api, address, bytes, caller),
        None => failures::note_unrecorded(Layer::Heap, Place::Host, bytes),
    }
}

#[inline(always)]
pub(super) fn record_free(address: usize) {
    if let Some(mut lane) = recorder::enter(Scope::Host) {
        lane.write(Timing::Rough, &Record::HeapFree { address: address as u64 });
    }
}

#[cold]
fn record_failure(api: HeapApi, bytes: usize) {
    Failure::new(Layer::Heap, Place::Host, bytes, api.name()).record();
}

#[inline(always)]
pub(super) fn allocate(api: HeapApi, bytes: usize, real: impl FnOnce() -> usize) -> usize {
    if !is_recorded() {
        return real();
    }
    let address = in_allocator(real);
    if MODE.load(Relaxed) == GUARDED {
        thread::state().last_block.set(address);
    }
    record_outcome(api, address, bytes, None);
    address
}

#[inline(always)]
fn record_outcome(api: HeapApi, address: usize, bytes: usize, caller: Caller) {
    if address != 0 {
        record_allocation(api, address, bytes, caller);
    } else if bytes != 0 && process::errno() == libc::ENOMEM {
        record_failure(api, bytes);
    }
}

#[inline(always)]
fn allocate_aligned(api: HeapApi, bytes: usize, real: impl FnOnce() -> usize) -> usize {
    match decide_mode() {
        SANITIZED_UNLESS_ALIGNED => sanitizers::record_unless_reported(api, bytes, real),
        _ => allocate(api, bytes, real),
    }
}

#[inline(always)]
pub(super) fn release(address: usize, real: impl FnOnce()) {
    if address == 0 || !is_recorded() {
        return real();
    }
    record_free(address);
    in_allocator(real);
}

#[inline(always)]
fn reallocate(api: HeapApi, old: usize, bytes: usize) -> usize {
    // SAFETY: see the top of the file.
    let real = || unsafe { REALLOC.call([old, bytes]) };
    // With nothing to free, or no log to take the free, this is an allocation like any other.
    let Some(mut lane) =
        (old != 0 && is_recorded()).then(|| recorder::enter(Scope::Host)).flatten()
    else {
        return allocate(api, bytes, real);
    };
    // The free must be stamped now, because another thread may be given the old address before the
    // real call returns.
    let before = lane.now(Timing::Rough);
    let new = in_allocator(real);
    if new == 0 && bytes != 0 {
        drop(lane);
        record_failure(api, bytes);
        return 0;
    }
    lane.write_at(before, &Record::HeapFree { address: old as u64 });
    if new != 0 {
        write_allocation(&mut lane, api, new, bytes, None);
    }
    new
}

/// Where `malloc` jumps: to one of the two below, or if the heap is not recorded to the real one.
static MALLOC_TARGET: AtomicPtr<()> = AtomicPtr::new(malloc_of_any as *mut ());

#[unsafe(naked)]
#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn malloc(bytes: usize) -> usize {
    arch::jump_with_callers_registers!(MALLOC_TARGET)
}

/// The commonest hook of all, so it has a short and straight way of its own.
extern "C-unwind" fn malloc_of_glibc(bytes: usize, pc: usize, sp: usize, fp: usize) -> usize {
    // SAFETY: see the top of the file.
    let address = unsafe { MALLOC.call([bytes]) };
    record_outcome(HeapApi::Malloc, address, bytes, Some([pc, sp, fp]));
    address
}

extern "C-unwind" fn malloc_of_any(bytes: usize) -> usize {
    match (MODE.load(Relaxed), MALLOC.known()) {
        (DIRECT, _) => MALLOC_TARGET.store(malloc_of_glibc as *mut (), Relaxed),
        (mode, Some(real)) if mode & OFF != 0 => MALLOC_TARGET.store(real as *mut (), Relaxed),
        _ => {}
    }
    // SAFETY: see the top of the file.
    allocate(HeapApi::Malloc, bytes, || unsafe { MALLOC.call([bytes]) })
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn calloc(count: usize, each: usize) -> usize {
    // SAFETY: see the top of the file.
    allocate(HeapApi::Calloc, count.saturating_mul(each), || unsafe { CALLOC.call([count, each]) })
}

/// It only chooses a function and jumps to it, so it needs no frame where the heap is not recorded.
#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn free(address: usize) {
    #[inline(never)]
    fn of_glibc(address: usize, real: usize) {
        record_free(address);
        // SAFETY: see the top of the file.
        unsafe { invoke(real, [address]) };
    }
    #[inline(never)]
    fn of_any(address: usize) {
        // SAFETY: see the top of the file.
        release(address, || _ = unsafe { FREE.call([address]) });
    }
    match (MODE.load(Relaxed), FREE.known()) {
        (DIRECT, Some(real)) if address != 0 => of_glibc(address, real),
        // SAFETY: see the top of the file.
        (mode, Some(real)) if mode & OFF != 0 => _ = unsafe { invoke(real, [address]) },
        _ => of_any(address),
    }
}

/// Calls the process's first `free`, with a block that the program wants freed.
pub(super) fn free_as_program_would(address: usize) {
    // SAFETY: the block belongs to whichever allocator comes first.
    unsafe {
        match config::get().and_then(|config| config.rival.free) {
            Some(rival) => _ = invoke(rival, [address]),
            None => free(address),
        }
    }
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn realloc(old: usize, bytes: usize) -> usize {
    reallocate(HeapApi::Realloc, old, bytes)
}

/// As glibc's does, this checks and then calls the process's first `realloc`.
#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn reallocarray(old: usize, count: usize, each: usize) -> usize {
    match count.checked_mul(each) {
        Some(bytes) => match config::get().and_then(|config| config.rival.realloc) {
            // SAFETY: the block belongs to that allocator.
            Some(rival) => unsafe { invoke(rival, [old, bytes]) },
            None => reallocate(HeapApi::Reallocarray, old, bytes),
        },
        None => {
            process::set_errno(libc::ENOMEM);
            0
        }
    }
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn posix_memalign(out: usize, alignment: usize, bytes: usize) -> i32 {
    // SAFETY: see the top of the file.
    let real = || unsafe { POSIX_MEMALIGN.call([out, alignment, bytes]) } as i32;
    // SAFETY: a call that succeeds has stored the address there.
    let address = |status| if status == 0 { unsafe { memory::read(out) } } else { 0 };
    if decide_mode() == SANITIZED_UNLESS_ALIGNED {
        let mut status = 0;
        sanitizers::record_unless_reported(HeapApi::PosixMemalign, bytes, || {
            status = real();
            address(status)
        });
        return status;
    }
    if !is_recorded() {
        return real();
    }
    let status = in_allocator(real);
    if status == libc::ENOMEM {
        record_failure(HeapApi::PosixMemalign, bytes);
    } else if address(status) != 0 {
        allocate(HeapApi::PosixMemalign, bytes, || address(status));
    }
    status
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn aligned_alloc(alignment: usize, bytes: usize) -> usize {
    // SAFETY: see the top of the file.
    allocate_aligned(HeapApi::AlignedAlloc, bytes, || unsafe {
        ALIGNED_ALLOC.call([alignment, bytes])
    })
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn memalign(alignment: usize, bytes: usize) -> usize {
    // SAFETY: see the top of the file.
    allocate_aligned(HeapApi::Memalign, bytes, || unsafe { MEMALIGN.call([alignment, bytes]) })
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn valloc(bytes: usize) -> usize {
    // SAFETY: see the top of the file.
    allocate_aligned(HeapApi::Valloc, bytes, || unsafe { VALLOC.call([bytes]) })
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn pvalloc(bytes: usize) -> usize {
    // SAFETY: see the top of the file.
    allocate_aligned(HeapApi::Pvalloc, bytes, || unsafe { PVALLOC.call([bytes]) })
}

/// The module whose allocator is next, if its calls are recorded here.
pub(super) fn allocator_bias() -> Option<usize> {
    MALLOC.ask_definer(|module| module.bias).filter(|_| decide_mode() & OFF == 0)
}
