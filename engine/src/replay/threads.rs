//! Which thread each lane belongs to, who started it, and what ranges it is in.

use super::books::Books;
use super::change::Event;
use super::compaction::Compaction;
use super::origins::{Lineage, Origins, Range, ThreadName};
use super::request::Detail;
use memhook_common::FastMap;
use memhook_format::text;
use serde::{Deserialize, Serialize};
use std::collections::VecDeque;

/// Pushes beyond this depth are taken for ones whose pops never come, and replace the innermost.
const MAX_RANGE_DEPTH: usize = 256;
const MAX_CREATOR_HOPS: usize = 16;
/// A thread that has given up its lane may take another while it ends, so it is known for a while.
const MAX_ENDED_THREADS: usize = 1024;

/// What origins need of a thread. Serial 0 owns the lanes that have named none.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct ThreadIds {
    pub serial: u64,
    pub lineage: u32,
    /// A position in `Origins::threads`, if origins tell threads apart.
    pub name: u32,
    /// The lane and the serial of the nearest thread among its creators that ran own Python code.
    pub client: Option<(usize, u64)>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
struct OpenRange {
    /// The NVTX domain of a pushed range; the id of a started one.
    tag: u64,
    range: u32,
    key: u64,
}

#[derive(Default, Serialize, Deserialize)]
struct Thread {
    ids: ThreadIds,
    creator: Option<u64>,
    lane_count: u32,
    pushed: Vec<OpenRange>,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Threads {
    by_serial: FastMap<u64, Thread>,
    /// The serial, and the position in `Origins::threads`.
    by_handle: FastMap<u64, (u64, u32)>,
    ended: VecDeque<u64>,
    /// Ranges that belong to no thread.
    started: Vec<OpenRange>,
    opened_count: u64,
}

impl Threads {
    pub fn introduce(
        &mut self,
        origins: &mut Origins,
        detail: Detail,
        [serial, tid, handle]: [u64; 3],
        name: &[u8],
    ) -> ThreadIds {
        let Thread { ids, lane_count, .. } = self.by_serial.entry(serial).or_default();
        (ids.serial, *lane_count) = (serial, lane_count.saturating_add(1));
        if detail.threads {
            if ids.name == 0 {
                ids.name = origins.threads.len() as u32;
                origins.threads.push(ThreadName::default());
            }
            origins.threads[ids.name as usize] = ThreadName { tid, name: text::from_bytes(name) };
            self.by_handle.insert(handle, (serial, ids.name));
        }
        *ids
    }

    /// Another thread has taken over a lane of this one's, which shows that it has ended.
    pub fn lose_lane(&mut self, serial: u64) {
        if let Some(thread) = self.by_serial.get_mut(&serial) {
            thread.lane_count = thread.lane_count.saturating_sub(1);
            self.ended.push_back(serial);
        }
        if self.ended.len() > MAX_ENDED_THREADS
            && let Some(oldest) = self.ended.pop_front()
            && self.by_serial.get(&oldest).is_some_and(|thread| thread.lane_count == 0)
        {
            self.by_serial.remove(&oldest);
        }
    }

    /// A new thread has this handle, so the one that had it has ended and keeps its name.
    pub fn reuse_handle(&mut self, serial: u64, handle: u64) {
        if self.by_handle.get(&handle).is_some_and(|known| known.0 != serial) {
            self.by_handle.remove(&handle);
        }
    }

    /// A `tid` other than 0 keeps an ended thread from being renamed for the next with its handle.
    pub fn rename(&self, origins: &mut Origins, handle: u64, tid: u64, name: &[u8]) {
        if let Some(&(_, thread)) = self.by_handle.get(&handle)
            && (tid == 0 || tid == origins.threads[thread as usize].tid)
        {
            origins.threads[thread as usize].name = text::from_bytes(name);
        }
    }

    /// `python_lane` is the creator's, if that is running own Python code.
    pub fn created(
        &mut self,
        origins: &mut Origins,
        (creator, python_lane): (ThreadIds, Option<usize>),
        serial: u64,
        stack: u32,
    ) {
        let thread = self.by_serial.entry(serial).or_default();
        thread.creator = Some(creator.serial);
        thread.ids.client = python_lane.map(|lane| (lane, creator.serial)).or(creator.client);
        thread.ids.lineage = match stack {
            0 => creator.lineage,
            _ => origins.lineages.id(Lineage { stack, parent: creator.lineage, served: None }),
        };
    }

    /// A thread in no range works for its creator, as a pool or the autograd engine does. Tells
    /// whether the range is inherited in that way.
    pub fn range(&self, serial: u64) -> (u32, bool) {
        let creator = |thread: &&Thread| self.by_serial.get(&thread.creator?);
        let chain = std::iter::successors(self.by_serial.get(&serial), creator);
        let mut pushed = chain.take(MAX_CREATOR_HOPS).map(|thread| thread.pushed.last());
        match pushed.next().flatten().or(self.started.last()) {
            Some(own) => (own.range, false),
            None => pushed.flatten().next().map_or((0, false), |inherited| (inherited.range, true)),
        }
    }

    fn open_ranges(&mut self, serial: Option<u64>) -> &mut Vec<OpenRange> {
        match serial {
            Some(serial) => &mut self.by_serial.entry(serial).or_default().pushed,
            None => &mut self.started,
        }
    }

    /// Without a thread, the range is a started one.
    pub fn open_range(
        &mut self,
        origins: &mut Origins,
        books: &mut Books,
        thread: Option<u64>,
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

    pub fn close_range(&mut self, books: &mut Books, thread: Option<u64>, tag: u64) {
        let open = self.open_ranges(thread);
        if let Some(position) = open.iter().rposition(|range| range.tag == tag) {
            let closed = open.remove(position);
            books.event(Event::RangeClose, closed.range, closed.key);
        }
    }

    pub fn compact(&mut self, compaction: &mut Compaction) {
        for Thread { ids, .. } in self.by_serial.values_mut() {
            ids.lineage = compaction.lineage(ids.lineage);
        }
    }
}
