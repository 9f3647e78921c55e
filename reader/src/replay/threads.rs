//! Which thread each lane belongs to, who started it, and what ranges it is in.

use super::books::Books;
use super::change::Event;
use super::origins::{Lineage, Origins, Range, ThreadName};
use crate::FastMap;
use memhook_format::text;

/// Pushes beyond this depth are taken for ones whose pops never come, and replace the innermost.
const MAX_RANGE_DEPTH: usize = 256;
const MAX_CREATOR_HOPS: usize = 16;

#[derive(Clone, Copy)]
struct OpenRange {
    /// The NVTX domain of a pushed range; the id of a started one.
    tag: u64,
    range: u32,
    key: u64,
}

#[derive(Default)]
struct Thread {
    creator: Option<u32>,
    lineage: u32,
    pushed: Vec<OpenRange>,
}

pub struct Threads {
    threads: Vec<Thread>,
    by_serial: FastMap<u64, u32>,
    by_handle: FastMap<u64, u32>,
    /// Ranges that belong to no thread.
    started: Vec<OpenRange>,
    opened_count: u64,
}

impl Threads {
    /// Thread 0 owns lanes that have named none.
    pub fn new(origins: &mut Origins) -> Self {
        origins.threads.push(ThreadName::default());
        let (by_serial, by_handle, started) = Default::default();
        Self { threads: vec![Thread::default()], by_serial, by_handle, started, opened_count: 0 }
    }

    fn with_serial(&mut self, origins: &mut Origins, serial: u64) -> u32 {
        *self.by_serial.entry(serial).or_insert_with(|| {
            self.threads.push(Thread::default());
            origins.threads.push(ThreadName::default());
            self.threads.len() as u32 - 1
        })
    }

    pub fn introduce(
        &mut self,
        origins: &mut Origins,
        serial: u64,
        tid: u64,
        handle: u64,
        name: &[u8],
    ) -> u32 {
        let thread = self.with_serial(origins, serial);
        origins.threads[thread as usize] = ThreadName { tid, name: text::from_bytes(name) };
        self.by_handle.insert(handle, thread);
        thread
    }

    /// A new thread has this handle, so the one that had it has ended and keeps its name.
    pub fn reuse_handle(&mut self, serial: u64, handle: u64) {
        if self.by_handle.get(&handle) != self.by_serial.get(&serial) {
            self.by_handle.remove(&handle);
        }
    }

    /// A `tid` other than 0 keeps an ended thread from being renamed for the next with its handle.
    pub fn rename(&self, origins: &mut Origins, handle: u64, tid: u64, name: &[u8]) {
        if let Some(&thread) = self.by_handle.get(&handle)
            && (tid == 0 || tid == origins.threads[thread as usize].tid)
        {
            origins.threads[thread as usize].name = text::from_bytes(name);
        }
    }

    pub fn created(&mut self, origins: &mut Origins, creator: u32, serial: u64, stack: u32) {
        let lineage = origins.lineages.id(Lineage { stack, parent: self.lineage(creator) });
        let thread = self.with_serial(origins, serial);
        self.threads[thread as usize] =
            Thread { creator: Some(creator), lineage, pushed: Vec::new() };
    }

    #[inline(always)]
    pub fn lineage(&self, thread: u32) -> u32 {
        self.threads[thread as usize].lineage
    }

    /// A thread in no range works for its creator, as a pool or the autograd engine does. Tells
    /// whether the range is inherited in that way.
    pub fn range(&self, thread: u32) -> (u32, bool) {
        let chain =
            std::iter::successors(Some(thread), |&thread| self.threads[thread as usize].creator);
        let mut pushed =
            chain.take(MAX_CREATOR_HOPS).map(|thread| self.threads[thread as usize].pushed.last());
        match (pushed.next().flatten().or(self.started.last()), pushed.flatten().next()) {
            (Some(own), _) => (own.range, false),
            (None, Some(inherited)) => (inherited.range, true),
            (None, None) => (0, false),
        }
    }

    fn open_ranges(&mut self, thread: Option<u32>) -> &mut Vec<OpenRange> {
        match thread {
            Some(thread) => &mut self.threads[thread as usize].pushed,
            None => &mut self.started,
        }
    }

    /// Without a thread, the range is a started one.
    pub fn open_range(
        &mut self,
        origins: &mut Origins,
        books: &mut Books,
        thread: Option<u32>,
        tag: u64,
        name: &[u8],
    ) {
        self.opened_count += 1;
        let (key, open) = (self.opened_count, self.open_ranges(thread));
        if open.len() == MAX_RANGE_DEPTH
            && let Some(innermost) = open.pop()
        {
            books.event(Event::RangeClose, innermost.range, innermost.key);
        }
        let parent = open.last().filter(|_| thread.is_some()).map_or(0, |outer| outer.range);
        let range =
            origins.ranges.id(Range { parent, name: origins.names.id(text::from_bytes(name)) });
        open.push(OpenRange { tag, range, key });
        books.event(Event::RangeOpen, range, key);
    }

    pub fn close_range(&mut self, books: &mut Books, thread: Option<u32>, tag: u64) {
        let open = self.open_ranges(thread);
        if let Some(position) = open.iter().rposition(|range| range.tag == tag) {
            let closed = open.remove(position);
            books.event(Event::RangeClose, closed.range, closed.key);
        }
    }
}
