//! Small questions, each of which one command asks for its own ends.

use super::selection::Selection;
use crate::analysis::{MappedAtHeapPeaks, MappedFiles};
use crate::names::Key;
use crate::replay::{Account, Change, Detail, Kind, Observer, Stacks, Step};
use anyhow::Result;
use memhook_format::note::Note;
use memhook_format::record::Layer;
use std::collections::BTreeMap;

/// The notes that let a pack name all its frames and lines elsewhere, and the warnings.
pub fn portable_notes(selection: &Selection) -> Result<(Vec<Note>, Vec<String>)> {
    let (pass, mut namer) = (selection.pass(Detail::of(Stacks::Whole), || ())?, selection.namer());
    selection.processes().iter().for_each(|&process| namer.resolve_all(pass.of(process)));
    Ok((namer.to_notes(), pass.warnings(&namer)))
}

pub struct MeasuredPeak {
    pub account: Account,
    pub peak_bytes: u64,
    /// For a heap: what its host had mapped at that peak.
    pub mapped: MappedFiles,
    pub warnings: Vec<String>,
}

/// The default account's peak. `file_sizes_bytes` are those of the files to look for among the mappings.
pub fn measured_peak(selection: &Selection, file_sizes_bytes: &[u64]) -> Result<MeasuredPeak> {
    let new = || selection.past().is_none().then(|| MappedAtHeapPeaks::new(file_sizes_bytes));
    let pass = selection.pass_for_default(Detail::default(), new)?;
    let id = pass.default_account()?;
    let account = pass.replayed.accounts.list[id].clone();
    let mapped = pass.observer.as_ref().filter(|_| account.layer == Some(Layer::Heap));
    let mapped = mapped.map(|it| it.of_host(account.host));
    let (peak_bytes, warnings) = (pass.totals.of(id).peak_bytes, pass.warnings(&selection.namer()));
    Ok(MeasuredPeak { account, peak_bytes, mapped: mapped.unwrap_or_default(), warnings })
}

/// Each change with its process and account, for a log that is known to be small.
#[derive(Default)]
struct Changes(Vec<(usize, usize, Change)>);

impl Observer for Changes {
    fn step(&mut self, step: &Step) {
        if matches!(step.change.kind, Kind::Allocate | Kind::Free | Kind::Abandon) {
            self.0.push((step.process, step.account, *step.change));
        }
    }
}

#[derive(Clone, Copy, Default)]
pub struct RangeSums {
    pub allocated_bytes: u64,
    pub left_bytes: u64,
}

/// What was allocated in each range, by its path and the layer's name.
pub fn range_sums(selection: &Selection) -> Result<BTreeMap<(String, String), RangeSums>> {
    let pass = selection.pass(Key::Range.detail(), Changes::default)?;
    let mut sums = BTreeMap::<_, RangeSums>::new();
    for &(process, account, change) in &pass.observer.0 {
        let origins = pass.replayed.origins(process);
        let path = origins.range_path(origins.origins.get(change.origin).range);
        let sum = sums
            .entry((path, pass.replayed.accounts.list[account].layer_name.clone()))
            .or_default();
        match change.kind {
            Kind::Allocate => sum.allocated_bytes += change.delta_bytes.unsigned_abs(),
            Kind::Abandon => sum.left_bytes += change.delta_bytes.unsigned_abs(),
            _ => {}
        }
    }
    Ok(sums)
}

/// A device of an imported step, with its allocators added up.
#[derive(Default)]
pub struct DeviceTimeline {
    pub peak_bytes: u64,
    pub end_bytes: u64,
    pub rows: Vec<DeviceChange>,
}

pub struct DeviceChange {
    pub time_ns: u64,
    pub total_bytes: u64,
    pub delta_bytes: i64,
    pub name: String,
    pub allocator: String,
}

/// By the device's name, as TensorFlow spells it.
pub fn device_timelines(selection: &Selection) -> Result<BTreeMap<String, DeviceTimeline>> {
    let (run, mut namer) = (selection.run, selection.namer());
    let pass = selection.pass(Detail::of(Stacks::Lines), Changes::default)?;
    let mut devices = BTreeMap::<_, DeviceTimeline>::new();
    for &(process, account, change) in
        pass.observer.0.iter().filter(|it| it.2.kind != Kind::Abandon)
    {
        let account = &pass.replayed.accounts.list[account];
        let task =
            if run.hosts.len() > 1 { format!("/{}", run.hosts[account.host]) } else { "".into() };
        let device = devices.entry(format!("{task}/{}", account.device)).or_default();
        device.end_bytes = device.end_bytes.saturating_add_signed(change.delta_bytes);
        device.peak_bytes = device.peak_bytes.max(device.end_bytes);
        device.rows.push(DeviceChange {
            time_ns: change.time_ns,
            total_bytes: device.end_bytes,
            delta_bytes: change.delta_bytes,
            name: namer.label(pass.of(process), change.origin, Key::Line).name,
            allocator: account.layer_name.clone(),
        });
    }
    Ok(devices)
}
