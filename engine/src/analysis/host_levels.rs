//! What each process had asked for on the host when it was sampled, to set beside what was resident.

use super::sampled::Sampled;
use crate::replay::{Burst, Change, Event, Kind, Observer, Step};
use crate::run::Run;
use memhook_common::{Renumbering, grown};
use memhook_format::record::{Layer, Place};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// Host events have rough times, and a sample takes a while.
const MARGIN_NS: u64 = 20_000_000;

/// Each figure is the highest within a margin of the sample's time.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct AroundSample {
    pub heap_bytes: u64,
    /// The heap's blocks that are surely in malloc's arenas, with their headers.
    in_arena_bytes: u64,
    pub mapped_bytes: u64,
    pub pinned_bytes: u64,
    /// The most that the process has had of all three until then.
    most_bytes: u64,
    /// The heap's highest until the next sample, or in an answer until the end.
    pub later_heap_bytes: u64,
}

impl AroundSample {
    fn asked_bytes(&self) -> u64 {
        self.heap_bytes.saturating_add(self.mapped_bytes).saturating_add(self.pinned_bytes)
    }

    /// Resident, inside malloc's arenas, and in no block. Each of the two differences has other things
    /// in it too, as large blocks or stacks, so the smaller one holds.
    pub fn free_in_malloc_bytes(&self, reading: &super::ProcessReading) -> Option<u64> {
        let of_arenas = reading.arena_bytes?.saturating_sub(self.in_arena_bytes);
        Some(of_arenas.min(reading.anonymous_bytes.saturating_sub(self.asked_bytes())))
    }

    /// For a forked process: its private pages that it has not asked for, and that RSS has not gained.
    pub fn copied_bytes(&self, reading: &super::ProcessReading) -> Option<u64> {
        Some(reading.private_bytes?.saturating_sub(self.most_bytes.max(reading.gained_bytes)))
    }

    fn raise(&mut self, to: Self) {
        self.heap_bytes = self.heap_bytes.max(to.heap_bytes);
        self.in_arena_bytes = self.in_arena_bytes.max(to.in_arena_bytes);
        self.mapped_bytes = self.mapped_bytes.max(to.mapped_bytes);
        self.pinned_bytes = self.pinned_bytes.max(to.pinned_bytes);
        self.most_bytes = self.most_bytes.max(to.most_bytes);
    }
}

#[derive(Default, Serialize, Deserialize)]
struct InProcess {
    sample_times_ns: Vec<u64>,
    now: AroundSample,
    /// For the samples whose margin has begun.
    seen: Vec<AroundSample>,
}

impl InProcess {
    fn watch_for(&mut self, mut times_ns: Vec<u64>, now_ns: u64) {
        times_ns.retain(|it| *it >= now_ns || self.sample_times_ns.binary_search(it).is_ok());
        let old = std::mem::replace(&mut self.sample_times_ns, times_ns);
        for (time_ns, seen) in old.into_iter().zip(std::mem::take(&mut self.seen)) {
            if self.sample_times_ns.get(self.seen.len()) == Some(&time_ns) {
                self.seen.push(seen);
            } else if let Some(last) = self.seen.last_mut() {
                last.later_heap_bytes = last.later_heap_bytes.max(seen.later_heap_bytes);
            }
        }
    }

    fn reach(&mut self, time_ns: u64) {
        let waiting = self.sample_times_ns[self.seen.len()..].iter();
        let count = waiting
            .take_while(|&&sample_ns| sample_ns <= time_ns.saturating_add(MARGIN_NS))
            .count();
        let now = AroundSample { later_heap_bytes: self.now.heap_bytes, ..self.now };
        self.seen.extend(std::iter::repeat_n(now, count));
    }

    fn note_high(&mut self, time_ns: u64, mut high: AroundSample) {
        high.most_bytes = high.most_bytes.max(high.asked_bytes());
        self.now.most_bytes = high.most_bytes;
        if let Some(last) = self.seen.last_mut() {
            last.later_heap_bytes = last.later_heap_bytes.max(high.heap_bytes);
        }
        let latest_first = self.sample_times_ns.iter().zip(&mut self.seen).rev();
        let open = latest_first
            .take_while(|(sample_ns, _)| time_ns <= sample_ns.saturating_add(MARGIN_NS));
        open.for_each(|(_, seen)| seen.raise(high));
    }
}

#[derive(Default, Serialize, Deserialize)]
pub struct HostLevels {
    processes: Vec<InProcess>,
    /// Also processes without a sample are followed, as they may yet get one.
    expects_more: bool,
}

impl HostLevels {
    pub fn expecting_more() -> Self {
        Self { expects_more: true, ..Self::default() }
    }

    pub fn renumber_processes(&mut self, new: &Renumbering) {
        new.retain(&mut self.processes);
    }

    /// Takes the samples to watch for. New ones from before `now_ns` come too late.
    pub fn watch_for(&mut self, run: &Run, sampled: &Sampled, now_ns: u64) {
        // Of the images that have had a pid, each takes the samples from its start on.
        let mut next_starts_ns = BTreeMap::new();
        for (id, process) in run.processes.iter().enumerate().rev() {
            let Some(host) = sampled.host(process.host) else { continue };
            let Some(readings) = host.by_pid.get(&process.info.pid) else { continue };
            let until_ns =
                next_starts_ns.insert((process.host, process.info.pid), process.start_ns);
            let times_ns =
                readings.iter().map(|it| it.time_ns).chain(host.pss.as_ref().map(|it| it.time_ns));
            let own =
                times_ns.filter(|it| (process.start_ns..until_ns.unwrap_or(u64::MAX)).contains(it));
            let mut sample_times_ns: Vec<_> = own.collect();
            sample_times_ns.sort_unstable();
            sample_times_ns.dedup();
            grown(&mut self.processes, id, InProcess::default).watch_for(sample_times_ns, now_ns);
        }
    }

    /// `None` for a sample from before the process, or one of the next image's.
    pub fn around(&self, process: usize, sample_ns: u64) -> Option<AroundSample> {
        let InProcess { sample_times_ns, seen, .. } = self.processes.get(process)?;
        let from_then = seen.get(sample_times_ns.binary_search(&sample_ns).ok()?..)?;
        let later_heap_bytes = from_then.iter().map(|it| it.later_heap_bytes).max()?;
        Some(AroundSample { later_heap_bytes, ..from_then[0] })
    }

    fn sampled(&mut self, process: usize, time_ns: u64) -> Option<&mut InProcess> {
        let state = match self.expects_more {
            true => grown(&mut self.processes, process, InProcess::default),
            false => self.processes.get_mut(process).filter(|it| !it.sample_times_ns.is_empty())?,
        };
        state.reach(time_ns);
        Some(state)
    }
}

impl Observer for HostLevels {
    fn step(&mut self, &Step { process, change, .. }: &Step) {
        let is_counted = matches!(change.kind, Kind::Allocate | Kind::Free | Kind::Shrink);
        if is_counted
            && change.account.place() == Place::Host
            && let Some(state) = self.sampled(process, change.time_ns)
        {
            let now = &mut state.now;
            let level = match change.account.layer() {
                Some(Layer::Heap) => {
                    now.in_arena_bytes =
                        now.in_arena_bytes.wrapping_add_signed(change.arena_delta_bytes());
                    &mut now.heap_bytes
                }
                Some(Layer::Mmap) => &mut now.mapped_bytes,
                Some(Layer::Pinned) => &mut now.pinned_bytes,
                _ => return,
            };
            *level = level.wrapping_add_signed(change.delta_bytes);
            state.note_high(change.time_ns, state.now);
        }
    }

    fn burst(&mut self, burst: &Burst) {
        let Some(state) = self.sampled(burst.process, burst.time_ns()) else { return };
        let (now, arena_delta_bytes) =
            (&mut state.now, burst.changes.iter().map(Change::arena_delta_bytes).sum());
        let heap_bytes = now.heap_bytes.wrapping_add(burst.sums.rise_bytes);
        now.heap_bytes = now.heap_bytes.wrapping_add_signed(burst.sums.delta_bytes);
        now.in_arena_bytes = now.in_arena_bytes.wrapping_add_signed(arena_delta_bytes);
        state.note_high(burst.time_ns(), AroundSample { heap_bytes, ..state.now });
    }

    /// The end of a process that was killed is its last event, which may be long before its last sample.
    fn event(&mut self, process: usize, event: Event, _: &Change) {
        if event == Event::End {
            self.sampled(process, u64::MAX);
        }
    }
}
