//! The definition that the program would have reached without us.

use crate::raw::elf::{self, Module};
use std::ffi::CStr;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

pub struct Next {
    pub name: &'static CStr,
    address: AtomicUsize,
}

impl Next {
    pub const fn new(name: &'static CStr) -> Self {
        Self { name, address: AtomicUsize::new(0) }
    }

    /// Asks about the first module after this one that defines the function.
    pub fn ask_definer<T>(&self, ask: impl Fn(Module) -> T) -> Option<T> {
        let mut is_after_us = false;
        elf::find_map(|module| {
            let is_candidate = is_after_us;
            is_after_us |= module.is_own();
            (is_candidate && module.symbol(self.name).is_some()).then(|| ask(module))
        })
    }

    #[inline(always)]
    pub fn known(&self) -> Option<usize> {
        Some(self.address.load(Relaxed)).filter(|&address| address != 0)
    }

    #[inline(always)]
    pub fn find(&self) -> Option<usize> {
        self.known().or_else(|| self.look_up())
    }

    #[cold]
    fn look_up(&self) -> Option<usize> {
        // The second search is for when we were opened by `dlopen`, after the C library.
        let anywhere =
            || elf::find_map(|module| module.symbol(self.name).filter(|_| !module.is_own()));
        let address =
            self.ask_definer(|module| module.symbol(self.name)).flatten().or_else(anywhere)?;
        self.address.store(address, Relaxed);
        Some(address)
    }

    /// Calls the function. One that nobody defines gives 0.
    ///
    /// # Safety
    /// The function must accept `given`.
    #[inline(always)]
    pub unsafe fn call<const N: usize>(&self, given: [usize; N]) -> usize {
        // SAFETY: the caller's promise.
        self.find().map_or(0, |function| unsafe { crate::raw::call::invoke(function, given) })
    }
}

/// Declares a `Next` for each name, and `NEXT`, the list of them.
macro_rules! next_functions {
    ($($static:ident = $name:literal,)*) => {
        $(static $static: $crate::hooks::next::Next = $crate::hooks::next::Next::new($name);)*
        pub(super) static NEXT: &[&$crate::hooks::next::Next] = &[$(&$static),*];
    };
}
pub(super) use next_functions;
