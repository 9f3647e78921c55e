//! Replays what the logs have gained, and keeps the figures that a status shows.

use super::status::{BadEnding, FailureAlarm, LineChoice, LiveAccount, RunState, Status};
use crate::analysis::{Growth, GrowthObserver, Holdings, Moment, Totals};
use crate::names::{Key, Namer, ProcessOrigins};
use crate::query::accounts::{self, Candidate};
use crate::query::findings::{self, Finding};
use crate::query::rows::{self, RowOptions, Rows};
use crate::query::selection::{self, Filters, Selection};
use crate::query::sources::Sources;
use crate::query::summary::{SummaryOptions, summary};
use crate::replay::{Account, Detail, Replay, Request, Stacks};
use crate::run::{Ended, Follower, Process, Run};
use anyhow::Result;
use memhook_format::header::Field;
use std::collections::BTreeSet;
use std::time::UNIX_EPOCH;

const CURVE_BUCKETS: usize = 2048;

pub struct Live {
    follower: Follower,
    filters: Filters,
    namer: Namer,
    so_far: SoFar,
    /// Once the run is over.
    final_findings: Option<Vec<Finding>>,
}

struct SoFar {
    replay: Replay,
    processes: BTreeSet<usize>,
    /// Those whose threads' events came in batches, and so perhaps a free before its allocation.
    disordered: BTreeSet<usize>,
    /// How far the run has been followed.
    time_ns: u64,
    /// The holdings are those of now, and those at the peak.
    observers: (Totals, (Holdings, Holdings)),
    growth: Growth,
}

impl SoFar {
    fn new(run: &Run, request: Request) -> Self {
        let holdings = (Holdings::new(Moment::Now), Holdings::new(Moment::Peak));
        Self {
            processes: request.processes.iter().copied().collect(),
            replay: Replay::new(run, request),
            disordered: BTreeSet::new(),
            time_ns: 0,
            observers: (Totals::new(CURVE_BUCKETS), holdings),
            growth: Growth::for_findings(),
        }
    }
}

impl Live {
    pub fn new(follower: Follower, filters: Filters) -> Self {
        let run = &follower.run;
        let request = filters.request(run, filters.processes(run).unwrap_or_default());
        let detail = Detail { traits: true, ..Detail::of(Stacks::Lines).compacting() };
        let request = Request { detail, ..request };
        let (namer, so_far) =
            (Namer::new(run, request.ownership.clone()), SoFar::new(run, request));
        let mut live = Self { follower, filters, namer, so_far, final_findings: None };
        live.advance();
        live
    }

    /// Takes in what has been logged since. Tells whether it had to start over, which changes the
    /// accounts' ids: once buffered logs are whole, reading them again puts the figures right.
    pub fn refresh(&mut self) -> Result<bool> {
        self.follower.refresh()?;
        let starts_over = self.follower.is_over() && !self.so_far.disordered.is_empty();
        if starts_over {
            self.so_far = SoFar::new(&self.follower.run, self.so_far.replay.request.clone());
        }
        self.advance();
        Ok(starts_over)
    }

    pub fn run(&self) -> &Run {
        &self.follower.run
    }

    fn advance(&mut self) {
        let (run, present_ns) = (&self.follower.run, self.present_ns());
        let SoFar { replay, processes, disordered, time_ns, observers, growth } = &mut self.so_far;
        // A rank or a pid that is not there yet may still come.
        for process in self.filters.processes(run).unwrap_or_default() {
            if processes.insert(process) {
                replay.add(run, process);
            }
            let log = &run.processes[process].log;
            if log.is_being_written && log.header.get(Field::Buffered) != 0 {
                disordered.insert(process);
            }
        }
        let growing = GrowthObserver { run, growth, namer: &mut self.namer };
        replay.advance(run, &mut (observers, growing), u64::MAX, &mut |_| {});
        *time_ns = present_ns.max(replay.so_far().end_ns).min(replay.request.to_ns);
    }

    /// An idle program logs nothing, so while it runs the time comes from the wall clock.
    fn present_ns(&self) -> u64 {
        let first = &self.follower.run.processes[0];
        let refreshed = self.follower.refreshed_at.duration_since(UNIX_EPOCH).unwrap_or_default();
        let elapsed_ns = (refreshed.as_nanos() as u64).saturating_sub(first.info.start_unix_ns);
        if self.follower.is_running() { first.start_ns + elapsed_ns } else { 0 }
    }

    pub fn status(&mut self, choice: LineChoice) -> Status {
        let (failures, findings) = (self.failure_alarm(), self.findings());
        let (run, SoFar { replay, processes, time_ns, observers, .. }) =
            (&self.follower.run, &self.so_far);
        let (totals, (now, at_peak)) = observers;
        let has_all_ended = replay.so_far().outcomes.len() == processes.len();
        let mut candidates = accounts::candidates(
            run,
            &replay.so_far().accounts.list,
            totals,
            &self.filters.accounts,
        );
        candidates.sort_by_key(|it| it.account.order());
        let account = choice.account.or(accounts::featured(&candidates).map(|it| it.id));
        let are_lines_at_peak = choice.is_at_peak || has_all_ended;
        let holdings = if are_lines_at_peak { at_peak } else { now };
        let held = account.map(|account| holdings.in_account(account)).unwrap_or_default();
        let of = |process| ProcessOrigins { run, process, origins: replay.origins(process) };
        let lines = rows::group(&mut self.namer, of, &held, Key::Line);
        let options = RowOptions { limit: choice.line_count, has_source_text: true };
        let lines = Rows::new(lines, options, run, &mut self.namer).shown;

        let main = run.last_image(processes.first().copied().unwrap_or(0));
        let count = self.chosen().filter(|process| process.ended() == Ended::Running).count();
        Status {
            command: main.short_command(),
            state: match processes.len() {
                0 => RunState::Waiting,
                _ if count == 0 => RunState::Ended(main.ended()),
                of_count => RunState::Running { count, of_count },
            },
            is_over: self.follower.is_over() || *time_ns == replay.request.to_ns,
            has_all_ended,
            from_ns: replay.request.from_ns.min(*time_ns),
            time_ns: *time_ns,
            failures,
            findings,
            bad_ending: self.bad_ending(),
            warnings: self.warnings(),
            chosen: candidates.iter().position(|it| Some(it.id) == account),
            accounts: self.accounts(&candidates, has_all_ended),
            are_lines_at_peak,
            lines,
        }
    }

    /// For the last status: refuses filters that have matched nothing, or gives all the warnings.
    pub fn conclude(&self, status: &Status) -> Result<Vec<String>> {
        let (run, replay) = (&self.follower.run, &self.so_far.replay);
        self.filters.processes(run)?;
        if status.is_over {
            selection::check_reached(run, replay.so_far(), replay.request.from_ns)?;
        }
        if status.accounts.is_empty() && !self.filters.accounts.is_empty() {
            return Err(self.filters.accounts.refusal(run, &replay.so_far().accounts.list));
        }
        let later = selection::warnings(run, replay.so_far(), &self.namer).into_iter();
        let later = later.filter(|warning| !status.warnings.contains(warning));
        Ok(status.warnings.iter().cloned().chain(later).collect())
    }

    fn chosen(&self) -> impl Iterator<Item = &Process> {
        self.so_far.processes.iter().map(|&process| &self.follower.run.processes[process])
    }

    fn warnings(&self) -> Vec<String> {
        let run = &self.follower.run;
        let of_processes = self.chosen().flat_map(|it| it.losses().into_iter().chain(it.notices()));
        let buffering = self.so_far.disordered.first().map(|&process| {
            let label = run.processes[process].label();
            format!("{label} logs in buffered mode: figures lag, and are approximate until the end")
        });
        let simulated =
            run.is_simulated().then(|| "this is a simulated run, by `memhook fit`".into());
        simulated
            .into_iter()
            .chain(run.warnings.iter().cloned())
            .chain(buffering)
            .chain(of_processes)
            .collect()
    }

    fn accounts(&self, candidates: &[Candidate], has_all_ended: bool) -> Vec<LiveAccount> {
        let (run, SoFar { replay, processes, disordered, observers: (totals, _), .. }) =
            (&self.follower.run, &self.so_far);
        let accounts = &replay.so_far().accounts;
        // By account: `None` until it has a process.
        let mut is_approximate = vec![None; accounts.list.len()];
        for &process in processes {
            let used = totals.of_process(process).iter();
            used.filter_map(|(local, _)| accounts.find(process, *local)).for_each(|id| {
                is_approximate[id] =
                    Some(is_approximate[id].is_some() || disordered.contains(&process))
            });
        }
        let status = |&Candidate { id, account, peak_bytes }: &Candidate| {
            let figures = totals.of(id);
            LiveAccount {
                id,
                label: account.label(run),
                host: run.hosts[account.host].clone(),
                device: account.device.clone(),
                layer: account.layer_name.clone(),
                current_bytes: if has_all_ended { figures.end_bytes } else { figures.total_bytes },
                peak_bytes,
                peak_time_ns: figures.peak_time_ns,
                is_approximate: is_approximate[id] == Some(true),
                allocations: figures.allocations,
                capacity_bytes: account.gpu.and_then(|gpu| run.devices[gpu].info.capacity_bytes),
                curve: totals.curve(id),
            }
        };
        candidates.iter().map(status).collect()
    }

    /// Some findings rest on samples, or on a failure that is final. So once the run is over, they are
    /// the summary's.
    fn findings(&mut self) -> Vec<Finding> {
        let (run, SoFar { replay, processes, observers: (totals, (_, at_peak)), growth, .. }) =
            (&self.follower.run, &self.so_far);
        let has_failures = || replay.so_far().outcomes.values().any(|it| !it.failures.is_empty());
        if self.follower.is_over() && (!run.samples.is_empty() || has_failures()) {
            let of_summary =
                || summary(&Selection::new(run, &self.filters)?, SummaryOptions::WHOLE);
            return self
                .final_findings
                .get_or_insert_with(|| of_summary().map(|it| it.findings).unwrap_or_default())
                .clone();
        }
        let sources = Sources {
            run,
            filter: &self.filters.accounts,
            from_ns: replay.request.from_ns,
            processes: processes.iter().filter_map(|&id| Some((id, replay.process(id)?))).collect(),
            replayed: replay.so_far(),
            totals,
            at_peak,
            growth,
            samples: None,
            out_of_memory: None,
        };
        findings::find(&sources, &mut self.namer)
    }

    fn failure_alarm(&mut self) -> Option<FailureAlarm> {
        let (run, replay) = (&self.follower.run, &self.so_far.replay);
        let all = self.so_far.processes.iter().flat_map(|&process| {
            replay
                .process(process)
                .into_iter()
                .flat_map(|it| it.failures)
                .map(move |failure| (process, failure))
        });
        let standing: Vec<_> = all
            .filter(|(_, it)| !it.is_recovered && it.time_ns >= replay.request.from_ns)
            .map(|(process, it)| {
                (process, it, Account::merged(run, &run.processes[process], it.account))
            })
            .filter(|(.., account)| self.filters.accounts.matches(run, account))
            .collect();
        let &(process, latest, ref account) =
            standing.iter().max_by_key(|(_, it, _)| it.time_ns)?;
        let of = ProcessOrigins { run, process, origins: replay.origins(process) };
        Some(FailureAlarm {
            count: standing.len(),
            account_label: account.label(run),
            time_ns: latest.time_ns,
            line: self.namer.label(of, latest.origin, Key::Line),
        })
    }

    fn bad_ending(&self) -> Option<BadEnding> {
        let mut bad = self.chosen().filter(|process| process.has_ended_badly());
        let first = bad.next().filter(|_| self.so_far.processes.len() > 1)?;
        let (process_label, rank, ended) = (first.label(), first.rank(), first.ended());
        Some(BadEnding { process_label, rank, ended, further_count: bad.count() })
    }
}
