//! Follows each host's file mappings, to tell what they were when its heap peaked. A log does not
//! name the file behind a mapping, so a weight file is known by its exact size.

use crate::replay::{Kind, Observer, Step};
use memhook_common::grown;
use memhook_format::record::Layer;
use std::collections::BTreeMap;

/// What a host has mapped.
#[derive(Clone, Copy, Default)]
pub struct MappedFiles {
    /// Of the files that were asked about, each counted once.
    pub wanted_bytes: u64,
    pub all_bytes: u64,
}

pub struct MappedAtHeapPeaks<'a> {
    file_sizes_bytes: &'a [u64],
    hosts: Vec<Host>,
}

#[derive(Default)]
struct Host {
    /// What is left of each mapping of a weight file, by the file's size, then by process and key.
    weight_mappings: BTreeMap<u64, BTreeMap<(usize, u64), u64>>,
    now: MappedFiles,
    heap_peak_bytes: u64,
    at_peak: MappedFiles,
}

impl<'a> MappedAtHeapPeaks<'a> {
    pub fn new(file_sizes_bytes: &'a [u64]) -> Self {
        Self { file_sizes_bytes, hosts: Vec::new() }
    }

    pub fn of_host(&self, host: usize) -> MappedFiles {
        self.hosts.get(host).map(|host| host.at_peak).unwrap_or_default()
    }
}

impl Host {
    /// Mappings of one file share their memory, so no more count than there are files of the size.
    fn recount(&mut self, file_sizes_bytes: &[u64]) {
        let of_sizes = self.weight_mappings.iter().map(|(size_bytes, mappings)| {
            let file_count = file_sizes_bytes.iter().filter(|size| *size == size_bytes).count();
            let mut left_bytes: Vec<_> = mappings.values().collect();
            left_bytes.sort();
            left_bytes.into_iter().rev().take(file_count).sum::<u64>()
        });
        self.now.wanted_bytes = of_sizes.sum();
    }
}

impl Observer for MappedAtHeapPeaks<'_> {
    fn step(&mut self, step: &Step) {
        let (account, change) = (&step.accounts.list[step.account], step.change);
        let host = grown(&mut self.hosts, account.host, Host::default);
        if account.layer == Some(Layer::Heap) && step.total_bytes > host.heap_peak_bytes {
            (host.heap_peak_bytes, host.at_peak) = (step.total_bytes, host.now);
        }
        if account.layer != Some(Layer::File) {
            return;
        }
        host.now.all_bytes = step.total_bytes;
        let (mapping, bytes) = ((step.process, change.key), change.delta_bytes.unsigned_abs());
        match change.kind {
            Kind::Allocate if self.file_sizes_bytes.contains(&bytes) => {
                host.weight_mappings.entry(bytes).or_default().insert(mapping, bytes);
            }
            Kind::Free | Kind::Shrink => {
                for mappings in host.weight_mappings.values_mut() {
                    mappings.entry(mapping).and_modify(|left_bytes| *left_bytes -= bytes);
                    mappings.retain(|_, left_bytes| *left_bytes > 0);
                }
            }
            Kind::Abandon => {
                for mappings in host.weight_mappings.values_mut() {
                    mappings.retain(|&(process, _), _| process != step.process);
                }
            }
            _ => return,
        }
        host.recount(self.file_sizes_bytes);
    }
}
