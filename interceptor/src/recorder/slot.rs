//! A journal slot in memory: part of the file, or in buffered mode plain pages of the same layout.

use crate::raw::memory::Mapping;
use crate::raw::registry::Registry;
use memhook_format::chunk::ChunkId;
use memhook_format::frame::FRAME_HEADER_BYTES;
use memhook_format::journal;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU64, fence};

pub const MIN_SLOT_BYTES: usize = 32 << 10;
const PUBLISHED: usize = FRAME_HEADER_BYTES + journal::PUBLISHED_OFFSET;
const ID: usize = FRAME_HEADER_BYTES + journal::ID_OFFSET;
const CHUNK: usize = FRAME_HEADER_BYTES + journal::CHUNK_OFFSET;

/// The side of a slot that any thread may look at.
pub struct SlotPages {
    pages: Mapping,
    saved_word: AtomicU64,
}

impl SlotPages {
    /// The slot as a journal frame's payload, if it has changed since the last call.
    pub fn unsaved_copy(&self) -> Option<Vec<u8>> {
        loop {
            let (id, published) =
                (self.pages.word(ID).load(Acquire), self.pages.word(PUBLISHED).load(Acquire));
            if published == 0 || published == self.saved_word.load(Relaxed) {
                return None;
            }
            let end = CHUNK + journal::published_length(published);
            let words =
                (FRAME_HEADER_BYTES..end).step_by(8).map(|at| self.pages.word(at).load(Relaxed));
            let mut copy = Vec::with_capacity(end.next_multiple_of(8));
            copy.extend(words.flat_map(u64::to_ne_bytes));
            copy[journal::PUBLISHED_OFFSET..][..8].copy_from_slice(&published.to_le_bytes());
            // Published bytes change only after the slot has begun another chunk.
            fence(Acquire);
            if self.pages.word(ID).load(Relaxed) == id {
                self.saved_word.store(published, Relaxed);
                return Some(copy);
            }
        }
    }
}

/// The right to write to a slot.
pub struct Slot {
    pages: &'static Mapping,
    published: &'static AtomicU64,
    room: &'static mut [u8],
}

impl Slot {
    pub fn new(registry: &Registry<SlotPages>, pages: Mapping) -> Self {
        let pages = &registry.add(SlotPages { pages, saved_word: AtomicU64::new(0) }).pages;
        let room = pages.range().start + CHUNK..pages.range().end;
        // SAFETY: the pages are never unmapped, and this is their only writer. `unsaved_copy` reads
        // them as a sequence lock does, and drops what it read during a change.
        let room = unsafe { std::slice::from_raw_parts_mut(room.start as *mut u8, room.len()) };
        Self { pages, published: pages.word(PUBLISHED), room }
    }

    /// Empties the slot. Its old chunk must be in a frame by now.
    pub fn clear(&mut self) {
        self.published.store(0, Release);
    }

    pub fn begin(&mut self, id: ChunkId) {
        self.clear();
        self.pages.word(ID).store(id.to_word(), Release);
        fence(Release);
    }

    /// Keeps the chunk as it is, for good.
    pub fn close(&mut self) {
        let length = self.chunk().len();
        self.room = &mut std::mem::take(&mut self.room)[..length];
    }

    pub fn id(&self) -> ChunkId {
        ChunkId::from_word(self.pages.word(ID).load(Relaxed))
    }

    #[inline(always)]
    pub fn room(&mut self) -> &mut [u8] {
        self.room
    }

    #[inline(always)]
    pub fn publish(&self, word: u64) {
        self.published.store(word, Release);
    }

    pub fn chunk(&self) -> &[u8] {
        &self.room[..journal::published_length(self.published.load(Relaxed))]
    }

    /// In a forked child, lets a write that was under way finish harmlessly.
    pub fn defuse(&self) {
        self.pages.stand_in();
    }
}
