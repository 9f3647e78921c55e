//! Calls that are intercepted whatever their signature, as long as no argument is a float.
//!
//! A handler sees who called, and may let the call go on as if it had never been stopped, which
//! matters to functions that look at their return address.

use super::arch::{self, REGISTER_ARGUMENTS, SavedCall};
use std::sync::atomic::{AtomicUsize, Ordering};

pub const THUNK_COUNT: usize = 2048;
pub(super) const THUNK_BYTES: usize = 16;
pub(super) static THUNK_HANDLER: AtomicUsize = AtomicUsize::new(0);

pub type Handler = extern "C-unwind" fn(Call) -> Outcome;

#[repr(C)]
pub struct Outcome {
    value: usize,
    jump_target: usize,
}

impl Outcome {
    pub fn returning(value: usize) -> Self {
        Self { value, jump_target: 0 }
    }

    /// # Safety
    /// `function` must have the intercepted call's signature.
    pub unsafe fn passing_on_to(function: usize) -> Self {
        Self { value: 0, jump_target: function }
    }
}

/// A call in progress. Only the assembly entry makes one, and it lives as long as its handler runs.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Call(*mut SavedCall);

impl Call {
    fn saved(&self) -> &SavedCall {
        // SAFETY: the entry's frame outlives the handler.
        unsafe { &*self.0 }
    }

    pub fn argument(self, index: usize) -> usize {
        self.saved().arguments[index]
    }

    /// # Safety
    /// The function that the call is passed on to must accept `value`.
    pub unsafe fn replace_argument(self, index: usize, value: usize) {
        // SAFETY: the entry's frame outlives the handler.
        unsafe { (*self.0).arguments[index] = value }
    }

    /// # Safety
    /// The caller must have passed that many arguments.
    pub unsafe fn variadic_argument(self, index: usize) -> usize {
        match index.checked_sub(REGISTER_ARGUMENTS) {
            None => self.argument(index),
            // SAFETY: the caller's promise.
            Some(on_stack) => unsafe { *self.stack_arguments().add(on_stack) },
        }
    }

    /// Where a structure above 16 bytes lies that was passed as argument `index`, and the index
    /// that the argument after it has here.
    pub fn large_argument(self, index: usize) -> (usize, usize) {
        if arch::LARGE_ARGUMENTS_ON_STACK {
            (self.stack_arguments() as usize, index)
        } else {
            (self.argument(index), index + 1)
        }
    }

    fn stack_arguments(self) -> *const usize {
        self.0.wrapping_add(1).cast()
    }

    pub fn return_address(self) -> usize {
        arch::plain_return_address(self.saved().return_address)
    }

    /// The three `arch::registers` that the caller will have when the call returns.
    pub fn callers_registers(self) -> [usize; 3] {
        [self.return_address(), self.stack_arguments() as usize, self.saved().frame_pointer]
    }

    /// Which thunk was called, for the thunks' handler.
    pub fn thunk(self) -> usize {
        self.saved().thunk
    }

    /// Calls `function` with this call's first six arguments and a structure of `large_words`.
    ///
    /// # Safety
    /// `function` must have the intercepted call's signature, and `large_words` be at most 8.
    pub unsafe fn forward(self, function: usize, large_words: usize) -> usize {
        #[repr(C)]
        struct Large([usize; 8]);
        type Function =
            unsafe extern "C-unwind" fn(usize, usize, usize, usize, usize, usize, Large) -> usize;
        let mut large = Large([0; 8]);
        let [a, b, c, d, e, f, ..] = self.saved().arguments;
        // SAFETY: the caller's promise. The C convention lets a function ignore extra arguments.
        unsafe {
            if arch::LARGE_ARGUMENTS_ON_STACK {
                self.stack_arguments().copy_to(large.0.as_mut_ptr(), large_words);
            }
            std::mem::transmute::<usize, Function>(function)(a, b, c, d, e, f, large)
        }
    }
}

/// Calls a C function of integers and pointers.
///
/// # Safety
/// `function` must accept `given`.
#[inline(always)]
pub unsafe fn invoke<const N: usize>(function: usize, given: [usize; N]) -> usize {
    type Short = unsafe extern "C-unwind" fn(usize, usize) -> usize;
    type Long = unsafe extern "C-unwind" fn(usize, usize, usize, usize, usize, usize) -> usize;
    const { assert!(N <= 6) };
    let [a, b, c, d, e, f] = std::array::from_fn(|index| given.get(index).copied().unwrap_or(0));
    // SAFETY: the caller's promise. The C convention lets a function ignore extra arguments.
    unsafe {
        match N {
            ..=2 => std::mem::transmute::<usize, Short>(function)(a, b),
            _ => std::mem::transmute::<usize, Long>(function)(a, b, c, d, e, f),
        }
    }
}

/// One of many entry points that differ only in their address, and all lead to `handler`.
pub fn thunk_address(index: usize, handler: Handler) -> usize {
    unsafe extern "C" {
        static memhook_thunks: u8;
    }
    THUNK_HANDLER.store(handler as usize, Ordering::Release);
    &raw const memhook_thunks as usize + index * THUNK_BYTES
}

/// Exports `$symbol` as a function whose calls go to the `Handler` `$handler`.
macro_rules! intercept {
    ($symbol:expr, $handler:path) => {
        const _: () = {
            const _: $crate::raw::call::Handler = $handler;

            #[unsafe(naked)]
            #[unsafe(export_name = $symbol)]
            unsafe extern "C" fn entry() {
                $crate::raw::arch::jump_to_handler!($handler)
            }
        };
    };
}
pub(crate) use intercept;
