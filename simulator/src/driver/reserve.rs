//! The slack of pools and graphs. A reserve grows in whole chunks and never fragments.

use super::books::{Books, Place};
use crate::machine::MIB;
use crate::raw::pages::GRANULE_BYTES;
use crate::status::{Result, valid};

const CHUNK_BYTES: usize = 32 * MIB;

#[derive(Clone, Copy, Default)]
pub struct Gauge {
    pub bytes: usize,
    pub high_bytes: usize,
}

impl Gauge {
    pub fn set(&mut self, bytes: usize) {
        *self = Self { bytes, high_bytes: self.high_bytes.max(bytes) };
    }

    /// The program may only ask for zero, which means the current value.
    pub fn reset_high(&mut self, asked_bytes: usize) -> Result {
        valid(asked_bytes == 0).map(|()| self.high_bytes = self.bytes)
    }
}

pub struct Reserve {
    pub place: Place,
    pub used: Gauge,
    pub reserved: Gauge,
    is_of_pool: bool,
}

impl Reserve {
    pub fn new(place: Place, is_of_pool: bool) -> Self {
        Self { place, used: Gauge::default(), reserved: Gauge::default(), is_of_pool }
    }

    fn resize(&mut self, books: &mut Books, bytes: usize) -> bool {
        if bytes < self.reserved.bytes {
            books.vacate(self.place, self.reserved.bytes - bytes);
        } else if !books.occupy(self.place, bytes - self.reserved.bytes) {
            return false;
        }
        if self.is_of_pool {
            books.move_pool_reserve(self.place, self.reserved.bytes, bytes);
        }
        self.reserved.set(bytes);
        true
    }

    pub fn make_room(&mut self, books: &mut Books, bytes: usize) -> Result {
        let needed_bytes = self.used.bytes + bytes.min(usize::MAX / 4);
        // A nearly full device still gives what it has.
        let has_room = needed_bytes <= self.reserved.bytes
            || self.resize(books, needed_bytes.next_multiple_of(CHUNK_BYTES))
            || self.resize(books, needed_bytes.next_multiple_of(GRANULE_BYTES));
        if has_room { Ok(()) } else { Err(books.out_of_memory(self.place)) }
    }

    pub fn lend(&mut self, books: &mut Books, bytes: usize) {
        self.used.set(self.used.bytes + bytes);
        books.charge(self.place, bytes);
    }

    pub fn take_back(&mut self, books: &mut Books, bytes: usize) {
        self.used.set(self.used.bytes - bytes);
        books.credit(self.place, bytes);
    }

    pub fn trim(&mut self, books: &mut Books, keep_bytes: usize) {
        let bytes =
            keep_bytes.clamp(self.used.bytes, self.reserved.bytes).next_multiple_of(CHUNK_BYTES);
        if bytes < self.reserved.bytes {
            self.resize(books, bytes);
        }
    }
}
