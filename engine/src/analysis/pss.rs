//! A job's real host memory: the sum of its processes' proportional set sizes (PSS).
//!
//! PSS costs too much to read at every sample. Between two readings, the last one is adjusted by
//! the change in RSS. New anonymous pages count in full for their process, and pages of files count
//! once for the whole job.

use super::thinning::Reading;
use memhook_common::FastMap;
use memhook_format::note::ProcessSample;
use serde::{Deserialize, Serialize};

/// One process in one sample.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct ProcessReading {
    pub time_ns: u64,
    pub anonymous_bytes: u64,
    /// How much that has risen since its first sample.
    pub gained_bytes: u64,
    /// The address space of malloc's arenas.
    pub arena_bytes: Option<u64>,
    /// Anonymous pages that it has written and no other process has.
    pub private_bytes: Option<u64>,
}

impl Reading for ProcessReading {
    fn time_ns(&self) -> u64 {
        self.time_ns
    }

    fn figures(&self) -> impl Iterator<Item = Option<u64>> {
        [self.arena_bytes.and(Some(self.anonymous_bytes)), self.private_bytes].into_iter()
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct PssPeak {
    pub time_ns: u64,
    pub anonymous_bytes: u64,
    pub file_bytes: u64,
    pub shared_memory_bytes: u64,
    /// A part of the anonymous bytes, as last read.
    pub stack_bytes: u64,
    /// By pid, each with its occasional figures as last read.
    pub processes: Vec<(u32, ProcessReading)>,
}

impl PssPeak {
    pub fn bytes(&self) -> u64 {
        self.anonymous_bytes
            .saturating_add(self.file_bytes)
            .saturating_add(self.shared_memory_bytes)
    }
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Carried {
    last: ProcessReading,
    first_anonymous_bytes: u64,
    anonymous_share_bytes: u64,
    stack_bytes: u64,
}

/// What a job's processes mostly have in common: files, or shared memory.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Common {
    share_bytes: u64,
    /// The most that any one process had, when the shares were read.
    largest_bytes: u64,
}

impl Common {
    fn carried(self, largest_bytes: u64) -> u64 {
        self.share_bytes.saturating_add(largest_bytes).saturating_sub(self.largest_bytes)
    }
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct PssFollower {
    processes: FastMap<u32, Carried>,
    files: Common,
    shared_memory: Common,
    has_been_read: bool,
    last_bytes: u64,
    peak: PssPeak,
}

fn sum(values: impl Iterator<Item = u64>) -> u64 {
    values.fold(0, u64::saturating_add)
}

impl PssFollower {
    /// Gives each process's reading. A forked process begins with no page of its own.
    pub fn add(
        &mut self,
        time_ns: u64,
        samples: &[&ProcessSample],
        is_forked: impl Fn(u32) -> bool,
        is_whole_job: bool,
    ) -> Vec<ProcessReading> {
        let is_read = !samples.is_empty() && samples.iter().all(|it| it.pages.is_some());
        let old = std::mem::take(&mut self.processes);
        let (mut readings, mut shares) = (Vec::new(), [0u64; 2]);
        for sample in samples {
            let [anonymous_bytes, file_bytes, shared_bytes] =
                [sample.anonymous_bytes, sample.file_bytes, sample.shared_bytes]
                    .map(|it| it.unwrap_or(0));
            let mut carried = old.get(&sample.pid).copied().unwrap_or_else(|| {
                let inherited_bytes = if is_forked(sample.pid) { anonymous_bytes } else { 0 };
                let last =
                    ProcessReading { anonymous_bytes: inherited_bytes, ..Default::default() };
                Carried { last, first_anonymous_bytes: anonymous_bytes, ..Carried::default() }
            });
            let share = &mut carried.anonymous_share_bytes;
            *share =
                share.saturating_add(anonymous_bytes).saturating_sub(carried.last.anonymous_bytes);
            if let Some(pages) = sample.pages.filter(|_| is_read) {
                // Kernels before 5.3 give only the sum.
                let shared = pages.shared_memory_share_bytes.unwrap_or(0).min(pages.pss_bytes);
                let file = pages
                    .file_share_bytes
                    .unwrap_or(file_bytes / samples.len() as u64)
                    .min(pages.pss_bytes - shared);
                *share = pages.pss_bytes - shared - file;
                shares = [shares[0].saturating_add(file), shares[1].saturating_add(shared)];
                carried.stack_bytes = pages.stack_bytes.unwrap_or(carried.stack_bytes);
            }
            let private_bytes = sample.pages.and_then(|it| it.private_dirty_bytes);
            let reading = ProcessReading {
                time_ns,
                anonymous_bytes,
                gained_bytes: anonymous_bytes.saturating_sub(carried.first_anonymous_bytes),
                arena_bytes: sample.malloc_arena_bytes,
                private_bytes: private_bytes
                    .map(|it| it.saturating_sub(shared_bytes).min(anonymous_bytes)),
            };
            let (arena_bytes, private_bytes) = (
                reading.arena_bytes.or(carried.last.arena_bytes),
                reading.private_bytes.or(carried.last.private_bytes),
            );
            carried.last = ProcessReading { arena_bytes, private_bytes, ..reading };
            self.processes.insert(sample.pid, carried);
            readings.push(reading);
        }

        let largest = |figure: fn(&ProcessSample) -> Option<u64>| {
            samples.iter().filter_map(|it| figure(it)).max().unwrap_or(0)
        };
        let (file_bytes, shared_bytes) =
            (largest(|it| it.file_bytes), largest(|it| it.shared_bytes));
        if is_read {
            self.files = Common { share_bytes: shares[0], largest_bytes: file_bytes };
            self.shared_memory = Common { share_bytes: shares[1], largest_bytes: shared_bytes };
            self.has_been_read = true;
        }
        // When a process ends, the others' shares rise with no sign in their RSS.
        let least_bytes =
            if is_whole_job && !is_read { largest(|it| it.anonymous_bytes) } else { 0 };
        let mut now = PssPeak {
            time_ns,
            anonymous_bytes: sum(self.processes.values().map(|it| it.anonymous_share_bytes))
                .max(least_bytes),
            file_bytes: self.files.carried(file_bytes),
            shared_memory_bytes: self.shared_memory.carried(shared_bytes),
            stack_bytes: sum(self.processes.values().map(|it| it.stack_bytes)),
            processes: Vec::new(),
        };
        self.last_bytes = now.bytes();
        if now.bytes() >= self.peak.bytes() {
            now.processes.extend(self.processes.iter().map(|(&pid, it)| (pid, it.last)));
            self.peak = now;
        }
        readings
    }

    pub fn last_and_peak_bytes(&self) -> Option<[u64; 2]> {
        self.has_been_read.then(|| [self.last_bytes, self.peak.bytes()])
    }

    /// `None` if the kernel tells no shares, or an earlier release took the samples.
    pub fn peak(self) -> Option<PssPeak> {
        self.has_been_read.then_some(self.peak)
    }
}
