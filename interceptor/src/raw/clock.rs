//! The kernel's clocks, read past the C library, whose `clock_gettime` other preloads replace.

use super::{arch, elf};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

type GetTime = unsafe extern "C" fn(libc::clockid_t, *mut libc::timespec) -> i32;
static VDSO_GET_TIME: AtomicUsize = AtomicUsize::new(0);

/// Until this is called, each reading is a system call.
pub fn use_vdso() {
    // glibc 2.17 has a variable of the same name, which would be found where there is no vDSO.
    let address = elf::find_map(|module| {
        module.answers_to(c"linux-vdso.so.1").then(|| module.symbol(arch::VDSO_CLOCK))?
    });
    VDSO_GET_TIME.store(address.unwrap_or(0), Relaxed);
}

#[inline(always)]
fn read(clock: libc::clockid_t) -> libc::timespec {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: both ways fill in one timespec, and the address is the vDSO's clock_gettime.
    unsafe {
        match std::mem::transmute::<usize, Option<GetTime>>(VDSO_GET_TIME.load(Relaxed)) {
            Some(get_time) => _ = get_time(clock, &mut time),
            None => {
                _ = super::syscall(
                    libc::SYS_clock_gettime,
                    [clock as usize, &raw mut time as usize],
                );
            }
        }
    }
    time
}

#[inline(always)]
fn read_ns(clock: libc::clockid_t) -> u64 {
    let time = read(clock);
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

#[inline(always)]
pub fn monotonic_ns() -> u64 {
    read_ns(libc::CLOCK_MONOTONIC)
}

/// A number that changes every few milliseconds, and is much cheaper to read than the time.
#[inline(always)]
pub fn tick() -> u64 {
    read_ns(libc::CLOCK_MONOTONIC_COARSE)
}

pub fn unix_ns() -> u64 {
    read_ns(libc::CLOCK_REALTIME)
}
