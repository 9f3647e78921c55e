//! What the reader of the page can choose from: all processes, a rank, or one process.

use crate::units::shortened;
use crate::views::summary::{Entry, Summary, short_command};
use std::cmp::Reverse;
use std::collections::BTreeMap;

/// Each costs replays and a share of the page.
const MAX_PARTS: usize = 64;
const MAX_GPUS: usize = 16;
const MAX_HOST_DEVICES: usize = 4;

pub struct Part {
    pub name: String,
    pub processes: Vec<usize>,
}

/// Ranks, then processes. Of too many, those in trouble and the fullest stay.
pub fn parts(whole: &Summary) -> Vec<Part> {
    let (run, outcomes) = (whole.run, &whole.replayed.outcomes);
    let present: Vec<usize> = outcomes
        .iter()
        .filter(|(_, outcome)| outcome.end_ns >= whole.request.from_ns)
        .map(|(&process, _)| process)
        .collect();
    if outcomes.len() < 2 {
        return Vec::new();
    }
    let mut ranks = BTreeMap::<u32, Vec<usize>>::new();
    for &process in &present {
        if let Some(rank) = run.processes[process].rank() {
            ranks.entry(rank).or_default().push(process);
        }
    }
    ranks.retain(|_, processes| processes.len() < present.len());
    let mut parts: Vec<_> = ranks
        .iter()
        .map(|(rank, processes)| Part {
            name: format!("rank {rank}"),
            processes: processes.clone(),
        })
        .collect();
    for &id in &present {
        let process = &run.processes[id];
        if process.rank().and_then(|rank| ranks.get(&rank)).is_none_or(|rank| rank.len() > 1) {
            let command = shortened(&short_command(process), 50);
            let name = format!("process {}: {command}", process.info.pid);
            parts.push(Part { name, processes: vec![id] });
        }
    }
    let mut order: Vec<_> = (0..parts.len()).collect();
    order.sort_by_cached_key(|&at| {
        let fullest = parts[at].processes.iter().map(|&process| importance(whole, process)).max();
        Reverse((fullest.is_some_and(|fullest| fullest.0), at < ranks.len(), fullest))
    });
    order.truncate(MAX_PARTS);
    let kept = parts.into_iter().enumerate().filter(|(at, _)| order.contains(at));
    kept.map(|(_, part)| part).collect()
}

/// Whether it ran into trouble, whether it used a GPU, and its peak there.
pub fn importance(whole: &Summary, process: usize) -> (bool, bool, u64) {
    let has_failed =
        whole.replayed.outcomes[&process].failures.iter().any(|failure| !failure.is_recovered);
    let headline = whole.headline_of(process);
    (
        has_failed || whole.run.processes[process].ended().is_bad(),
        headline.as_ref().is_some_and(|entry| entry.account.is_on_gpu()),
        headline.map_or(0, |entry| entry.figures.peak_bytes),
    )
}

/// The accounts of one device.
pub struct Device {
    pub name: String,
    pub layers: Vec<Entry>,
    /// Of too many devices, only the fullest and any that ran out are drawn.
    pub is_drawn: bool,
}

impl Device {
    /// The layer that the device stands for, or else its fullest.
    pub fn headline(&self) -> &Entry {
        let rank = |entry: &&Entry| {
            let peak_bytes = entry.figures.peak_bytes;
            (entry.account.is_headline() && peak_bytes > 0, peak_bytes)
        };
        self.layers.iter().rev().max_by_key(rank).expect("a device has a layer")
    }
}

/// GPUs first.
pub fn devices(summary: &Summary) -> Vec<Device> {
    let (run, mut devices) = (summary.run, Vec::<Device>::new());
    for entry in summary.entries() {
        match devices.last_mut() {
            Some(last) if last.layers[0].account.is_on_device_of(&entry.account) => {
                last.layers.push(entry)
            }
            _ => {
                let name = match (run.hosts.len(), &entry.account) {
                    (1, account) => account.device.clone(),
                    (_, account) => format!("{} {}", run.hosts[account.host], account.device),
                };
                devices.push(Device { name, layers: vec![entry], is_drawn: false });
            }
        }
    }
    devices.sort_by_key(|device| !device.headline().account.is_on_gpu());
    let (failed, featured) = (summary.out_of_memory(), summary.featured_account());
    for (is_gpu, limit) in [(true, MAX_GPUS), (false, MAX_HOST_DEVICES)] {
        let mut alike: Vec<_> = devices.iter_mut().collect();
        alike.retain(|device| device.headline().account.is_on_gpu() == is_gpu);
        alike.sort_by_key(|device| {
            let Entry { account, figures, .. } = device.headline();
            let has_failed = failed.as_ref().is_some_and(|it| it.account.is_on_device_of(account));
            let is_featured = device.layers.iter().any(|entry| entry.id == featured);
            Reverse((has_failed, is_featured, figures.peak_bytes))
        });
        alike.into_iter().take(limit).for_each(|device| device.is_drawn = true);
    }
    devices
}
