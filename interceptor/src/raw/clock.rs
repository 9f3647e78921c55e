//! The kernel's clocks, read past the C library, whose `clock_gettime` other preloads replace.

use super::{arch, elf, process, query};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

const MIN_COARSE_RESOLUTION_NS: i64 = 500_000;

type GetTime = unsafe extern "C" fn(libc::clockid_t, *mut libc::timespec) -> i32;
static VDSO_GET_TIME: AtomicUsize = AtomicUsize::new(0);
/// The same function, if the kernel has a coarse clock. gVisor gives its fine one under that name,
/// by a system call for the sandbox's first second.
static VDSO_GET_COARSE_TIME: AtomicUsize = AtomicUsize::new(0);

/// Until this is called, each reading of the time is a system call.
pub fn use_vdso() {
    // glibc 2.17 has a variable of the same name, which would be found where there is no vDSO.
    let address = elf::find_map(|module| {
        module.answers_to(c"linux-vdso.so.1").then(|| module.symbol(arch::VDSO_CLOCK))?
    });
    VDSO_GET_TIME.store(address.unwrap_or(0), Relaxed);
    let coarse = libc::CLOCK_MONOTONIC_COARSE as usize;
    // SAFETY: fills in one timespec.
    let resolution: Result<libc::timespec, _> =
        unsafe { query(libc::SYS_clock_getres, |out| [coarse, out]) };
    if resolution.is_ok_and(|resolution| resolution.tv_nsec >= MIN_COARSE_RESOLUTION_NS) {
        VDSO_GET_COARSE_TIME.store(address.unwrap_or(0), Relaxed);
    }
}

#[inline(always)]
fn read_from_vdso(function: &AtomicUsize, clock: libc::clockid_t) -> Option<libc::timespec> {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: null, or the vDSO's clock_gettime, which fills in one timespec.
    unsafe {
        std::mem::transmute::<usize, Option<GetTime>>(function.load(Relaxed))?(clock, &mut time)
    };
    Some(time)
}

#[inline(always)]
fn read_ns(clock: libc::clockid_t) -> u64 {
    // SAFETY: fills in one timespec.
    let ask = || unsafe { query(libc::SYS_clock_gettime, |out| [clock as usize, out]) }.ok();
    let time = read_from_vdso(&VDSO_GET_TIME, clock).or_else(ask);
    time.map_or(0, |time| time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64)
}

#[inline(always)]
pub fn monotonic_ns() -> u64 {
    read_ns(libc::CLOCK_MONOTONIC)
}

/// A number that changes every few milliseconds. Reading it is cheap, and never a system call.
#[inline(always)]
pub fn tick() -> u64 {
    match read_from_vdso(&VDSO_GET_COARSE_TIME, libc::CLOCK_MONOTONIC_COARSE) {
        Some(time) => (time.tv_sec as u64) << 32 | time.tv_nsec as u64,
        None => arch::cycle_count() >> (6 * arch::rough_cycles_per_ms()).ilog2(),
    }
}

pub fn unix_ns() -> u64 {
    read_ns(libc::CLOCK_REALTIME)
}

/// False if the time ran out.
pub fn wait_until(max_wait_ns: u64, mut is_done: impl FnMut() -> bool) -> bool {
    let mut deadline_ns = None;
    while !is_done() {
        let now_ns = monotonic_ns();
        if now_ns > *deadline_ns.get_or_insert(now_ns + max_wait_ns) {
            return false;
        }
        process::yield_processor();
    }
    true
}
