//! A journal slot in memory: part of the file, or in buffered mode plain pages of the same layout.
//!
//! One thread appends to a slot while any other may copy it. The two never share a byte: the writer
//! is lent only what follows the published length, and a copy reads only what comes before it.
//! Emptying the slot waits for the copies that are under way.

use super::clock;
use super::memory::{self, Mapping};
use memhook_format::chunk::ChunkId;
use memhook_format::frame::FRAME_HEADER_BYTES;
use memhook_format::journal;
use std::sync::atomic::Ordering::{Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicU32, AtomicU64};

/// A copy takes microseconds, unless this is a forked child and its thread is gone.
const MAX_WAIT_NS: u64 = 2_000_000_000;
const PUBLISHED: usize = FRAME_HEADER_BYTES + journal::PUBLISHED_OFFSET;
const ID: usize = FRAME_HEADER_BYTES + journal::ID_OFFSET;
const CHUNK: usize = FRAME_HEADER_BYTES + journal::CHUNK_OFFSET;

/// With the header of the frame that it is the payload of.
pub fn slot_bytes() -> usize {
    memory::page_bytes().max(32 << 10)
}

/// The side of a slot that any thread may look at.
pub struct SlotPages {
    pages: Mapping,
    /// Where its frame starts in `pages`. The frame runs to their end.
    offset: usize,
    /// The published word of the last copy.
    copied_word: AtomicU64,
    copier_count: AtomicU32,
}

impl SlotPages {
    /// The slot as a journal frame's payload, if it has changed since the last call. Signals must be
    /// blocked.
    pub fn unsaved_copy(&self) -> Option<Vec<u8>> {
        self.copier_count.fetch_add(1, SeqCst);
        let published = self.word(PUBLISHED).load(SeqCst);
        let is_new = published != 0 && self.copied_word.swap(published, Relaxed) != published;
        let copy = is_new.then(|| {
            let (mut head, id) = ([0; journal::CHUNK_OFFSET], self.word(ID).load(Relaxed));
            head[journal::PUBLISHED_OFFSET..][..8].copy_from_slice(&published.to_le_bytes());
            head[journal::ID_OFFSET..][..8].copy_from_slice(&id.to_le_bytes());
            // SAFETY: published bytes change only after `clear`, which waits for us.
            [&head[..], unsafe { self.first_bytes(journal::published_length(published)) }].concat()
        });
        self.copier_count.fetch_sub(1, SeqCst);
        copy
    }

    fn word(&self, offset: usize) -> &AtomicU64 {
        self.pages.word(self.offset + offset)
    }

    fn chunk_address(&self) -> usize {
        self.pages.range().start + self.offset + CHUNK
    }

    pub fn capacity_bytes(&self) -> usize {
        self.pages.range().end.saturating_sub(self.chunk_address())
    }

    /// # Safety
    /// Nothing may write to the chunk's first `length` bytes while the result lives.
    unsafe fn first_bytes(&self, length: usize) -> &[u8] {
        let start = self.chunk_address() as *const u8;
        // SAFETY: inside pages that are never unmapped; the rest is the caller's promise.
        unsafe { std::slice::from_raw_parts(start, length.min(self.capacity_bytes())) }
    }

    /// In a forked child, lets a write that was under way finish harmlessly.
    pub fn defuse(&self) {
        self.pages.stand_in();
    }
}

/// The right to write to a slot.
pub struct Slot {
    pub shared: &'static SlotPages,
    published: &'static AtomicU64,
    chunk_address: usize,
    capacity_bytes: usize,
    /// The most that has been published since the last `clear`.
    length_bytes: usize,
}

impl Slot {
    pub fn new(pages: Mapping, offset: usize) -> Self {
        let (copied_word, copier_count) = Default::default();
        let shared = &*Box::leak(Box::new(SlotPages { pages, offset, copied_word, copier_count }));
        Self {
            shared,
            published: shared.word(PUBLISHED),
            chunk_address: shared.chunk_address(),
            capacity_bytes: shared.capacity_bytes(),
            length_bytes: 0,
        }
    }

    /// Not every record fits a small one.
    pub fn is_small(&self) -> bool {
        self.shared.capacity_bytes() + CHUNK < slot_bytes()
    }

    /// Empties the slot. Its old chunk must be in a frame by now.
    pub fn clear(&mut self) {
        self.published.store(0, SeqCst);
        clock::wait_until(MAX_WAIT_NS, || self.shared.copier_count.load(SeqCst) == 0);
        (self.length_bytes, self.capacity_bytes) = (0, self.shared.capacity_bytes());
    }

    pub fn begin(&mut self, id: ChunkId) {
        self.clear();
        self.shared.word(ID).store(id.to_word(), Release);
    }

    /// Keeps the chunk as it is, until the slot is cleared.
    pub fn close(&mut self) {
        self.capacity_bytes = 0;
    }

    pub fn id(&self) -> ChunkId {
        ChunkId::from_word(self.shared.word(ID).load(Relaxed))
    }

    /// What follows the published bytes.
    #[inline(always)]
    pub fn room(&mut self) -> &mut [u8] {
        let Some(room_bytes) = self.capacity_bytes.checked_sub(self.length_bytes) else {
            return &mut [];
        };
        let start = (self.chunk_address + self.length_bytes) as *mut u8;
        // SAFETY: inside the pages, which have no other writer, and beyond what any copy reads.
        unsafe { std::slice::from_raw_parts_mut(start, room_bytes) }
    }

    #[inline(always)]
    pub fn publish(&mut self, word: u64) {
        self.length_bytes = self.length_bytes.max(journal::published_length(word));
        self.published.store(word, Release);
    }

    pub fn chunk(&self) -> &[u8] {
        // SAFETY: writing takes `&mut self`.
        unsafe { self.shared.first_bytes(self.length_bytes) }
    }
}
