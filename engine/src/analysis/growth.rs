//! Finds the lines whose live bytes keep growing. Origins are named as they turn up, so one pass does.

use super::series::{Reading, Series};
use crate::log::LocalAccount;
use crate::names::{Key, Label, Namer, ProcessOrigins};
use crate::replay::{Change, Event, Interner, Kind, Observer, Origins, Step};
use crate::run::Run;
use memhook_common::grown;
use memhook_format::record::Layer;
use serde::{Deserialize, Serialize};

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
    lines: Interner<Label>,
    /// The line and the account of each series.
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
    processes: Vec<InProcess>,
}

impl Growth {
    /// The replay must keep at least `Stacks::Lines`.
    pub fn observer<'a>(&'a mut self, run: &'a Run, namer: &'a mut Namer) -> impl Observer {
        GrowthObserver { processes: &mut self.processes, run, namer }
    }

    pub fn growing(&self, process: usize) -> impl Iterator<Item = GrowingLine<'_>> {
        self.processes.get(process).into_iter().flat_map(|state| {
            let all = state.series.iter().zip(state.series_ids.values());
            all.filter_map(|(series, &(line, account))| {
                let bytes_per_second = series.rate(state.now, state.work_end_ns)?;
                let ([bytes, blocks], label) = (series.highest(), state.lines.get(line));
                Some(GrowingLine { label, account, bytes, blocks, bytes_per_second })
            })
        })
    }
}

struct GrowthObserver<'a> {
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
                (origins.origins.get(id), state.lines.id(namer.label(of, id, Key::Line)));
            state.origins.push(NamedOrigin {
                series: state.series_ids.id((line, origin.account)),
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
        let series = &mut state.series[origin.series as usize];
        let before_bytes = series.live[0] as u64;
        series.live = [series.live[0] + change.delta_bytes, series.live[1] + change.delta_blocks()];
        state.now.time_ns = change.time_ns;
        if change.kind != Kind::Allocate {
            state.last_free = Some((origin.series, change.delta_bytes.unsigned_abs()));
            return series.note_release(change.time_ns);
        }
        if origin.is_own_code {
            state.now.work += 1;
            state.now.switches +=
                u64::from(std::mem::replace(&mut state.last_line, origin.line) != origin.line);
            state.work_end_ns = None;
        } else if state.now.work > 0 {
            state.work_end_ns.get_or_insert(change.time_ns);
        }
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
            series.read(Reading { bytes, ..state.now });
        }
    }

    fn event(&mut self, process: usize, event: Event, change: &Change) {
        if event == Event::End {
            self.processes[process].now.time_ns = change.time_ns;
        }
    }

    fn open_window(&mut self, _: u64) {
        self.processes.iter_mut().flat_map(|state| &mut state.series).for_each(Series::start_over);
    }
}
