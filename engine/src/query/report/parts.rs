//! Which parts a report has, and which devices it draws.

use super::data::{DeviceLayers, Part};
use crate::query::accounts;
use crate::query::selection::Selection;
use crate::query::summary::{AccountSummary, Summary, SummaryOptions, Verdict, summary};
use crate::run::Run;
use anyhow::Result;
use std::cmp::Reverse;
use std::collections::BTreeMap;

/// Each costs a share of the page.
const MAX_PARTS: usize = 64;
const MAX_GPUS: usize = 16;
const MAX_HOST_DEVICES: usize = 4;

/// The whole, the ranks, then the processes, each with its own processes. Of too many, those in
/// trouble and the fullest stay, which takes a first look at the run.
pub fn choose(selection: &Selection) -> Result<Vec<(Part, Vec<usize>)>> {
    let (run, all, from_ns) = (selection.run, selection.processes(), selection.request.from_ns);
    let mut parts = if all.len() > 1 && selection.past().is_none() {
        ranks_and_processes(run, all)
    } else {
        Vec::new()
    };
    if parts.len() > MAX_PARTS || (!parts.is_empty() && from_ns > 0) {
        let whole = summary(selection, SummaryOptions::default())?;
        let present = whole.processes.iter().filter(|process| process.end_ns >= from_ns);
        let importance: BTreeMap<_, _> = present.map(|it| (it.id, it.importance())).collect();
        parts = ranks_and_processes(run, &Vec::from_iter(importance.keys().copied()));
        let mut order: Vec<_> = (0..parts.len()).collect();
        order.sort_by_cached_key(|&at| {
            let (part, processes) = &parts[at];
            let most =
                processes.iter().map(|process| importance[process]).max().unwrap_or_default();
            Reverse((most.0, matches!(part, Part::Rank(_)), most.1))
        });
        order.truncate(MAX_PARTS);
        order.sort_unstable();
        parts = order.into_iter().map(|at| parts[at].clone()).collect();
    }
    parts.insert(0, (Part::Whole, all.to_vec()));
    Ok(parts)
}

fn ranks_and_processes(run: &Run, processes: &[usize]) -> Vec<(Part, Vec<usize>)> {
    let mut ranks = BTreeMap::<u32, Vec<usize>>::new();
    for &process in processes {
        if let Some(rank) = run.processes[process].rank() {
            ranks.entry(rank).or_default().push(process);
        }
    }
    ranks.retain(|_, members| members.len() < processes.len());
    let mut images = BTreeMap::<usize, Vec<usize>>::new();
    for &process in processes {
        let later = std::iter::successors(Some(process), |&image| run.processes[image].successor);
        images.entry(later.last().unwrap_or(process)).or_default().push(process);
    }
    images.retain(|_, members| {
        members.len() < processes.len() && !ranks.values().any(|it| it == members)
    });
    let singles = images.into_iter().map(|(last, members)| (Part::Process(last), members));
    ranks.into_iter().map(|(rank, members)| (Part::Rank(rank), members)).chain(singles).collect()
}

pub fn devices(summary: &Summary) -> Vec<DeviceLayers> {
    let (all, mut devices, mut start) = (&summary.accounts, Vec::new(), 0);
    for layers in all.chunk_by(|a, b| a.account.is_on_device_of(&b.account)) {
        let main =
            start + accounts::main(&AccountSummary::candidates(layers)).map_or(0, |it| it.id);
        devices.push(DeviceLayers { layers: start..start + layers.len(), main, is_drawn: false });
        start += layers.len();
    }
    devices.sort_by_key(|device| !all[device.main].account.is_on_gpu());
    let featured = summary.featured.as_ref().map(|featured| &featured.account);
    let failed = match &summary.verdict {
        Some(Verdict::OutOfMemory(found, _)) => Some(&found.account),
        _ => None,
    };
    for (is_gpu, limit) in [(true, MAX_GPUS), (false, MAX_HOST_DEVICES)] {
        let mut alike: Vec<_> = devices.iter_mut().collect();
        alike.retain(|device| all[device.main].account.is_on_gpu() == is_gpu);
        alike.sort_by_key(|device| {
            let AccountSummary { account, figures, .. } = &all[device.main];
            let is_here =
                [failed, featured].map(|it| it.is_some_and(|it| it.is_on_device_of(account)));
            Reverse((is_here, figures.peak_bytes))
        });
        alike.into_iter().take(limit).for_each(|device| device.is_drawn = true);
    }
    devices
}
