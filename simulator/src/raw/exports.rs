//! Turns safe Rust functions into the C functions that a facade jumps to.

use super::loader::Opaque;
use super::pointer::{Callback, Ptr};
use crate::status::{Error, Result};
use std::cell::Cell;
use std::ffi::CStr;
use std::sync::MutexGuard;

#[derive(Clone, Copy)]
pub struct Export {
    pub symbol: &'static str,
    pub address: usize,
    /// The twin with the suffix `_ptsz` or `_ptds`, in which stream 0 is the thread's own.
    pub per_thread_address: usize,
}

thread_local! {
    static CURRENT: Cell<(&'static str, bool)> = const { Cell::new(("", false)) };
}

/// The function that the thread is in.
pub fn current_symbol() -> &'static str {
    CURRENT.get().0
}

pub fn is_per_thread_call() -> bool {
    CURRENT.get().1
}

/// A result, and the form in which C gets it.
pub trait Returned {
    type InC;
    fn into_c(self) -> Self::InC;
}

impl Returned for Result {
    type InC = usize;
    fn into_c(self) -> usize {
        self.err().map_or(0, |Error(code)| code as usize)
    }
}

/// Success.
impl Returned for () {
    type InC = usize;
    fn into_c(self) -> usize {
        0
    }
}

impl Returned for usize {
    type InC = usize;
    fn into_c(self) -> usize {
        self
    }
}

impl Returned for &'static CStr {
    type InC = usize;
    fn into_c(self) -> usize {
        self.as_ptr() as usize
    }
}

impl<const BYTES: usize> Returned for Opaque<BYTES> {
    type InC = Self;
    fn into_c(self) -> Self {
        self
    }
}

/// What C can pass.
pub trait Argument {}

impl Argument for u8 {}
impl Argument for i32 {}
impl Argument for u32 {}
impl Argument for usize {}
impl Argument for Callback {}
impl<T> Argument for Ptr<T> {}
impl<const BYTES: usize> Argument for Opaque<BYTES> {}

/// State behind a lock. A method of it can be exported, and runs with the lock held.
pub trait Locked: 'static {
    fn lock() -> Result<MutexGuard<'static, Self>>;
}

pub trait Named {
    const SYMBOL: &'static str;
}

/// `Signature` only keeps the implementations for different functions apart.
pub trait Exportable<Signature>: Copy {
    fn address<Name: Named, const IS_PER_THREAD: bool>(self) -> usize;
}

/// A function item has no bytes, so a wrapper that knows its type can make one.
fn conjure<F: Copy>() -> F {
    const { assert!(size_of::<F>() == 0, "only a function that captures nothing can be exported") };
    // SAFETY: the type has one value, and `address` was given it.
    unsafe { std::mem::zeroed() }
}

macro_rules! exportable {
    ($($argument:ident: $type:ident),*) => {
        impl<F, R, $($type: Argument),*> Exportable<(fn($($type),*) -> R,)> for F
        where
            F: Fn($($type),*) -> R + Copy,
            R: Returned,
        {
            fn address<Name: Named, const IS_PER_THREAD: bool>(self) -> usize {
                extern "C" fn wrapper<Name: Named, const IS_PER_THREAD: bool, F, R, $($type),*>(
                    $($argument: $type),*
                ) -> R::InC
                where
                    F: Fn($($type),*) -> R + Copy,
                    R: Returned,
                {
                    CURRENT.set((Name::SYMBOL, IS_PER_THREAD));
                    conjure::<F>()($($argument),*).into_c()
                }
                wrapper::<Name, IS_PER_THREAD, F, R, $($type),*> as *const () as usize
            }
        }

        impl<F, State, $($type: Argument),*> Exportable<(State, fn($($type),*))> for F
        where
            F: Fn(&mut State, $($type),*) -> Result + Copy,
            State: Locked,
        {
            fn address<Name: Named, const IS_PER_THREAD: bool>(self) -> usize {
                let locking = |$($argument: $type),*| conjure::<F>()(&mut *State::lock()?, $($argument),*);
                Exportable::<(fn($($type),*) -> Result,)>::address::<Name, IS_PER_THREAD>(locking)
            }
        }
    };
}

macro_rules! exportable_up_to {
    () => { exportable!(); };
    ($first:ident: $first_type:ident $(, $argument:ident: $type:ident)*) => {
        exportable!($first: $first_type $(, $argument: $type)*);
        exportable_up_to!($($argument: $type),*);
    };
}

exportable_up_to!(
    a: A1, b: A2, c: A3, d: A4, e: A5, f: A6, g: A7, h: A8, i: A9, j: A10, k: A11, l: A12, m: A13
);

/// A list of exports. Each row has one or more symbols, and the function that serves them. As in C,
/// a function may leave out the last of its arguments.
macro_rules! exports {
    ($($($symbol:literal)|+ => $function:expr,)*) => {
        vec![$($({
            use $crate::raw::exports::{Export, Exportable, Named};
            struct Name;
            impl Named for Name {
                const SYMBOL: &'static str = $symbol;
            }
            let function = $function;
            Export {
                symbol: $symbol,
                address: function.address::<Name, false>(),
                per_thread_address: function.address::<Name, true>(),
            }
        },)+)*]
    };
}
pub(crate) use exports;
