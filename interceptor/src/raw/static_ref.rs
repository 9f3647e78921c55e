//! An optional `&'static T` that any thread may read or change.

use std::ptr;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};

/// All zeros are `None`.
#[repr(transparent)]
pub struct StaticRef<T: Sync + 'static>(AtomicPtr<T>);

fn pointer<T>(value: Option<&'static T>) -> *mut T {
    value.map_or(ptr::null_mut(), |value| ptr::from_ref(value).cast_mut())
}

impl<T: Sync> StaticRef<T> {
    pub const fn none() -> Self {
        Self(AtomicPtr::new(ptr::null_mut()))
    }

    #[inline(always)]
    pub fn get(&self) -> Option<&'static T> {
        // SAFETY: null, or made from a `&'static T`.
        unsafe { self.0.load(Acquire).as_ref() }
    }

    pub fn set(&self, value: Option<&'static T>) {
        self.0.store(pointer(value), Release);
    }

    /// False if it did not hold `expected`.
    pub fn replace_if(&self, expected: Option<&'static T>, value: &'static T) -> bool {
        self.0.compare_exchange(pointer(expected), pointer(Some(value)), AcqRel, Acquire).is_ok()
    }
}
