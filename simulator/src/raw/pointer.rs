//! A pointer that the program passed. Its type is the one that NVIDIA's header declares, so a pointer
//! that is not null is as good as the caller's promise to the real library.

use crate::status::{Error, Result};
use std::ffi::{CStr, c_char};

#[repr(transparent)]
pub struct Ptr<T>(*mut T);

impl<T> Clone for Ptr<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Ptr<T> {}

impl<T: Copy> Ptr<T> {
    pub const NULL: Self = Self(std::ptr::null_mut());

    pub fn is_null(self) -> bool {
        self.0.is_null()
    }

    pub fn address(self) -> usize {
        self.0 as usize
    }

    /// For a call that must refuse a null pointer before it changes anything.
    pub fn check(self) -> Result {
        if self.is_null() { Err(Error::INVALID_VALUE) } else { Ok(()) }
    }

    pub fn get(self) -> Result<T> {
        self.check()?;
        // SAFETY: the caller's promise. Every `T` here is plain numbers.
        Ok(unsafe { self.0.read_unaligned() })
    }

    pub fn set(self, value: T) -> Result {
        self.check()?;
        // SAFETY: the caller's promise.
        unsafe { self.0.write_unaligned(value) };
        Ok(())
    }

    /// For a result that the caller may decline.
    pub fn offer(self, value: T) {
        _ = self.set(value);
    }

    /// Another type at this offset, in a structure or a union that the header lays out so.
    pub fn field<U>(self, offset_bytes: usize) -> Ptr<U> {
        let offset_bytes = if self.is_null() { 0 } else { offset_bytes };
        Ptr(self.0.wrapping_byte_add(offset_bytes).cast())
    }

    pub fn item(self, index: usize) -> Self {
        self.field(index * size_of::<T>())
    }

    pub fn items(self, count: usize) -> Result<Vec<T>> {
        (0..count).map(|index| self.item(index).get()).collect()
    }

    pub fn set_items(self, items: impl IntoIterator<Item = T>) -> Result {
        items.into_iter().enumerate().try_for_each(|(index, item)| self.item(index).set(item))
    }
}

impl Ptr<u8> {
    pub fn text(self) -> Result<String> {
        self.check()?;
        // SAFETY: the caller's promise of a C string.
        Ok(unsafe { CStr::from_ptr(self.0.cast::<c_char>()) }.to_string_lossy().into_owned())
    }

    /// Cuts the text to fit, as `snprintf` does.
    pub fn set_text(self, text: &str, room_bytes: usize) -> Result {
        let kept = room_bytes.checked_sub(1).ok_or(Error::INVALID_VALUE)?;
        self.set_items(text.bytes().take(kept).chain([0]))
    }
}

/// A function of the program's, which it has asked us to call.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Callback(Option<extern "C" fn(usize, usize, usize)>);

impl Callback {
    pub fn is_null(self) -> bool {
        self.0.is_none()
    }

    /// A C function ignores arguments beyond its own.
    pub fn call(self, [first, second, third]: [usize; 3]) {
        self.0.inspect(|function| function(first, second, third));
    }
}
