//! Everything that is written for one processor. `aarch64.rs` offers the same.

use super::call::{THUNK_BYTES, THUNK_COUNT};
use super::thread::THREAD_STATE_BYTES;
use std::arch::{asm, global_asm, naked_asm};

pub const REGISTER_ARGUMENTS: usize = 6;
/// Structures above 16 bytes are copied onto the stack, and take no register.
pub const LARGE_ARGUMENTS_ON_STACK: bool = true;
/// The address for a result that is a C++ object is passed before the arguments.
pub const RESULT_ARGUMENTS: usize = 1;
pub const VDSO_CLOCK: &std::ffi::CStr = c"__vdso_clock_gettime";
pub const DWARF_FRAME_POINTER: u16 = 6;
pub const DWARF_STACK_POINTER: u16 = 7;
pub const DWARF_RETURN_ADDRESS: u16 = 16;

/// # Safety
/// See `raw::syscall`.
#[inline(always)]
pub unsafe fn syscall(number: usize, arguments: [usize; 6]) -> usize {
    let result;
    // SAFETY: the kernel's calling convention; the rest is the caller's promise.
    unsafe {
        asm!("syscall", inlateout("rax") number => result,
            in("rdi") arguments[0], in("rsi") arguments[1], in("rdx") arguments[2],
            in("r10") arguments[3], in("r8") arguments[4], in("r9") arguments[5],
            lateout("rcx") _, lateout("r11") _, options(nostack));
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
    let address;
    // SAFETY: the initial-exec access sequence, which only reads.
    unsafe {
        asm!("mov {0}, qword ptr [rip + memhook_thread_state@GOTTPOFF]", "add {0}, qword ptr fs:0",
            out(reg) address, options(pure, readonly, nostack));
    }
    address
}

/// The program counter, stack pointer and frame pointer of the function that this is inlined in.
#[inline(always)]
pub fn registers() -> [usize; 3] {
    let (pc, sp, fp);
    // SAFETY: only reads registers. The frame pointer is first, as an output may be given `rbp`.
    unsafe {
        asm!("mov rdx, rbp", "mov rcx, rsp", "lea rax, [rip]",
            out("rdx") fp, out("rcx") sp, out("rax") pc, options(nomem, preserves_flags));
    }
    [pc, sp, fp]
}

/// A steadily rising count that needs no help from the kernel.
#[inline(always)]
pub fn cycle_count() -> u64 {
    // SAFETY: only reads the time-stamp counter.
    unsafe { std::arch::x86_64::_rdtsc() }
}

/// Right to within a factor of two, on any processor that counts at 1 to 4 GHz.
#[inline(always)]
pub fn rough_cycles_per_ms() -> u64 {
    2_000_000
}

/// Asks for memory to be brought into the cache.
#[inline(always)]
pub fn prefetch(address: usize) {
    // SAFETY: a hint, which never faults.
    unsafe {
        asm!("prefetcht0 [{}]", in(reg) address, options(nostack, readonly, preserves_flags))
    };
}

pub fn plain_return_address(saved: usize) -> usize {
    saved
}

/// # Safety
/// `top` must be the 16-byte-aligned end of an unused stack that is deep enough for `function`.
#[unsafe(naked)]
pub unsafe extern "C" fn call_on_stack(data: usize, function: extern "C" fn(usize), top: usize) {
    naked_asm!("push rbp", "mov rbp, rsp", "mov rsp, rdx", "call rsi", "leave", "ret")
}

/// What a hook's entry keeps on the stack. The caller's stack arguments follow it.
#[repr(C)]
pub struct SavedCall {
    pub arguments: [usize; REGISTER_ARGUMENTS],
    pub thunk: usize,
    vector_count: usize,
    pub frame_pointer: usize,
    pub return_address: usize,
}

/// The assembly of a hook's entry. It saves the arguments and does `$call`. Then it returns the
/// handler's value, or jumps to its target with the stack and the arguments as they came.
///
/// Each hook has its own copy: a processor predicts a jump best if it always has the same target.
macro_rules! entry_assembly {
    ($call:literal) => {
        concat!(
            ".cfi_startproc\n",
            "sub rsp, 72\n",
            ".cfi_adjust_cfa_offset 72\n",
            "mov [rsp], rdi; mov [rsp + 8], rsi; mov [rsp + 16], rdx; mov [rsp + 24], rcx\n",
            "mov [rsp + 32], r8; mov [rsp + 40], r9; mov [rsp + 48], r10; mov [rsp + 56], rax\n",
            "mov [rsp + 64], rbp\n",
            "mov rdi, rsp\n",
            $call,
            "\ntest rdx, rdx\n",
            "jz 2f\n",
            "mov r11, rdx\n",
            "mov rdi, [rsp]; mov rsi, [rsp + 8]; mov rdx, [rsp + 16]; mov rcx, [rsp + 24]\n",
            "mov r8, [rsp + 32]; mov r9, [rsp + 40]; mov rax, [rsp + 56]\n",
            "add rsp, 72\n",
            ".cfi_adjust_cfa_offset -72\n",
            "jmp r11\n",
            ".cfi_adjust_cfa_offset 72\n",
            "2: add rsp, 72\n",
            ".cfi_adjust_cfa_offset -72\n",
            "ret\n",
            ".cfi_endproc",
        )
    };
}
pub(crate) use entry_assembly;

global_asm!(
    ".globl memhook_thunks",
    ".hidden memhook_thunks",
    ".balign {bytes}",
    "memhook_thunks:",
    ".set memhook_thunk_index, 0",
    ".rept {count}",
    "mov r10d, offset memhook_thunk_index",
    "jmp memhook_thunk_entry",
    ".balign {bytes}",
    ".set memhook_thunk_index, memhook_thunk_index + 1",
    ".endr",
    "memhook_thunk_entry:",
    entry_assembly!("call [rip + {handler}]"),
    bytes = const THUNK_BYTES,
    count = const THUNK_COUNT,
    handler = sym super::call::THUNK_HANDLER,
);

/// The body of a naked function that passes its call to `$handler`.
macro_rules! jump_to_handler {
    ($handler:path) => {
        std::arch::naked_asm!($crate::raw::arch::entry_assembly!("call {}"), sym $handler)
    };
}
pub(crate) use jump_to_handler;

/// The body of a naked function of one argument. It jumps to the address in the static `$target`, and
/// adds as arguments the three `registers` that its caller will have when it returns.
macro_rules! jump_with_callers_registers {
    ($target:path) => {
        std::arch::naked_asm!(
            "mov rsi, [rsp]", "lea rdx, [rsp + 8]", "mov rcx, rbp", "jmp [rip + {}]", sym $target
        )
    };
}
pub(crate) use jump_with_callers_registers;
