//! The chunks of a sampler's file. Each decodes without any other.
//!
//! A sample is a list of values, and is stored as how that differs from the one before:
//!
//! ```text
//! the number of values; the number that changed; then for each of those
//!     unchanged values skipped << 2 | unit     its step in that unit, zigzag-coded
//! ```
//!
//! A figure that follows from others is listed less what they predict, so that it seldom changes.

use crate::chunk::{ChunkId, Malformed};
use crate::note::{GpuSample, PageSample, PowerRails, ProcessSample, Sample};
use crate::number::{self, Checksum, MAX_NUMBER_BYTES, unzigzag, zigzag};

/// As powers of two: a byte, a page, and the two sizes in which GPUs hand out memory.
const UNIT_SHIFTS: [u32; 4] = [0, 12, 16, 21];
const MAX_VALUES: usize = 1 << 20;

pub struct SampleEncoder {
    chunk: Vec<u8>,
    checksum: Checksum,
    previous: Vec<u64>,
}

impl SampleEncoder {
    pub fn new(id: ChunkId) -> Self {
        Self { chunk: Vec::new(), checksum: id.checksum_seed(), previous: Vec::new() }
    }

    pub fn chunk(&self) -> &[u8] {
        &self.chunk
    }

    /// The word that makes everything so far part of a journal slot.
    pub fn published_word(&self) -> u64 {
        crate::journal::published_word(self.chunk.len(), self.checksum)
    }

    pub fn append(&mut self, sample: &Sample) {
        let values = values_of(sample);
        self.previous.resize(values.len(), 0);
        let steps =
            values.iter().zip(&self.previous).map(|(new, old)| new.wrapping_sub(*old) as i64);
        let changes: Vec<_> = steps.enumerate().filter(|&(_, step)| step != 0).collect();
        self.put(values.len() as u64);
        self.put(changes.len() as u64);
        let mut next = 0;
        for (position, step) in changes {
            let unit = UNIT_SHIFTS.partition_point(|&shift| shift <= step.trailing_zeros()) - 1;
            self.put(((position - next) << 2 | unit) as u64);
            self.put(zigzag(step >> UNIT_SHIFTS[unit]));
            next = position + 1;
        }
        self.previous = values;
    }

    fn put(&mut self, value: u64) {
        let mut bytes = [0; MAX_NUMBER_BYTES];
        let length = number::put(&mut bytes, 0, value);
        self.chunk.extend(&bytes[..length]);
        self.checksum.add(value);
    }
}

#[derive(Default)]
pub struct SampleDecoder {
    at: usize,
    values: Vec<u64>,
}

impl SampleDecoder {
    /// `None` at the end of the chunk.
    pub fn next(&mut self, chunk: &[u8]) -> Option<Result<Sample, Malformed>> {
        (self.at < chunk.len()).then(|| self.decode(chunk).ok_or(Malformed))
    }

    fn decode(&mut self, chunk: &[u8]) -> Option<Sample> {
        let mut take = || number::take(chunk, &mut self.at);
        self.values.resize(Some(take()? as usize).filter(|&count| count <= MAX_VALUES)?, 0);
        let mut values = self.values.iter_mut();
        for _ in 0..take()? {
            let (head, step) = (take()? as usize, unzigzag(take()?));
            let value = values.nth(head >> 2)?;
            *value = value.wrapping_add(step << UNIT_SHIFTS[head & 3]);
        }
        Values(&self.values).sample()
    }
}

fn sum(figures: impl IntoIterator<Item = Option<u64>>) -> u64 {
    figures.into_iter().flatten().fold(0, u64::wrapping_add)
}

fn less(figure: Option<u64>, predicted: u64) -> Option<u64> {
    figure.map(|figure| figure.wrapping_sub(predicted))
}

fn plus(figure: Option<u64>, predicted: u64) -> Option<u64> {
    less(figure, predicted.wrapping_neg())
}

/// A value with a bit for each figure that is known, and then the figures.
fn push_figures(values: &mut Vec<u64>, figures: &[Option<u64>]) {
    values
        .push(figures.iter().rev().fold(0, |bits, figure| bits << 1 | u64::from(figure.is_some())));
    values.extend(figures.iter().map(|figure| figure.unwrap_or(0)));
}

fn values_of(Sample { monotonic_ns, processes, gpus, rails }: &Sample) -> Vec<u64> {
    let mut values = vec![*monotonic_ns, rails.is_some().into()];
    if let Some(PowerRails { gpu_mw, cpu_mw, cpu_and_gpu_mw, total_mw }) = *rails {
        push_figures(&mut values, &[gpu_mw, cpu_mw, cpu_and_gpu_mw, total_mw]);
    }
    values.push(gpus.len() as u64);
    for gpu in gpus {
        values.extend([gpu.is_mig_instance.into(), gpu.uuid.len() as u64]);
        let word =
            |bytes: &[u8]| bytes.iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte));
        values.extend(gpu.uuid.as_bytes().chunks(8).map(word));
        values.push(gpu.processes.len() as u64);
        values.extend(gpu.processes.iter().flat_map(|&(pid, bytes)| [pid.into(), bytes]));
        let of_others = less(gpu.used_bytes, sum(gpu.processes.iter().map(|it| Some(it.1))));
        push_figures(
            &mut values,
            &[of_others, plus(gpu.free_bytes, sum([gpu.used_bytes])), gpu.power_mw],
        );
    }
    values.push(processes.len() as u64);
    for process in processes {
        values.push(process.pid.into());
        let parts @ [anonymous, file, shared] =
            [process.anonymous_bytes, process.file_bytes, process.shared_bytes];
        let rest = less(process.rss_bytes, sum(parts));
        push_figures(&mut values, &[anonymous, file, shared, rest, process.cgroup_limit_bytes]);
    }
    let fixed_count = values.len();
    for ProcessSample { pages, malloc_arena_bytes, .. } in processes {
        let figures = pages.map(|it| {
            let (file, shared) = (it.file_share_bytes, it.shared_memory_share_bytes);
            [Some(it.pss_bytes), file, shared, it.private_dirty_bytes, it.stack_bytes]
        });
        let figures: [_; 5] = figures.unwrap_or_default();
        push_figures(&mut values, &[&figures[..], &[*malloc_arena_bytes]].concat());
    }
    if values[fixed_count..].iter().all(|&value| value == 0) {
        values.truncate(fixed_count);
    }
    values
}

/// Undoes `values_of`. Values beyond those that it knows are from a later release.
struct Values<'a>(&'a [u64]);

impl Values<'_> {
    fn take(&mut self) -> Option<u64> {
        self.0.split_off_first().copied()
    }

    fn figures<const COUNT: usize>(&mut self) -> Option<[Option<u64>; COUNT]> {
        let (bits, figures) = (self.take()?, self.0.split_off(..COUNT)?);
        Some(std::array::from_fn(|at| (bits >> at & 1 == 1).then_some(figures[at])))
    }

    fn list<T>(&mut self, item: impl Fn(&mut Self) -> Option<T>) -> Option<Vec<T>> {
        let count = self.take()?;
        let mut items = Vec::with_capacity(self.0.len().min(count as usize));
        for _ in 0..count {
            items.push(item(self)?);
        }
        Some(items)
    }

    fn sample(&mut self) -> Option<Sample> {
        let (monotonic_ns, mut rails) = (self.take()?, None);
        if self.take()? != 0 {
            let [gpu_mw, cpu_mw, cpu_and_gpu_mw, total_mw] = self.figures()?;
            rails = Some(PowerRails { gpu_mw, cpu_mw, cpu_and_gpu_mw, total_mw });
        }
        let (gpus, mut processes) = (self.list(Self::gpu)?, self.list(Self::process)?);
        processes.iter_mut().for_each(|process| self.occasional_figures(process));
        Some(Sample { monotonic_ns, processes, gpus, rails })
    }

    fn occasional_figures(&mut self, process: &mut ProcessSample) {
        let [pss, file, shared, private_dirty_bytes, stack_bytes, arenas] =
            self.figures().unwrap_or_default();
        process.malloc_arena_bytes = arenas;
        process.pages = pss.map(|pss_bytes| PageSample {
            pss_bytes,
            file_share_bytes: file,
            shared_memory_share_bytes: shared,
            private_dirty_bytes,
            stack_bytes,
        });
    }

    fn gpu(&mut self) -> Option<GpuSample> {
        let (is_mig_instance, uuid_bytes) = (self.take()? != 0, self.take()? as usize);
        let words = self.0.split_off(..uuid_bytes.div_ceil(8))?;
        let mut uuid: Vec<_> = words.iter().flat_map(|word| word.to_le_bytes()).collect();
        uuid.truncate(uuid_bytes);
        let processes = self.list(|values| Some((values.take()? as u32, values.take()?)))?;
        let [of_others, in_all, power_mw] = self.figures()?;
        let used_bytes = plus(of_others, sum(processes.iter().map(|it| Some(it.1))));
        let (uuid, free_bytes) = (String::from_utf8(uuid).ok()?, less(in_all, sum([used_bytes])));
        Some(GpuSample { uuid, is_mig_instance, used_bytes, free_bytes, power_mw, processes })
    }

    fn process(&mut self) -> Option<ProcessSample> {
        let pid = self.take()? as u32;
        let [anonymous_bytes, file_bytes, shared_bytes, rest, cgroup_limit_bytes] =
            self.figures()?;
        let rss_bytes = plus(rest, sum([anonymous_bytes, file_bytes, shared_bytes]));
        Some(ProcessSample {
            pid,
            rss_bytes,
            anonymous_bytes,
            file_bytes,
            shared_bytes,
            cgroup_limit_bytes,
            ..ProcessSample::default()
        })
    }
}
