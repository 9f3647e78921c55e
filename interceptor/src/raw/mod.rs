//! The thin unsafe layer: the processor, the kernel, the loader and memory that is not ours, behind
//! safe interfaces. Outside it only the hooks have unsafe code, to call the real functions.

pub mod address_set;
pub mod any_box;
#[cfg_attr(target_arch = "x86_64", path = "x86_64.rs")]
#[cfg_attr(target_arch = "aarch64", path = "aarch64.rs")]
pub mod arch;
pub mod autograd;
pub mod call;
pub mod clock;
pub mod compressor;
pub mod cpython;
pub mod elf;
pub mod environ;
pub mod file;
pub mod fork;
pub mod gate;
pub mod heap;
pub mod imports;
pub mod journal;
pub mod loader;
pub mod memory;
pub mod per_thread;
pub mod private_stack;
pub mod probe;
pub mod process;
pub mod registry;
pub mod running;
pub mod signals;
pub mod stack;
pub mod static_ref;
pub mod symbols;
pub mod thread;
pub mod thread_life;
pub mod torch;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Errno(pub i32);

/// A system call that leaves `errno` alone and is no cancellation point.
///
/// # Safety
/// The arguments must be valid for the call, and the call must not break memory that Rust uses.
unsafe fn syscall<const N: usize>(number: libc::c_long, given: [usize; N]) -> Result<usize, Errno> {
    let arguments = std::array::from_fn(|index| given.get(index).copied().unwrap_or(0));
    // SAFETY: the caller's promise.
    let result = unsafe { arch::syscall(number as usize, arguments) };
    if (-4095..0).contains(&(result as isize)) { Err(Errno(-(result as i32))) } else { Ok(result) }
}

/// Makes a system call that fills in a plain C structure, whose address `arguments` places.
///
/// # Safety
/// As for `syscall`; and all zeros must be a valid `T`.
unsafe fn query<T, const N: usize>(
    number: libc::c_long,
    arguments: impl FnOnce(usize) -> [usize; N],
) -> Result<T, Errno> {
    // SAFETY: the caller's promise.
    unsafe {
        let mut answer: T = std::mem::zeroed();
        syscall(number, arguments(&raw mut answer as usize))?;
        Ok(answer)
    }
}
