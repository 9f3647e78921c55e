//! The two passes of a report, each shared by all its parts.

use super::data::{AccountHistory, Part, PartReport, RangeRun, Report, ShownFailure};
use super::stack_table::{Builder, rank_origins};
use super::{holder_tables, parts};
use crate::analysis::{
    Axis, Followed, GrowthObserver, GrowthScope, History, RowsFor, Sampled, Scopes,
};
use crate::names::Key;
use crate::names::Namer;
use crate::query::holders::AccountCensuses;
use crate::query::rows::{Row, RowOptions};
use crate::query::selection::{MAX_READINGS, Pass, Selection};
use crate::query::summary::{FailureSummary, Measured, Summary, SummaryOptions, Verdict};
use crate::replay::{Account, Detail, Stacks};
use anyhow::Result;
use memhook_format::record::Phase;
use std::cmp::Reverse;

const OPTIONS: SummaryOptions = SummaryOptions {
    leak_key: Key::Line,
    has_tensors: true,
    has_findings: true,
    lines: Some(RowOptions { limit: 6, has_source_text: true }),
    leaks: Some(RowOptions { limit: 20, has_source_text: true }),
};
const MAX_FAILURES: usize = 20;
const MAX_BUCKETS: usize = 16_384;
const MIN_BUCKETS: usize = 128;
/// Origins are summed into groups only after the replay, which needs room for more meanwhile.
const DELTAS_IN_REPLAY: usize = 1 << 20;

/// How much detail a page, or a part of it, may hold.
#[derive(Clone, Copy)]
struct Room {
    points: usize,
    deltas: usize,
    stack_nodes: usize,
    ranges: usize,
}

impl Room {
    const PAGE: Self =
        Self { points: 200_000, deltas: 600_000, stack_nodes: 150_000, ranges: 20_000 };

    fn divided(self, count: usize) -> Self {
        let Self { points, deltas, stack_nodes, ranges } = self;
        let [points, deltas, stack_nodes, ranges] =
            [points, deltas, stack_nodes, ranges].map(|amount| amount.div_ceil(count.max(1)));
        Self { points, deltas, stack_nodes, ranges }
    }
}

/// `shrinking` divides the room for detail.
pub fn report(selection: &Selection, shrinking: usize) -> Result<Report> {
    let (parts, mut namer) = (parts::choose(selection)?, selection.namer());
    // The whole gets half, and the others share the rest.
    let of_whole = Room::PAGE.divided(shrinking * parts.len().min(2));
    let room =
        |part: Part| if part == Part::Whole { of_whole } else { of_whole.divided(parts.len() - 1) };
    let mut reports = summarise(selection, &parts, room, &mut namer)?;

    let new_histories = || {
        let histories =
            reports.iter().map(|report| report.new_history(selection, room(report.part)));
        Scopes::new(parts.iter().map(|(_, processes)| &processes[..]).zip(histories))
    };
    let detail =
        Detail { range_events: true, traits: true, shapes: true, ..Detail::of(Stacks::Whole) };
    let (mut pass, histories) = selection.recent().pass(detail, new_histories)?.split();
    let mut tracks = Vec::new();
    for (report, history) in reports.iter_mut().zip(histories.into_observers()) {
        tracks.push(report.take_history(history, room(report.part), &pass, &mut namer));
    }
    // Debug information may take as much memory as the million stacks that will not be shown.
    for (&process, outcome) in &mut pass.replayed.outcomes {
        let shown = tracks.iter_mut().flatten().flat_map(|followed| &mut followed.origins);
        outcome.origins.keep_only(shown.filter(|it| it.0 as usize == process).map(|it| &mut it.1));
    }
    let mut stacks = Builder::default();
    for (report, tracks) in reports.iter_mut().zip(tracks) {
        report.name_tracks(tracks, room(report.part), &pass, &mut stacks, &mut namer);
    }
    Ok(Report { parts: reports, stacks: stacks.finish(), warnings: pass.warnings(&namer) })
}

fn summarise(
    selection: &Selection,
    parts: &[(Part, Vec<usize>)],
    room: impl Fn(Part) -> Room,
    namer: &mut Namer,
) -> Result<Vec<PartReport>> {
    let (run, mut growth) = (selection.run, selection.growth(GrowthScope::default()));
    let selections =
        Vec::from_iter(parts.iter().map(|(_, it)| selection.with_processes(it.clone())));
    let requests = Vec::from_iter(selections.iter().map(|selection| &selection.request));
    let sampled = Sampled::of_each(run, &requests, MAX_READINGS / parts.len().div_ceil(8));
    let new = sampled.iter().map(|sampled| selection.measures(sampled));
    let mut scopes = Scopes::new(selections.iter().map(Selection::processes).zip(new))
        .going_on(|measures| measures.totals.present_bytes());
    let detail = Detail { traits: true, heap_pins: true, ..Detail::of(Stacks::Lines).compacting() };
    let growing = GrowthObserver { run, growth: &mut growth, namer: &mut *namer };
    let mut steps = selection.steps_with_rows(RowsFor::GpusAndTensors);
    let replayed = &selection.replay(detail, &mut ((&mut scopes, growing), &mut steps));
    let report = |(position, measures): (usize, _)| {
        let ((part, processes), selection, sampled) =
            (&parts[position], &selections[position], &sampled[position]);
        let measured =
            Measured { selection, replayed, measures: &measures, sampled, growth: Some(&growth) };
        let summary = match part {
            Part::Whole => measured.checked(OPTIONS, namer)?,
            _ => measured.summary(OPTIONS, namer),
        };
        let start_ns = processes.iter().map(|&process| run.processes[process].start_ns).min();
        let (from_ns, to_ns) = (summary.from_ns.max(start_ns.unwrap_or(0)), summary.end_ns);
        let devices = parts::devices(&summary);
        let drawn = devices.iter().filter(|device| device.is_drawn);
        let bucket_count =
            room(*part).divided(drawn.map(|device| device.layers.len()).sum()).points;
        let stepping = summary.tensors.as_ref().and_then(|tensors| {
            Some((
                tensors.process,
                replayed.accounts.list.iter().position(|it| *it == tensors.account)?,
            ))
        });
        let rows = stepping.map(|(process, account)| selection.step_rows(&steps, process, account));
        Ok(PartReport {
            steps: rows.transpose()?.flatten().unwrap_or_default().1,
            phases: Vec::new(),
            part: *part,
            devices,
            failures: shown_failures(&summary, &measured, namer),
            failure_count: summary.processes.iter().map(|process| process.failures.len()).sum(),
            axis: Axis::new(from_ns, to_ns, bucket_count.clamp(MIN_BUCKETS, MAX_BUCKETS)),
            summary,
            histories: Default::default(),
            holders: Default::default(),
            ranges: Vec::new(),
            range_count: 0,
        })
    };
    scopes.into_observers().enumerate().map(report).collect()
}

fn shown_failures(summary: &Summary, measured: &Measured, namer: &mut Namer) -> Vec<ShownFailure> {
    let is_decisive = |&(process, it): &(usize, &FailureSummary)| {
        matches!(&summary.verdict, Some(Verdict::OutOfMemory(found, _))
            if (found.process, found.failure.number) == (process, it.failure.number))
    };
    let of_processes = summary.processes.iter();
    let mut failures: Vec<_> = of_processes
        .flat_map(|process| process.failures.iter().map(|it| (process.id, it)))
        .collect();
    let kept = measured.selection.kept_failures();
    failures.retain(|&(process, it)| {
        it.failure.time_ns >= measured.selection.run.whole_from_ns()
            || kept.contains(&(process, it.failure.number))
    });
    failures.sort_by_key(|it| {
        Reverse((is_decisive(it), !it.1.failure.is_recovered, it.1.failure.time_ns))
    });
    failures.truncate(MAX_FAILURES);
    failures.sort_by_key(|&(process, it)| (it.failure.time_ns, process, it.failure.number));
    let shown = |failed @ &(process, about): &(usize, &FailureSummary)| ShownFailure {
        process,
        line: Row::of_request(
            namer,
            measured.of(process),
            about.failure.origin,
            about.failure.bytes,
        ),
        about: about.clone(),
        is_decisive: is_decisive(failed),
    };
    failures.iter().map(shown).collect()
}

impl PartReport {
    /// Each with its id in the first pass.
    fn drawn_accounts(&self) -> impl Iterator<Item = (usize, &Account)> {
        let drawn = self.devices.iter().filter(|device| device.is_drawn);
        let layers = drawn.flat_map(|device| &self.summary.accounts[device.layers.clone()]);
        layers.filter_map(|layer| Some((layer.id?, &layer.account)))
    }

    fn new_history(&self, selection: &Selection, room: Room) -> History {
        let accounts = self.drawn_accounts().map(|(_, account)| account.clone()).collect();
        let failures =
            self.failures.iter().map(|it| (it.process, it.about.failure.number)).collect();
        let mut history =
            History::new(self.axis, accounts, failures, DELTAS_IN_REPLAY, room.ranges);
        selection.recall(&mut history, self.drawn_accounts().map(|(id, _)| id));
        history
    }

    /// Stores the history's ranges, phases and holders in this report, and returns its tracks.
    fn take_history(
        &mut self,
        history: History,
        room: Room,
        pass: &Pass<()>,
        namer: &mut Namer,
    ) -> Vec<Followed> {
        let History { followed: mut tracks, longest_ranges, range_count, longest_phases, .. } =
            history;
        let stepping = self.summary.tensors.as_ref().map(|tensors| tensors.process);
        let phases =
            longest_phases.into_iter().map(|it| it.0).filter(|it| Some(it.process) == stepping);
        self.phases.extend(phases.map(|it| RangeRun {
            process: it.process,
            name: Phase::from_code(it.range.into()).map_or("", Phase::name).into(),
            start_ns: it.start_ns,
            duration_ns: it.duration_ns,
        }));
        self.phases.sort_by_key(|phase| phase.start_ns);
        let mut ranges: Vec<_> = longest_ranges.into_iter().map(|range| range.0).collect();
        ranges.sort_by_key(|range| (range.start_ns, Reverse(range.duration_ns), range.range));
        self.range_count = range_count;
        self.ranges.extend(ranges.into_iter().map(|it| RangeRun {
            process: it.process,
            name: pass.replayed.origins(it.process).range_name(it.range).into(),
            start_ns: it.start_ns,
            duration_ns: it.duration_ns,
        }));
        let per_track = room.divided(tracks.len());
        let accounts = Vec::from_iter(self.drawn_accounts().map(|(id, it)| (id, it.clone())));
        for (followed, (id, account)) in tracks.iter_mut().zip(accounts) {
            followed.close();
            let (run, replayed) = (pass.selection.run, &pass.replayed);
            let id_in_pass = replayed.accounts.list.iter().position(|it| *it == account);
            if let Some(account) = id_in_pass.filter(|_| account.is_framework()) {
                let censuses = AccountCensuses { run, replayed, account };
                let tables = holder_tables::of(self, followed, censuses, per_track.stack_nodes);
                self.holders.extend(tables.map(|tables| (id, tables)));
            }
            rank_origins(followed, |process| pass.of(process), namer, per_track.stack_nodes);
        }
        tracks
    }

    fn name_tracks(
        &mut self,
        tracks: Vec<Followed>,
        room: Room,
        pass: &Pass<()>,
        stacks: &mut Builder,
        namer: &mut Namer,
    ) {
        let ids: Vec<_> = self.drawn_accounts().map(|(id, _)| id).collect();
        let per_track = room.divided(ids.len());
        for (id, mut followed) in ids.into_iter().zip(tracks) {
            stacks.name(&mut followed, |process| pass.of(process), namer, per_track.stack_nodes);
            followed.track.thin_to(per_track.deltas);
            let (peak, points, at_failures) =
                (followed.track.peak(), followed.track.points, followed.at_failures);
            self.histories.insert(id, AccountHistory { points, peak, at_failures });
        }
    }
}
