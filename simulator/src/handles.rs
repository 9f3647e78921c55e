//! Objects that the program knows by a handle. Handles are reused, as a real driver's are, so a tool
//! that keeps a dead one meets it again under a new meaning.

use crate::status::{Error, Result};
use std::ops::{Index, IndexMut};

pub type Handle = usize;

/// Handles look like aligned addresses, in a range that no mapping uses.
const STRIDE: usize = 64;
const KIND_SHIFT: usize = 40;

/// `KIND` keeps the handles of different tables apart.
pub struct Table<T, const KIND: usize> {
    slots: Vec<Option<T>>,
    vacant: Vec<usize>,
}

impl<T, const KIND: usize> Default for Table<T, KIND> {
    fn default() -> Self {
        Self::new()
    }
}

impl<T, const KIND: usize> Table<T, KIND> {
    pub const fn new() -> Self {
        Self { slots: Vec::new(), vacant: Vec::new() }
    }

    fn handle(index: usize) -> Handle {
        (KIND << KIND_SHIFT) + index * STRIDE
    }

    fn index(handle: Handle) -> usize {
        let offset = handle.wrapping_sub(KIND << KIND_SHIFT);
        if offset.is_multiple_of(STRIDE) { offset / STRIDE } else { usize::MAX }
    }

    pub fn add(&mut self, object: T) -> Handle {
        let index = self.vacant.pop().unwrap_or_else(|| {
            self.slots.push(None);
            self.slots.len() - 1
        });
        self.slots[index] = Some(object);
        Self::handle(index)
    }

    pub fn remove(&mut self, handle: Handle) -> Option<T> {
        let object = self.slots.get_mut(Self::index(handle))?.take()?;
        self.vacant.push(Self::index(handle));
        Some(object)
    }

    pub fn get(&self, handle: Handle) -> Option<&T> {
        self.slots.get(Self::index(handle))?.as_ref()
    }

    pub fn find(&mut self, handle: Handle, otherwise: Error) -> Result<&mut T> {
        self.slots.get_mut(Self::index(handle)).and_then(Option::as_mut).ok_or(otherwise)
    }

    pub fn iter(&self) -> impl Iterator<Item = (Handle, &T)> {
        let live = self.slots.iter().enumerate();
        live.filter_map(|(index, slot)| Some((Self::handle(index), slot.as_ref()?)))
    }

    pub fn handles_where(&self, test: impl Fn(&T) -> bool) -> Vec<Handle> {
        self.iter().filter(|(_, object)| test(object)).map(|(handle, _)| handle).collect()
    }
}

impl<T, const KIND: usize> Index<Handle> for Table<T, KIND> {
    type Output = T;

    fn index(&self, handle: Handle) -> &T {
        self.get(handle).expect("a handle that was checked")
    }
}

impl<T, const KIND: usize> IndexMut<Handle> for Table<T, KIND> {
    fn index_mut(&mut self, handle: Handle) -> &mut T {
        self.find(handle, Error::INVALID_HANDLE).expect("a handle that was checked")
    }
}
