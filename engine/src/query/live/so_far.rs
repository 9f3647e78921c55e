//! The replay of a run that is being followed, and its observers.

use crate::analysis::{
    Growth, GrowthObserver, GrowthScope, Highs, Holdings, Moment, Outline, RowsFor, SampledSoFar,
    Steps, Totals,
};
use crate::names::Namer;
use crate::query::selection::{Filters, Selection};
use crate::query::summary::Measures;
use crate::replay::{Detail, Replay, Request, Stacks};
use crate::run::{Run, Section};
use memhook_common::units;
use memhook_format::header::Field;
use std::collections::BTreeSet;

const CURVE_BUCKETS: usize = 2048;

pub struct SoFar {
    pub replay: Replay,
    pub processes: BTreeSet<usize>,
    /// Those whose threads' events came in batches, and so perhaps a free before its allocation.
    pub disordered: BTreeSet<usize>,
    /// How far the run has been followed.
    pub time_ns: u64,
    /// The holdings are those of now, and those at the peak.
    pub observers: (Totals, (Holdings, Holdings)),
    pub growth: Growth,
    pub steps: Steps,
    pub highs: Highs,
    /// If they are followed.
    pub sampled: Option<SampledSoFar>,
    /// Says why only the recent part of a bounded run is shown.
    pub narrowing: Option<String>,
}

impl SoFar {
    pub fn new(run: &Run, filters: &Filters) -> Self {
        let mut request = filters.request(run, filters.processes(run).unwrap_or_default());
        let is_narrowed = request.from_ns < run.whole_from_ns()
            && (request.from_ns > 0
                || request.to_ns < u64::MAX
                || !(filters.pids.is_empty() && filters.ranks.is_empty()));
        let narrowing = is_narrowed.then(|| {
            request.from_ns = run.whole_from_ns();
            format!(
                "with these filters, a bounded run is shown from {} on",
                units::time(request.from_ns)
            )
        });
        let selection = Selection { request: request.clone(), ..Selection::everything(run) };
        let mut highs = Highs::default();
        let (totals, at_peak, steps) =
            match selection.past().map(|it| it.section(Section::Measures)) {
                Some(Measures { totals, at_peak, steps, .. }) => (totals, at_peak, steps),
                None => (
                    Totals::new(CURVE_BUCKETS),
                    Holdings::new(Moment::Peak),
                    selection.numbered_steps(RowsFor::None),
                ),
            };
        let detail = Detail { traits: true, ..Detail::of(Stacks::Lines).compacting() };
        let replay = Replay::new(run, Request { detail, ..request });
        for &process in selection.processes() {
            for (local, figures) in totals.of_process(process) {
                let account = replay.so_far().accounts.find(process, *local);
                account.inspect(|&account| highs.set_level(process, account, figures.total_bytes));
            }
        }
        Self {
            processes: selection.processes().iter().copied().collect(),
            replay,
            disordered: BTreeSet::new(),
            time_ns: 0,
            observers: (totals, (at_peak.for_later(Moment::Now), at_peak)),
            growth: selection.growth(GrowthScope::FOR_FINDINGS),
            steps,
            highs,
            sampled: None,
            narrowing,
        }
    }

    /// For one that starts over, where the earlier one had reached `from_ns`.
    pub fn resume_highs(&mut self, run: &Run, from_ns: u64) {
        self.highs.from_ns = from_ns;
        let Some(checkpoint) = run.checkpoint.as_ref().filter(|_| self.narrowing.is_none()) else {
            return;
        };
        let outline: Outline = checkpoint.section(Section::Outline);
        for account in 0..self.replay.so_far().accounts.list.len() {
            let missed = outline.levels(account).into_iter().filter(|it| it.time_ns >= from_ns);
            missed.for_each(|level| self.highs.raise(account, level.bytes));
        }
    }

    pub fn advance(&mut self, run: &Run, filters: &Filters, namer: &mut Namer, present_ns: u64) {
        let Self { replay, processes, disordered, observers, growth, steps, highs, .. } = self;
        // A rank or a pid that is not there yet may still come.
        for process in filters.processes(run).unwrap_or_default() {
            if processes.insert(process) {
                replay.add(run, process);
            }
            let log = &run.processes[process].log;
            if log.is_being_written && log.header.get(Field::Buffered) != 0 {
                disordered.insert(process);
            }
        }
        let growing = GrowthObserver { run, growth, namer };
        replay.advance(run, &mut ((observers, growing), (steps, highs)), u64::MAX, &mut |_| {});
        self.time_ns = present_ns.max(replay.so_far().end_ns).min(replay.request.to_ns);
        if let Some(sampled) = &mut self.sampled {
            let processes = processes.iter().copied().collect();
            sampled.catch_up(run, &Request { processes, ..replay.request.clone() });
        }
    }
}
