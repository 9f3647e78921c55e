//! `mmap` and its kin.
//!
//! SAFETY, for each call of a `Next` in this file: it gets the arguments of the hook of its name.

use super::failures::{self, Failure};
use super::heap;
use super::next::{Next, next_functions};
use crate::raw::file::{self, Fd};
use crate::raw::{process, thread};
use crate::recorder::lane::Timing;
use crate::recorder::{self, Entered, Scope};
use crate::stacks;
use memhook_format::record::{Layer, Place, Record, map_flags};
use std::ffi::CString;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

next_functions! {
    MMAP = c"mmap",
    MMAP64 = c"mmap64",
    MUNMAP = c"munmap",
    MREMAP = c"mremap",
    MPROTECT = c"mprotect",
}

const FAILED: usize = usize::MAX;
const MREMAP_DONTUNMAP: i32 = 4;
/// Set once the program has made a `PROT_NONE` mapping. Until then no `mprotect` can change a
/// total, and skipping them matters since a JIT makes many.
static HAS_RESERVATIONS: AtomicBool = AtomicBool::new(false);

/// False inside another hooked call, which counts the memory itself.
fn is_programs_own() -> bool {
    let state = thread::state();
    !(heap::is_off() || state.is_in_allocator.get() || state.is_in_hooked_call.get())
}

/// An unmapping is recorded even inside another hooked call, since it may end a range that was
/// counted.
fn lane_for_unmapping() -> Option<Entered> {
    if heap::is_off() { None } else { recorder::enter(Scope::Host) }
}

fn note_failure(layer: Layer, api: &str, bytes: usize) {
    if process::errno() == libc::ENOMEM && is_programs_own() {
        Failure::new(layer, Place::Host, bytes, api).record();
    }
}

/// `None` for a device, such as `/dev/nvidia0`, whose pages are not the host's memory.
fn layer_of(how: i32, file: Fd) -> Option<Layer> {
    if how & libc::MAP_ANONYMOUS != 0 {
        return Some(Layer::Mmap);
    }
    if !file.status().is_ok_and(|status| status.is_character_device) {
        return Some(Layer::File);
    }
    // Mapping this one is the old way to ask for anonymous memory.
    let path = file::read_link(&CString::new(format!("/proc/self/fd/{}", file.0)).ok()?)?;
    path.ends_with(b"/dev/zero").then_some(Layer::Mmap)
}

fn map(next: &Next, arguments: [usize; 6]) -> usize {
    let [_, length, protection, how, descriptor, _] = arguments;
    let layer = is_programs_own().then(|| layer_of(how as i32, Fd(descriptor as i32))).flatten();
    // SAFETY: see the top of the file.
    let start = unsafe { next.call(arguments) };
    let (address, bytes) = (start as u64, length as u64);
    match layer {
        Some(layer) if start == FAILED => note_failure(layer, "mmap", length),
        Some(layer) => record_mapping(layer, start, length, protection as i32 == libc::PROT_NONE),
        None if start != FAILED && how as i32 & libc::MAP_FIXED != 0 => {
            if let Some(mut lane) = lane_for_unmapping() {
                lane.write(Timing::Rough, &Record::Unmap { address, bytes });
            }
        }
        None => {}
    }
    start
}

fn record_mapping(layer: Layer, start: usize, length: usize, is_reserved: bool) {
    let Some(mut lane) = recorder::enter(Scope::Host) else {
        return failures::note_unrecorded(layer, Place::Host, length);
    };
    HAS_RESERVATIONS.fetch_or(is_reserved, Relaxed);
    let flags = u64::from(layer == Layer::File) * map_flags::FILE
        + u64::from(is_reserved) * map_flags::RESERVED;
    let (address, bytes, stack) =
        (start as u64, length as u64, stacks::of_host_block(&mut lane, length, None));
    lane.write(Timing::Exact, &Record::Map { address, bytes, flags, stack });
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn mmap(
    a: usize,
    b: usize,
    c: usize,
    d: usize,
    e: usize,
    f: usize,
) -> usize {
    map(&MMAP, [a, b, c, d, e, f])
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn mmap64(
    a: usize,
    b: usize,
    c: usize,
    d: usize,
    e: usize,
    f: usize,
) -> usize {
    map(&MMAP64, [a, b, c, d, e, f])
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn munmap(start: usize, length: usize) -> i32 {
    let before = lane_for_unmapping().map(|mut lane| (lane.now(Timing::Exact), lane));
    // SAFETY: see the top of the file.
    let status = unsafe { MUNMAP.call([start, length]) } as i32;
    if let (Some((moment, mut lane)), 0) = (before, status) {
        lane.write_at(moment, &Record::Unmap { address: start as u64, bytes: length as u64 });
    }
    status
}

/// The last argument is variadic, which on Linux changes nothing for integers.
#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn mremap(
    old: usize,
    old_length: usize,
    length: usize,
    how: usize,
    target: usize,
) -> usize {
    let before = lane_for_unmapping().map(|mut lane| (lane.now(Timing::Exact), lane));
    // SAFETY: see the top of the file.
    let start = unsafe { MREMAP.call([old, old_length, length, how, target]) };
    if start == FAILED {
        drop(before);
        // Growing in place is only an attempt, which callers follow with another.
        if how as i32 & libc::MREMAP_MAYMOVE != 0 {
            note_failure(Layer::Mmap, "mremap", length);
        }
    } else if let Some((moment, mut lane)) = before {
        let bytes = if how as i32 & MREMAP_DONTUNMAP == 0 { old_length as u64 } else { 0 };
        lane.write_at(moment, &Record::RemapFrom { address: old as u64, bytes });
        let stack = stacks::of_host_block(&mut lane, length, None);
        lane.write(
            Timing::Exact,
            &Record::RemapTo { address: start as u64, bytes: length as u64, stack },
        );
    }
    start
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn mprotect(start: usize, length: usize, protection: usize) -> i32 {
    // SAFETY: see the top of the file.
    let status = unsafe { MPROTECT.call([start, length, protection]) } as i32;
    if status == 0
        && protection as i32 != libc::PROT_NONE
        && HAS_RESERVATIONS.load(Relaxed)
        && is_programs_own()
        && let Some(mut lane) = recorder::enter(Scope::Host)
    {
        let (address, bytes) = (start as u64, length as u64);
        let stack = stacks::of_host_block(&mut lane, length, None);
        lane.write(Timing::Exact, &Record::MadeAccessible { address, bytes, stack });
    }
    status
}
