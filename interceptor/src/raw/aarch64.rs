//! Everything that is written for one processor. `x86_64.rs` offers the same.

use super::call::{THUNK_BYTES, THUNK_COUNT};
use super::thread::THREAD_STATE_BYTES;
use std::arch::{asm, global_asm, naked_asm};

pub const REGISTER_ARGUMENTS: usize = 8;
/// Structures above 16 bytes are passed by address.
pub const LARGE_ARGUMENTS_ON_STACK: bool = false;
/// The address for a result that is a C++ object has a register of its own.
pub const RESULT_ARGUMENTS: usize = 0;
pub const VDSO_CLOCK: &std::ffi::CStr = c"__kernel_clock_gettime";
pub const DWARF_FRAME_POINTER: u16 = 29;
pub const DWARF_STACK_POINTER: u16 = 31;
pub const DWARF_RETURN_ADDRESS: u16 = 30;

/// # Safety
/// See `raw::syscall`.
#[inline(always)]
pub unsafe fn syscall(number: usize, arguments: [usize; 6]) -> usize {
    let result;
    // SAFETY: the kernel's calling convention; the rest is the caller's promise.
    unsafe {
        asm!("svc 0", in("x8") number, inlateout("x0") arguments[0] => result,
            in("x1") arguments[1], in("x2") arguments[2], in("x3") arguments[3],
            in("x4") arguments[4], in("x5") arguments[5], options(nostack));
    }
    result
}

global_asm!(
    ".pushsection .tbss,\"awT\",@nobits",
    ".balign 16",
    ".globl memhook_thread_state",
    ".hidden memhook_thread_state",
    ".type memhook_thread_state,@tls_object",
    "memhook_thread_state: .zero {bytes}",
    ".popsection",
    bytes = const THREAD_STATE_BYTES,
);

#[inline(always)]
pub fn thread_state_address() -> usize {
    let (offset, base): (usize, usize);
    // SAFETY: the initial-exec access sequence, which only reads.
    unsafe {
        asm!("adrp {0}, :gottprel:memhook_thread_state",
            "ldr {0}, [{0}, :gottprel_lo12:memhook_thread_state]", "mrs {1}, tpidr_el0",
            out(reg) offset, out(reg) base, options(pure, readonly, nostack));
    }
    base.wrapping_add(offset)
}

/// The program counter, stack pointer and frame pointer of the function that this is inlined in.
#[inline(always)]
pub fn registers() -> [usize; 3] {
    let (pc, sp, fp);
    // SAFETY: only reads registers. Claiming x30 makes the function save its return address first.
    unsafe {
        asm!("mov {2}, x29", "mov {1}, sp", "adr {0}, . + 4", out(reg) pc, out(reg) sp, out(reg) fp,
            out("x30") _, options(nomem, preserves_flags));
    }
    [pc, sp, fp]
}

/// A steadily rising count that needs no help from the kernel.
#[inline(always)]
pub fn cycle_count() -> u64 {
    let count;
    // SAFETY: only reads the virtual counter, which Linux opens to programs.
    unsafe { asm!("mrs {}, cntvct_el0", out(reg) count, options(nomem, nostack)) };
    count
}

#[inline(always)]
pub fn rough_cycles_per_ms() -> u64 {
    let per_second: u64;
    // SAFETY: only reads that counter's frequency.
    unsafe { asm!("mrs {}, cntfrq_el0", out(reg) per_second, options(pure, nomem, nostack)) };
    (per_second / 1000).max(1)
}

/// Asks for memory to be brought into the cache.
#[inline(always)]
pub fn prefetch(address: usize) {
    // SAFETY: a hint, which never faults.
    unsafe {
        asm!("prfm pldl1keep, [{}]", in(reg) address, options(nostack, readonly, preserves_flags))
    };
}

/// Drops a pointer-authentication code.
pub fn plain_return_address(saved: usize) -> usize {
    saved & ((1 << 48) - 1)
}

/// # Safety
/// `top` must be the 16-byte-aligned end of an unused stack that is deep enough for `function`.
#[unsafe(naked)]
pub unsafe extern "C" fn call_on_stack(data: usize, function: extern "C" fn(usize), top: usize) {
    naked_asm!(
        "stp x29, x30, [sp, -16]!",
        "mov x29, sp",
        "mov sp, x2",
        "blr x1",
        "mov sp, x29",
        "ldp x29, x30, [sp], 16",
        "ret"
    )
}

/// What `memhook_intercept` keeps on the stack. The caller's stack arguments follow it.
#[repr(C)]
pub struct SavedCall {
    pub arguments: [usize; REGISTER_ARGUMENTS],
    pub thunk: usize,
    result_address: usize,
    pub frame_pointer: usize,
    pub return_address: usize,
}

// Saves the arguments and calls the handler in x9. Then it returns the handler's value, or jumps
// to its target with the stack and the arguments as they came.
global_asm!(
    ".globl memhook_intercept",
    ".hidden memhook_intercept",
    ".type memhook_intercept,@function",
    ".balign 4",
    "memhook_intercept:",
    ".cfi_startproc",
    "sub sp, sp, 96",
    ".cfi_def_cfa_offset 96",
    "stp x29, x30, [sp, 80]",
    ".cfi_offset x29, -16",
    ".cfi_offset x30, -8",
    "add x29, sp, 80",
    "stp x0, x1, [sp]; stp x2, x3, [sp, 16]; stp x4, x5, [sp, 32]; stp x6, x7, [sp, 48]",
    "stp x10, x8, [sp, 64]",
    "mov x0, sp",
    "blr x9",
    "mov x9, x0; mov x16, x1",
    "ldp x0, x1, [sp]; ldp x2, x3, [sp, 16]; ldp x4, x5, [sp, 32]; ldp x6, x7, [sp, 48]",
    "ldr x8, [sp, 72]",
    "ldp x29, x30, [sp, 80]",
    "add sp, sp, 96",
    ".cfi_def_cfa_offset 0",
    ".cfi_restore x29",
    ".cfi_restore x30",
    "cbnz x16, 2f",
    "mov x0, x9",
    "ret",
    "2: br x16",
    ".cfi_endproc",
    //
    ".globl memhook_thunks",
    ".hidden memhook_thunks",
    ".balign {bytes}",
    "memhook_thunks:",
    ".set memhook_thunk_index, 0",
    ".rept {count}",
    "mov x10, memhook_thunk_index",
    "b memhook_thunk_entry",
    ".balign {bytes}",
    ".set memhook_thunk_index, memhook_thunk_index + 1",
    ".endr",
    "memhook_thunk_entry:",
    "adrp x9, {handler}",
    "ldr x9, [x9, :lo12:{handler}]",
    "b memhook_intercept",
    bytes = const THUNK_BYTES,
    count = const THUNK_COUNT,
    handler = sym super::call::THUNK_HANDLER,
);

/// The body of a naked function that passes its call to `$handler`.
macro_rules! jump_to_handler {
    ($handler:path) => {
        std::arch::naked_asm!(
            "adrp x9, {0}", "add x9, x9, :lo12:{0}", "b memhook_intercept", sym $handler
        )
    };
}
pub(crate) use jump_to_handler;

/// The body of a naked function of one argument. It jumps to the address in the static `$target`, and
/// adds as arguments the three `registers` that its caller will have when it returns.
macro_rules! jump_with_callers_registers {
    ($target:path) => {
        std::arch::naked_asm!(
            "mov x1, x30", "mov x2, sp", "mov x3, x29",
            "adrp x16, {0}", "ldr x16, [x16, :lo12:{0}]", "br x16", sym $target
        )
    };
}
pub(crate) use jump_with_callers_registers;
