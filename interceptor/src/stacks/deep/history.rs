//! Predicts a thread's next stack from the order of its earlier ones.
//!
//! A training loop repeats long runs of stacks: each layer those of the layer before, and each step
//! those of the last step. So a cursor follows an earlier run for as long as that is right. After a
//! wrong prediction it moves to where the same stack was a surprise before.
//!
//! ```text
//! A B A C A B A C A B A ?      The last `A` alone could not tell `B` from `C`.
//!               ▲ cursor
//! ```

use crate::raw::arch;

/// A position in the ring, which wraps around just as this type does.
pub type Position = u16;
const RING_LENGTH: usize = 1 << Position::BITS;

/// The ring may hold anything: a prediction is always checked.
pub struct History {
    ring: Box<[u16; RING_LENGTH]>,
    cursor: Position,
    end: Position,
}

impl History {
    /// `None` if memory has run out.
    pub fn new() -> Option<Self> {
        Some(Self { ring: super::zeroed_array()?, cursor: 0, end: 0 })
    }

    /// The prediction for the next stack, or with `skipped` for a later one.
    #[inline(always)]
    pub fn predict(&self, skipped: Position) -> u16 {
        self.ring[usize::from(self.cursor.wrapping_add(skipped))]
    }

    /// Asks for the part of the ring that the cursor comes to next.
    #[inline(always)]
    pub fn fetch_ahead(&self) {
        let ahead = &self.ring[usize::from(self.cursor.wrapping_add(16))];
        arch::prefetch(std::ptr::from_ref(ahead) as usize);
    }

    pub fn cursor(&self) -> Position {
        self.cursor
    }

    /// The stack that is pushed next was not predicted. `last_surprise` is kept with that stack.
    pub fn note_surprise(&mut self, last_surprise: &mut Position) {
        self.cursor = std::mem::replace(last_surprise, self.end);
    }

    #[inline(always)]
    pub fn push(&mut self, stack: u16) {
        let (cursor, end) = (self.cursor, self.end);
        self.ring[usize::from(end)] = stack;
        (self.cursor, self.end) = (cursor.wrapping_add(1), end.wrapping_add(1));
    }
}
