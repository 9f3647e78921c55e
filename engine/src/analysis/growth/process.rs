//! Hands each change of one process to the series of its line. An origin is named when it first
//! turns up, so a single pass is enough.

use super::clock::{Clocks, Passes, Side};
use super::history::Level;
use super::judge::{Ending, LARGE_BYTES, Leaking, MIN_READINGS, MIN_SPAN_NS};
use super::pile::KeptActivations;
use super::series::{Class, Series};
use crate::log::LocalAccount;
use crate::names::{Key, Label, Namer, ProcessOrigins};
use crate::replay::{Burst, Change, Event, Failure, Interner, Kind};
use foldhash::quality::FixedState;
use memhook_common::{FastMap, FastSet};
use memhook_format::record::{Layer, Phase, Place};
use serde::{Deserialize, Serialize};
use std::hash::BuildHasher;

/// In place of the series of an origin that is left out, as imports are.
const NO_SERIES: u32 = u32::MAX;
/// The same for one that is yet to be named.
const UNNAMED: u32 = u32::MAX - 1;

/// How series are named, and which are left out.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Scope {
    pub key: Key,
    pub skips_host: bool,
    /// Host blocks with no frame of Python's or of own code go by their library. Their functions
    /// would take the symbols of every large library that has a static object.
    pub is_for_findings_only: bool,
}

impl Scope {
    pub const FOR_FINDINGS: Self =
        Self { key: Key::Line, skips_host: false, is_for_findings_only: true };
}

/// What the blocks of one series have in common. A helper's line has a series for each caller, so that
/// one caller's load or spike does not hide another's leak.
#[derive(Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Line {
    pub label: Label,
    pub caller: Option<Label>,
    pub account: LocalAccount,
    pub class: Class,
    side: Side,
    is_large: bool,
}

impl Line {
    pub fn is_own_code(&self) -> bool {
        self.side.is_own_code
    }
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct NamedOrigin {
    series: u32,
    large_series: u32,
    line_hash: u32,
    side: Side,
    class: Class,
    is_realloc: bool,
    /// It is a driver block that a framework has asked for.
    is_for_framework: bool,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
struct Tensor {
    series: u32,
    bytes: u64,
    /// How many passes had begun before it.
    born_pass: u64,
}

#[derive(Default, Serialize, Deserialize)]
pub struct ProcessGrowth {
    origins: Vec<NamedOrigin>,
    /// So many of the first are known to be named.
    named_count: u32,
    /// By series.
    lines: Interner<Line>,
    series: Vec<Series>,
    /// The series to read at the next pass.
    due: Vec<u32>,
    /// By serial number.
    tensors: FastMap<u64, Tensor>,
    /// The `driver` accounts of the devices that have tensors.
    under_tensors: Vec<LocalAccount>,
    clocks: Clocks,
    passes: Passes,
    /// For the host and for the GPUs.
    last_line_hashes: [u32; 2],
    /// The series and size of the last change, if it was a free.
    last_free: Option<(u32, u64)>,
    work_start_ns: Option<u64>,
    /// The first sign of life after the own code's last allocation, as when an interpreter shuts down.
    work_end_ns: Option<u64>,
    /// At the last failure of each device, with whether that came in an evaluation.
    at_failures: Vec<(Place, Clocks, bool)>,
    is_training: bool,
    has_ended: bool,
}

impl ProcessGrowth {
    pub(super) fn name_origins(&mut self, namer: &mut Namer, of: ProcessOrigins, scope: Scope) {
        let count = of.origins.origins.values().len();
        self.origins.resize(count, NamedOrigin { series: UNNAMED, ..NamedOrigin::default() });
        for id in std::mem::replace(&mut self.named_count, count as u32)..count as u32 {
            if self.origins[id as usize].series != UNNAMED {
                continue;
            }
            let is_on_host = of.origins.origins.get(id).account.place() == Place::Host;
            let named = match (is_on_host && scope.skips_host) || namer.is_import(of, id) {
                true => NamedOrigin { series: NO_SERIES, ..NamedOrigin::default() },
                false => self.name(namer, of, id, scope),
            };
            self.origins[id as usize] = named;
        }
        self.series.resize_with(self.lines.values().len(), Series::default);
    }

    fn name(
        &mut self,
        namer: &mut Namer,
        of: ProcessOrigins,
        id: u32,
        scope: Scope,
    ) -> NamedOrigin {
        let origin = of.origins.origins.get(id);
        let (account, class) = (origin.account, of.origins.traits_of(id).role.into());
        // With no stacks there is only one line, and all work is the program's.
        let is_own_code = origin.stack == 0 || namer.is_own_code(of, id);
        let side = Side { is_gpu: account.place() != Place::Host, is_own_code };
        let is_unnamed = scope.is_for_findings_only
            && !side.is_gpu
            && !is_own_code
            && !namer.is_in_python(of, id);
        let line = namer.label(of, id, if is_unnamed { Key::Library } else { Key::Line });
        let line_hash = FixedState::with_seed(0).hash_one(&line) as u32;
        let (label, caller) = match scope.key {
            Key::Line if line.allocator.is_some() => (line, None),
            Key::Line => (line, namer.caller(of, id)),
            key => (namer.label(of, id, key), None),
        };
        let line = Line { label, caller, account, class, side, is_large: false };
        let is_large = account.layer() == Some(Layer::Heap);
        NamedOrigin {
            large_series: self.lines.id(Line { is_large, ..line.clone() }),
            series: self.lines.id(line),
            line_hash,
            side,
            class,
            is_realloc: ["realloc", "reallocarray", "mremap"]
                .contains(&of.origins.names.get(origin.api).as_str()),
            is_for_framework: account.layer() == Some(Layer::Driver)
                && ["PyTorch", "TensorFlow"]
                    .contains(&namer.label(of, id, Key::Library).name.as_str()),
        }
    }

    /// A series that has nothing left to tell is dropped with its last origin. Otherwise a program
    /// that keeps making new lines would fill our memory.
    pub(super) fn renumber_origins(&mut self, origin_ids: &[u32]) {
        let unnamed = NamedOrigin { series: UNNAMED, ..NamedOrigin::default() };
        let lines = std::mem::take(&mut self.lines).into_values();
        let mut new_ids = vec![NO_SERIES; lines.len()];
        self.named_count = 0;
        let old = std::mem::take(&mut self.origins).into_iter().zip(origin_ids);
        for (named, &id) in old.filter(|it| *it.1 != 0) {
            *memhook_common::grown(&mut self.origins, id as usize, || unnamed) = named;
            if named.series < UNNAMED {
                (new_ids[named.series as usize], new_ids[named.large_series as usize]) = (0, 0);
            }
        }
        let mut kept = vec![Series::default()];
        for ((line, series), new_id) in
            lines.into_iter().zip(self.series.drain(..)).zip(&mut new_ids)
        {
            if *new_id != NO_SERIES || !series.is_spent() || line.class == Class::Model {
                *new_id = self.lines.id(line);
                *memhook_common::grown(&mut kept, *new_id as usize, Series::default) = series;
            }
        }
        self.series = kept;
        for named in self.origins.iter_mut().filter(|it| it.series < UNNAMED) {
            (named.series, named.large_series) =
                (new_ids[named.series as usize], new_ids[named.large_series as usize]);
        }
        self.tensors
            .values_mut()
            .for_each(|tensor| tensor.series = new_ids[tensor.series as usize]);
        self.due.iter_mut().for_each(|id| *id = new_ids[*id as usize]);
        self.due.retain(|&id| id != NO_SERIES);
        self.last_free = self.last_free.map(|(id, bytes)| (new_ids[id as usize], bytes));
    }

    pub(super) fn start_over(&mut self) {
        self.series.iter_mut().for_each(Series::start_over);
    }

    #[inline(always)]
    fn changing(&mut self, id: u32) -> &mut Series {
        let series = &mut self.series[id as usize];
        if !std::mem::replace(&mut series.is_due, true) {
            self.due.push(id);
        }
        series
    }

    #[inline(always)]
    pub(super) fn change(&mut self, change: &Change) {
        if matches!(change.kind, Kind::Allocate | Kind::Free | Kind::Shrink) {
            let origin = self.origins[change.origin as usize];
            if origin.series != NO_SERIES {
                self.follow(origin, change);
            }
        }
    }

    /// As `change` for each. What a burst's changes have in common is spelt out, so that the compiler
    /// drops the checks for other accounts and kinds.
    #[inline(always)]
    pub(super) fn burst(&mut self, burst: &Burst) {
        let (account, time_ns) = (LocalAccount::on_host(Layer::Heap), burst.time_ns());
        for change in burst.changes {
            let origin = self.origins[change.origin as usize];
            let of_kind = |kind| Change { kind, account, time_ns, ..*change };
            match change.kind {
                _ if origin.series == NO_SERIES => {}
                Kind::Allocate => self.follow(origin, &of_kind(Kind::Allocate)),
                _ => self.follow(origin, &of_kind(Kind::Free)),
            }
        }
    }

    #[inline(always)]
    fn follow(&mut self, mut origin: NamedOrigin, change: &Change) {
        let bytes = change.delta_bytes.unsigned_abs();
        if bytes >= LARGE_BYTES {
            origin.series = origin.large_series;
        }
        let block = Level { bytes, blocks: change.delta_blocks().unsigned_abs() };
        self.clocks.shared.time_ns = change.time_ns;
        if change.kind == Kind::Allocate {
            return self.allocate(origin, change, block);
        }
        let tensor =
            change.account.is_framework().then(|| self.tensors.remove(&change.key)).flatten();
        let (id, is_in_backward) =
            (tensor.map_or(origin.series, |it| it.series), self.passes.is_in_backward());
        self.changing(id).remove(block, change.time_ns, is_in_backward);
        let work = self.clocks.work(origin.side);
        work.freed_bytes = work.freed_bytes.wrapping_add(bytes);
        self.last_free = Some((id, bytes));
    }

    #[inline(always)]
    fn allocate(&mut self, origin: NamedOrigin, change: &Change, block: Level) {
        let NamedOrigin { series: id, side, line_hash, .. } = origin;
        let last_hash =
            std::mem::replace(&mut self.last_line_hashes[usize::from(side.is_gpu)], line_hash);
        let work = self.clocks.work(side);
        work.allocations += 1;
        work.allocated_bytes = work.allocated_bytes.wrapping_add(block.bytes);
        work.switches += u64::from(last_hash != line_hash);
        if side.is_own_code {
            self.work_start_ns.get_or_insert(change.time_ns);
            self.work_end_ns = None;
        } else if self.work_start_ns.is_some() {
            self.work_end_ns.get_or_insert(change.time_ns);
        }
        let driver = change.account.with_layer(Layer::Driver);
        if change.account.is_framework() {
            let born_pass = self.clocks.shared.passes;
            self.tensors.insert(change.key, Tensor { series: id, bytes: block.bytes, born_pass });
            if !self.under_tensors.contains(&driver) {
                self.under_tensors.push(driver);
            }
        }
        // A framework's cache grows under whichever line next needs room, which may be an innocent
        // one. The tensors' own layer shows which line leaks.
        let is_cache = origin.is_for_framework && self.under_tensors.contains(&driver);
        let moved = self.last_free.take().filter(|free| origin.is_realloc && free.0 == id);
        if !is_cache {
            self.add(
                origin,
                block,
                moved.map_or(Level::default(), |(_, bytes)| Level { bytes, blocks: 1 }),
            );
        }
    }

    #[inline(always)]
    fn add(
        &mut self,
        NamedOrigin { series: id, side, class, .. }: NamedOrigin,
        block: Level,
        moved: Level,
    ) {
        // A job that trains builds up activations within each step, also between its modules.
        let is_of_step = class == Class::Activations && self.clocks.shared.backward_passes > 0;
        if !self.passes.is_inside() && class != Class::Model && !is_of_step {
            self.series[id as usize].read_before_allocation(self.clocks.read(side), moved);
        }
        if class == Class::Activations {
            let work = self.clocks.work(side);
            work.saved_bytes = work.saved_bytes.wrapping_add(block.bytes);
        }
        let time_ns = self.clocks.shared.time_ns;
        self.changing(id).add(block, time_ns);
    }

    fn relabel(&mut self, serial: u64, origin: NamedOrigin) {
        let Some(tensor) = self.tensors.get_mut(&serial).filter(|it| it.series != origin.series)
        else {
            return;
        };
        // A data set that was loaded long ago does not grow as autograd saves batch after batch of it.
        let is_old = tensor.born_pass + 1 < self.clocks.shared.passes;
        if origin.series == NO_SERIES || (is_old && origin.class == Class::Activations) {
            return;
        }
        let (block, time_ns) =
            (Level { bytes: tensor.bytes, blocks: 1 }, self.clocks.shared.time_ns);
        let old_id = std::mem::replace(&mut tensor.series, origin.series);
        let old = self.changing(old_id);
        old.remove(block, time_ns, false);
        if origin.class == Class::Model {
            old.forget_allocations();
        }
        self.add(origin, block, Level::default());
    }

    pub(super) fn event(&mut self, event: Event, change: &Change) {
        self.clocks.shared.time_ns = change.time_ns;
        match event {
            Event::Relabel => self.relabel(change.key, self.origins[change.origin as usize]),
            Event::PhaseBegin(phase) => {
                if phase == Phase::Backward && self.clocks.shared.backward_passes == 0 {
                    self.series.iter_mut().for_each(Series::forget_passes);
                }
                self.clocks.shared.backward_passes += u64::from(phase == Phase::Backward);
                self.passes.begin(phase).then(|| self.read_at_pass());
            }
            Event::PhaseEnd(phase) => _ = self.passes.end(phase).then(|| self.read_at_pass()),
            Event::Failure => {
                let is_evaluating =
                    self.clocks.shared.backward_passes > 0 && self.passes.is_past_usual();
                self.at_failures.retain(|it| it.0 != change.account.place());
                self.at_failures.push((change.account.place(), self.clocks, is_evaluating));
            }
            Event::Training => self.is_training = true,
            Event::End => self.has_ended = true,
            _ => {}
        }
    }

    fn read_at_pass(&mut self) {
        self.clocks.shared.passes += 1;
        for id in self.due.drain(..) {
            let Line { side, class, .. } = *self.lines.get(id);
            self.series[id as usize].read_at_pass(self.clocks.read(side), class);
        }
    }

    /// A failure that was not recovered from ends the work on its device, whatever the program did
    /// afterwards.
    fn ending(&self, line: &Line, failures: &[Failure]) -> Ending {
        let place = line.account.place();
        let last_failure = failures.iter().rfind(|it| it.account.place() == place);
        let failed = self.at_failures.iter().find(|it| it.0 == place);
        let failed = failed.filter(|_| last_failure.is_some_and(|it| !it.is_recovered));
        let now = self.clocks.read(line.side);
        let clock = failed.map_or(now, |it| it.1.read(line.side));
        Ending {
            clock,
            work_start_ns: self.work_start_ns.unwrap_or(0),
            failed_bytes: failed.and(last_failure).map(|it| it.bytes),
            goes_on: now.since(clock).allocated_bytes > clock.allocated_bytes / 64,
            is_never_freed: self.has_ended,
            fills_blocks: matches!(
                line.account.layer(),
                Some(Layer::Heap | Layer::Mmap | Layer::Pinned)
            ) || (place == Place::Host && line.account.is_framework()),
        }
    }

    fn all(&self, failures: &[Failure]) -> impl Iterator<Item = (&Line, &Series)> {
        // Until its first backward pass, all that a training job does may be one step.
        let is_in_first_step = self.is_training
            && self.clocks.shared.backward_passes == 0
            && (!self.has_ended || !failures.is_empty());
        let all = self.lines.values().iter().zip(&self.series);
        all.filter(move |(line, _)| !(is_in_first_step && line.class == Class::Activations))
    }

    pub fn leaking<'a>(
        &'a self,
        failures: &'a [Failure],
    ) -> impl Iterator<Item = (&'a Line, Leaking)> {
        // The weights that a line makes on the host are its heap blocks too.
        let models = self.lines.values().iter().filter(|line| line.class == Class::Model);
        let loading: FastSet<_> = models.map(|line| &line.label).collect();
        self.all(failures).filter_map(move |(line, series)| {
            let work_end_ns = self.work_end_ns.filter(|_| line.side.is_own_code);
            let ending = self.ending(line, failures);
            let by_allocations = || {
                series
                    .leaking_by_allocations(ending, work_end_ns)
                    .filter(|_| !loading.contains(&line.label))
            };
            Some((line, series.leaking_by_passes(ending.clock).or_else(by_allocations)?))
        })
    }

    pub fn kept_activations<'a>(
        &'a self,
        failures: &'a [Failure],
    ) -> impl Iterator<Item = (&'a Line, KeptActivations)> {
        self.all(failures).filter(|(line, _)| line.class == Class::Activations).filter_map(
            |(line, series)| {
                Some((
                    line,
                    series.kept_activations(self.ending(line, failures), self.work_end_ns)?,
                ))
            },
        )
    }

    /// When the own code had finished, if the process then went on.
    pub fn work_end_ns(&self) -> Option<u64> {
        self.work_end_ns
    }

    /// At its last failure on the device, a job that trains was running forward passes alone.
    pub fn failed_in_evaluation(&self, place: Place) -> bool {
        self.at_failures.iter().any(|it| it.0 == place && it.2)
    }

    /// It did too little for a leak to show.
    pub fn is_too_short(&self) -> bool {
        let [host, gpu] =
            [false, true].map(|is_gpu| self.clocks.read(Side { is_gpu, is_own_code: false }));
        let span_ns = self
            .work_end_ns
            .unwrap_or(host.time_ns)
            .saturating_sub(self.work_start_ns.unwrap_or(0));
        match host.passes {
            0 => span_ns < MIN_SPAN_NS || host.allocations + gpu.allocations < 2 * MIN_READINGS,
            passes => passes < MIN_READINGS,
        }
    }
}
