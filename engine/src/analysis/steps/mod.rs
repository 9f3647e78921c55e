//! A job's steps, and how high each account went in each.
//!
//! A step ends when an optimizer step does, or with no optimizer when an outermost forward call does.
//! A program may evaluate before it makes its optimizer, so both ways of counting run side by side
//! until one turns up. Different optimizers that step in a row, with no pass between, end one step.

mod archive;
mod counter;

pub use archive::StepArchive;

use crate::log::LocalAccount;
use crate::replay::{Burst, Change, Event, Kind, Observer, Step};
use counter::Counter;
use memhook_common::grown;
use memhook_format::record::{Phase, Place};
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;

/// In one step. A program may have one for each parameter.
const MAX_OPTIMIZERS: usize = 1 << 16;
const NO_ACCOUNT: usize = usize::MAX;

/// One account in one step.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct StepRow {
    pub number: u64,
    pub start_ns: u64,
    pub end_ns: u64,
    pub peak_bytes: u64,
    pub peak_time_ns: u64,
    pub peak_phase: Phase,
    pub end_bytes: u64,
    pub is_finished: bool,
    /// Otherwise its times are those of a longer stretch around it, as for a bounded run's older steps.
    pub has_times: bool,
    /// For `Moment::After`.
    pub(crate) changes_to_peak: u64,
}

/// Where in its job a process was.
#[derive(Clone, Copy, Debug)]
pub struct InStep {
    /// 0 before the first.
    pub number: u64,
    pub phase: Phase,
    /// That step was the last, and had ended.
    pub is_after: bool,
}

/// An `InStep` by both ways of counting.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct Position([u64; 2], Phase);

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Level {
    account: usize,
    local: LocalAccount,
    total_bytes: u64,
    change_count: u64,
    /// Over the optimizer steps that end step 1.
    first_optimizer_growth_bytes: i64,
    /// The number of the last failure on its device, and where that was.
    last_failure: Option<(u64, Position)>,
    /// How much more than then the passes before had needed.
    further_at_failure_bytes: Option<u64>,
    /// Where the last forward pass began, and the highest in any pass since.
    pass_bytes: Option<[u64; 2]>,
    /// How far it rose from the forward pass before that.
    last_rise_bytes: Option<u64>,
}

#[derive(Default, Serialize, Deserialize)]
struct InProcess {
    levels: Vec<Level>,
    open: Vec<Phase>,
    by_forward: Counter,
    by_optimizer: Counter,
    has_optimizer: bool,
    /// Those that have stepped since the last pass.
    optimizer_keys: BTreeSet<u64>,
    has_ended: bool,
}

/// Which accounts have a row for each step.
#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum RowsFor {
    /// Only the frameworks' accounts are followed, and only as far as `InStep` needs.
    #[default]
    None,
    GpusAndTensors,
    All,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Steps {
    rows_for: RowsFor,
    processes: Vec<InProcess>,
    /// By account: its peak, whose block made that, and where that process was.
    peaks: Vec<(u64, Option<(usize, Position)>)>,
}

impl Level {
    fn first_row(&self, number: u64, start_ns: u64) -> StepRow {
        StepRow {
            number,
            start_ns,
            end_ns: start_ns,
            peak_bytes: self.total_bytes,
            peak_time_ns: start_ns,
            peak_phase: Phase::Other,
            end_bytes: self.total_bytes,
            is_finished: false,
            has_times: true,
            changes_to_peak: self.change_count,
        }
    }
}

impl InProcess {
    /// Its first level is of no account. That one's rows give the others their times.
    fn new(keeps_rows: bool) -> Self {
        let counter =
            || Counter { rows: vec![Vec::new(); keeps_rows.into()], ..Counter::default() };
        let levels = vec![Level { account: NO_ACCOUNT, ..Level::default() }];
        Self { levels, by_forward: counter(), by_optimizer: counter(), ..Self::default() }
    }

    fn counter(&self) -> &Counter {
        if self.has_optimizer { &self.by_optimizer } else { &self.by_forward }
    }

    fn position(&self) -> Position {
        let between = if self.by_optimizer.number == 0 { Phase::Setup } else { Phase::Other };
        let phase = self.open.last().copied().unwrap_or(between);
        Position([self.by_forward.number, self.by_optimizer.number], phase)
    }

    fn resolve(&self, Position(numbers, phase): Position) -> Option<InStep> {
        let (number, count) = (numbers[usize::from(self.has_optimizer)], self.counter().count());
        (count > 0).then_some(InStep { number: number.min(count), phase, is_after: number > count })
    }

    fn begin_phase(&mut self, phase: Phase, key: u64, time_ns: u64) {
        let Self { levels, by_forward, by_optimizer, optimizer_keys, .. } = self;
        if by_optimizer.number == 0 {
            by_optimizer.begin_next(levels, time_ns);
        }
        if by_forward.number == 0 && phase == Phase::Forward {
            by_forward.begin_next(levels, time_ns);
        }
        if phase == Phase::Optimizer {
            let has_stepped_too = optimizer_keys.contains(&key);
            if !by_optimizer.has_work && !optimizer_keys.is_empty() && !has_stepped_too {
                by_optimizer.take_back();
            } else if !by_optimizer.has_work || optimizer_keys.len() == MAX_OPTIMIZERS {
                optimizer_keys.clear();
            }
            optimizer_keys.insert(key);
            self.note_optimizer();
        } else if !self.open.contains(&Phase::Optimizer) {
            optimizer_keys.clear();
        }
        for level in self.levels.iter_mut().filter(|_| phase == Phase::Forward) {
            let last = level.pass_bytes.replace([level.total_bytes; 2]);
            level.last_rise_bytes = last.map(|[start, highest]| highest - start);
        }
        (self.by_forward.has_work, self.by_optimizer.has_work) = (true, true);
        self.open.push(phase);
    }

    fn end_phase(&mut self, phase: Phase, time_ns: u64) {
        if let Some(position) = self.open.iter().rposition(|&open| open == phase) {
            self.open.remove(position);
        }
        // A closure runs its passes inside the optimizer's step. And an optimizer may step inside the
        // backward pass, once for each parameter.
        let is_outermost = self.open.iter().all(|&open| open == Phase::Forward);
        if phase == Phase::Forward {
            self.by_forward.begin_next(&self.levels, time_ns);
        } else if is_outermost && !self.optimizer_keys.is_empty() && self.by_optimizer.has_work {
            self.by_optimizer.begin_next(&self.levels, time_ns);
        }
    }

    fn note_optimizer(&mut self) {
        self.has_optimizer = true;
        self.by_forward.rows.clear();
    }
}

impl Steps {
    pub fn new(rows_for: RowsFor) -> Self {
        Self { rows_for, ..Self::default() }
    }

    fn level(&self, process: usize, account: usize) -> Option<(&InProcess, usize)> {
        let state = self.processes.get(process)?;
        Some((state, state.levels.iter().position(|level| level.account == account)?))
    }

    /// With the account as the process knows it.
    pub fn rows(&self, process: usize, account: usize) -> Option<(LocalAccount, &[StepRow])> {
        let (state, position) = self.level(process, account)?;
        let counter = state.counter();
        let rows = counter.rows.get(position)?;
        let count = rows.partition_point(|row| row.number <= counter.count());
        Some((state.levels[position].local, &rows[..count]))
    }

    /// Rows with only the steps' times.
    pub fn spans(&self, process: usize) -> &[StepRow] {
        self.rows(process, NO_ACCOUNT).map_or(&[], |(_, rows)| rows)
    }

    pub fn count(&self, process: usize) -> u64 {
        self.processes.get(process).map_or(0, |state| state.counter().count())
    }

    pub fn has_optimizer(&self, process: usize) -> bool {
        self.processes.get(process).is_some_and(|state| state.has_optimizer)
    }

    /// The process whose block made the account's peak, and where that was if it has steps.
    pub fn at_peak(&self, account: usize) -> Option<(usize, Option<InStep>)> {
        let (process, position) = self.peaks.get(account)?.1?;
        Some((process, self.processes[process].resolve(position)))
    }

    /// If that failure was the process's last on the account's device.
    pub fn at_failure(&self, process: usize, account: usize, number: u64) -> Option<InStep> {
        let (state, position) = self.level(process, account)?;
        state.resolve(state.levels[position].last_failure.filter(|it| it.0 == number)?.1)
    }

    /// See `OutOfMemory::further_bytes`.
    pub fn further_bytes(
        &self,
        process: usize,
        account: usize,
        number: u64,
    ) -> Option<Option<u64>> {
        let (state, position) = self.level(process, account)?;
        match self.at_failure(process, account, number)? {
            InStep { phase: Phase::Forward | Phase::Backward, .. } => {
                Some(state.levels[position].further_at_failure_bytes)
            }
            InStep { phase: Phase::Optimizer, number: 1, .. } => Some(None),
            _ => None,
        }
    }

    pub fn first_optimizer_growth_bytes(&self, process: usize, account: usize) -> i64 {
        let level = self.level(process, account).map(|(state, position)| state.levels[position]);
        level.map_or(0, |level| level.first_optimizer_growth_bytes)
    }

    fn process(&mut self, process: usize) -> &mut InProcess {
        grown(&mut self.processes, process, || InProcess::new(self.rows_for != RowsFor::None))
    }

    fn follow(&mut self, &Step { process, account, total_bytes, change, .. }: &Step) {
        let state = self.process(process);
        let known = state.levels.iter().position(|level| level.account == account);
        let position = known.unwrap_or_else(|| {
            state.levels.push(Level { account, local: change.account, ..Level::default() });
            let counters = [&mut state.by_forward, &mut state.by_optimizer].into_iter();
            counters.filter(|it| !it.rows.is_empty()).for_each(Counter::add_account);
            state.levels.len() - 1
        });
        let (now @ Position([_, number], phase), level) =
            (state.position(), &mut state.levels[position]);
        level.total_bytes = level.total_bytes.wrapping_add_signed(change.delta_bytes);
        level.change_count += 1;
        if let Some([_, highest]) = level.pass_bytes.as_mut().filter(|_| phase != Phase::Optimizer)
        {
            *highest = level.total_bytes.max(*highest);
        }
        if (number, phase) == (1, Phase::Optimizer) {
            level.first_optimizer_growth_bytes += change.delta_bytes;
        }
        state.by_forward.apply(position, level, change.time_ns, phase);
        state.by_optimizer.apply(position, level, change.time_ns, phase);
        let peak = grown(&mut self.peaks, account, Default::default);
        if total_bytes > peak.0 {
            *peak = (total_bytes, Some((process, now)));
        }
    }
}

impl Observer for Steps {
    #[inline(always)]
    fn step(&mut self, step: &Step) {
        let has_rows = match self.rows_for {
            RowsFor::None => false,
            RowsFor::GpusAndTensors => step.change.account.place() != Place::Host,
            RowsFor::All => true,
        };
        if (has_rows || step.change.account.is_framework())
            && matches!(step.change.kind, Kind::Allocate | Kind::Free | Kind::Shrink)
        {
            self.follow(step);
        }
    }

    fn burst(&mut self, burst: &Burst) {
        if self.rows_for == RowsFor::All {
            burst.steps().for_each(|step| self.follow(&step));
        }
    }

    fn event(
        &mut self,
        process: usize,
        event: Event,
        &Change { time_ns, key, account, .. }: &Change,
    ) {
        let state = self.process(process);
        match event {
            Event::PhaseBegin(phase) => state.begin_phase(phase, key, time_ns),
            Event::PhaseEnd(phase) => state.end_phase(phase, time_ns),
            Event::Training => state.note_optimizer(),
            Event::Failure => {
                let (failure, place) = (Some((key, state.position())), account.place());
                let on_device =
                    state.levels.iter_mut().filter(|level| level.local.place() == place);
                for level in on_device {
                    let expected = level
                        .pass_bytes
                        .zip(level.last_rise_bytes)
                        .map(|([start, _], rise)| start.saturating_add(rise));
                    level.further_at_failure_bytes =
                        expected.map(|it| it.saturating_sub(level.total_bytes));
                    level.last_failure = failure;
                }
            }
            Event::End => {
                state.has_ended = true;
                state.by_forward.end(time_ns, false);
                state.by_optimizer.end(time_ns, false);
            }
            _ => {}
        }
    }

    fn open_window(&mut self, _: u64) {
        self.peaks.clear();
        for (process, state) in self.processes.iter().enumerate().filter(|(_, it)| !it.has_ended) {
            for level in &state.levels[1..] {
                let peak = grown(&mut self.peaks, level.account, Default::default);
                *peak = (peak.0 + level.total_bytes, Some((process, state.position())));
            }
        }
    }
}
