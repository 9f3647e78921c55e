//! Finds the lines, or the rows under another key, whose live bytes keep growing. Origins are named as
//! they turn up, so one pass does.
//!
//! A line is read at each of its allocations. A tensor's role and module become known only later, and
//! rise and fall within each step, so those rows are read as each forward pass begins.

use super::series::{Reading, Series};
use crate::log::LocalAccount;
use crate::names::{Key, Label, Namer, ProcessOrigins};
use crate::replay::{Change, Event, Interner, Kind, Observer, Origins, Step};
use crate::run::Run;
use memhook_common::{FastMap, grown};
use memhook_format::record::{Layer, Phase};
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;

/// What `Growth` needs to know of an origin.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct NamedOrigin {
    series: u32,
    line: u32,
    is_own_code: bool,
    is_import: bool,
    is_realloc: bool,
    /// It is a driver block that a framework has asked for.
    is_for_framework: bool,
}

#[derive(Default, Serialize, Deserialize)]
struct InProcess {
    origins: Vec<NamedOrigin>,
    labels: Interner<Label>,
    /// The label and the account of each series.
    series_ids: Interner<(u32, LocalAccount)>,
    series: Vec<Series>,
    /// The `driver` accounts of the devices that have tensors.
    under_tensors: Vec<LocalAccount>,
    now: Reading,
    last_line: u32,
    /// The series and size of the last change, if it was a free.
    last_free: Option<(u32, u64)>,
    /// The first sign of life after the own code's last allocation, as when an interpreter shuts down.
    work_end_ns: Option<u64>,
    /// For a key of tensors: each live one's series and bytes, by its serial number.
    tensors: FastMap<u64, (u32, i64)>,
    /// Once such a process has had a forward pass: the series that have held anything since the last.
    to_read: Option<BTreeSet<u32>>,
}

impl InProcess {
    #[inline(always)]
    fn count_work(&mut self, origin: NamedOrigin, time_ns: u64) {
        if origin.is_own_code {
            self.now.work += 1;
            self.now.switches +=
                u64::from(std::mem::replace(&mut self.last_line, origin.line) != origin.line);
            self.work_end_ns = None;
        } else if self.now.work > 0 {
            self.work_end_ns.get_or_insert(time_ns);
        }
    }

    /// With no origin, the tensor is freed.
    fn move_tensor(&mut self, serial: u64, origin: Option<u32>, bytes: Option<i64>, time_ns: u64) {
        let old = self.tensors.remove(&serial).inspect(|&(series, bytes)| {
            let series = &mut self.series[series as usize];
            series.live = [series.live[0] - bytes, series.live[1] - 1];
            series.note_release(time_ns);
        });
        let Some((origin, bytes)) = origin.zip(bytes.or(old.map(|old| old.1))) else { return };
        let id = self.origins[origin as usize].series;
        let series = &mut self.series[id as usize];
        series.live = [series.live[0] + bytes, series.live[1] + 1];
        self.tensors.insert(serial, (id, bytes));
        match &mut self.to_read {
            Some(to_read) => _ = to_read.insert(id),
            None if old.is_none() => {
                series.read(Reading { bytes: (series.live[0] - bytes) as u64, ..self.now })
            }
            None => {}
        }
    }

    fn read_before_pass(&mut self, time_ns: u64) {
        let to_read = self.to_read.get_or_insert_with(|| {
            self.series.iter_mut().for_each(Series::start_over);
            (0..self.series.len() as u32).collect()
        });
        to_read.retain(|&id| {
            let series = &mut self.series[id as usize];
            series.read(Reading { bytes: series.live[0] as u64, time_ns, ..self.now });
            series.live[0] > 0
        });
    }
}

pub struct GrowingLine<'a> {
    pub label: &'a Label,
    pub account: LocalAccount,
    pub bytes: u64,
    pub blocks: u64,
    pub bytes_per_second: u64,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Growth {
    key: Key,
    processes: Vec<InProcess>,
}

impl Growth {
    pub fn by(key: Key) -> Self {
        Self { key, processes: Vec::new() }
    }

    pub fn key(&self) -> Key {
        self.key
    }

    /// The replay must keep what the key needs, and at least `Stacks::Lines`.
    pub fn observer<'a>(&'a mut self, run: &'a Run, namer: &'a mut Namer) -> impl Observer {
        GrowthObserver { key: self.key, processes: &mut self.processes, run, namer }
    }

    pub fn growing(&self, process: usize) -> impl Iterator<Item = GrowingLine<'_>> {
        self.processes.get(process).into_iter().flat_map(|state| {
            let all = state.series.iter().zip(state.series_ids.values());
            all.filter_map(|(series, &(line, account))| {
                let bytes_per_second = series.rate(state.now, state.work_end_ns)?;
                let ([bytes, blocks], label) = (series.highest(), state.labels.get(line));
                Some(GrowingLine { label, account, bytes, blocks, bytes_per_second })
            })
        })
    }
}

struct GrowthObserver<'a> {
    key: Key,
    processes: &'a mut Vec<InProcess>,
    run: &'a Run,
    namer: &'a mut Namer,
}

impl Observer for GrowthObserver<'_> {
    fn meet_origins(&mut self, process: usize, origins: &Origins) {
        let (state, namer) = (grown(self.processes, process, InProcess::default), &mut *self.namer);
        let of = ProcessOrigins { run: self.run, process, origins };
        for id in state.origins.len() as u32..origins.origins.values().len() as u32 {
            let (origin, line) =
                (origins.origins.get(id), state.labels.id(namer.label(of, id, Key::Line)));
            let label = if self.key == Key::Line {
                line
            } else {
                state.labels.id(namer.label(of, id, self.key))
            };
            state.origins.push(NamedOrigin {
                series: state.series_ids.id((label, origin.account)),
                line,
                // With no stacks there is only one line, and all work is the program's.
                is_own_code: origin.stack == 0 || namer.is_own_code(of, id),
                is_import: namer.is_import(of, id),
                is_realloc: ["realloc", "reallocarray", "mremap"]
                    .contains(&origins.names.get(origin.api).as_str()),
                is_for_framework: origin.account.layer() == Some(Layer::Driver)
                    && ["PyTorch", "TensorFlow"]
                        .contains(&namer.label(of, id, Key::Library).name.as_str()),
            });
        }
        state.series.resize_with(state.series_ids.values().len(), Series::default);
    }

    fn renumber_origins(&mut self, process: usize, _: &mut dyn FnMut(u32) -> u32) {
        grown(self.processes, process, InProcess::default).origins.clear();
    }

    #[inline(always)]
    fn step(&mut self, &Step { process, change, .. }: &Step) {
        if !matches!(change.kind, Kind::Allocate | Kind::Free | Kind::Shrink) {
            return;
        }
        let state = &mut self.processes[process];
        let origin = state.origins[change.origin as usize];
        if self.key.is_of_tensors() && change.account.is_framework() {
            state.now.time_ns = change.time_ns;
            if change.kind == Kind::Free {
                return state.move_tensor(change.key, None, None, change.time_ns);
            }
            state.count_work(origin, change.time_ns);
            let bytes = Some(change.delta_bytes);
            return state.move_tensor(change.key, Some(change.origin), bytes, change.time_ns);
        }
        let series = &mut state.series[origin.series as usize];
        let before_bytes = series.live[0] as u64;
        series.live = [series.live[0] + change.delta_bytes, series.live[1] + change.delta_blocks()];
        state.now.time_ns = change.time_ns;
        if change.kind != Kind::Allocate {
            state.last_free = Some((origin.series, change.delta_bytes.unsigned_abs()));
            return series.note_release(change.time_ns);
        }
        state.count_work(origin, change.time_ns);
        let driver = change.account.with_layer(Layer::Driver);
        if change.account.is_framework() && !state.under_tensors.contains(&driver) {
            state.under_tensors.push(driver);
        }
        // The free before a realloc is the same block, which has not gone.
        let moved =
            state.last_free.take().filter(|free| origin.is_realloc && free.0 == origin.series);
        // A framework's cache grows on whichever line next needs room. Its tensors tell the truth.
        let is_cache = origin.is_for_framework && state.under_tensors.contains(&driver);
        if !origin.is_import && !is_cache {
            let bytes = before_bytes + moved.map_or(0, |(_, bytes)| bytes);
            state.series[origin.series as usize].read(Reading { bytes, ..state.now });
        }
    }

    fn event(&mut self, process: usize, event: Event, change: &Change) {
        let (state, has_tensors) = (&mut self.processes[process], self.key.is_of_tensors());
        match event {
            Event::End => state.now.time_ns = change.time_ns,
            Event::Relabel if has_tensors => {
                state.move_tensor(change.key, Some(change.origin), None, change.time_ns)
            }
            Event::PhaseBegin(Phase::Forward) if has_tensors => {
                state.read_before_pass(change.time_ns)
            }
            _ => {}
        }
    }

    fn open_window(&mut self, _: u64) {
        self.processes.iter_mut().flat_map(|state| &mut state.series).for_each(Series::start_over);
    }
}
