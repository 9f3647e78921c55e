//! Replays what the logs have gained, and keeps the figures that a status shows.

use super::so_far::SoFar;
use super::status::{BadEnding, FailureAlarm, LineChoice, LiveAccount, RunState, Status};
use crate::names::{Key, Namer, ProcessOrigins};
use crate::query::accounts::{self, Candidate};
use crate::query::findings::{self, Finding};
use crate::query::rows::{self, RowOptions, Rows};
use crate::query::selection::{self, Filters, Selection};
use crate::query::sources::Sources;
use crate::query::summary::{SummaryOptions, summary};
use crate::replay::Account;
use crate::run::{Checkpoint, Ended, Follower, Process, Run};
use anyhow::Result;
use memhook_format::header::Field;
use std::sync::Arc;

/// After so many, a bounded run is opened anew, and so sheds the workers that it has folded.
const MAX_NEW_PROCESSES: usize = 1024;

pub struct Live {
    pub(super) follower: Follower,
    pub(super) filters: Filters,
    namer: Namer,
    pub(super) so_far: SoFar,
    first_process_count: usize,
    /// Once the run is over.
    final_findings: Option<Vec<Finding>>,
}

impl Live {
    pub fn new(follower: Follower, filters: Filters) -> Self {
        let so_far = SoFar::new(&follower.run, &filters);
        let namer = Namer::new(&follower.run, so_far.replay.request.ownership.clone());
        let first_process_count = follower.run.processes.len();
        let mut live =
            Self { follower, filters, namer, so_far, first_process_count, final_findings: None };
        live.advance();
        live
    }

    /// Takes in what has been logged since. Tells whether it had to start over, which changes the
    /// accounts' ids: once buffered logs are whole, reading them again puts the figures right, and a
    /// bounded run may have given up events that were not read yet.
    pub fn refresh(&mut self) -> Result<bool> {
        let (is_bounded, followed_ns) =
            (self.follower.run.hold_events(true), self.follower.present_ns());
        let has_samples = self.so_far.sampled.is_some();
        let is_overtaken =
            is_bounded && Checkpoint::present_whole_from_ns(self.run()) > followed_ns;
        let refreshed = match (is_overtaken, has_samples) {
            (true, _) => Ok(()),
            (_, true) => self.follower.refresh_with_samples(),
            (_, false) => self.follower.refresh(),
        };
        let run = &self.follower.run;
        let has_holes =
            |it: &Process| it.log.header.get(Field::GivenUpBytes) > 0 && it.log.damage().is_some();
        let reopens = is_bounded
            && (is_overtaken
                || refreshed.is_err()
                || run.processes.iter().any(has_holes)
                || run.processes.len() > self.first_process_count + MAX_NEW_PROCESSES
                || self.follower.is_over());
        let starts_over =
            reopens || (self.follower.is_over() && !self.so_far.disordered.is_empty());
        if let Some(folder) = run.folder().filter(|_| reopens) {
            self.follower = Follower::new(Run::open_tree(folder, &run.processes[0].info.tree)?);
            self.first_process_count = self.follower.run.processes.len();
        } else {
            refreshed?;
        }
        if starts_over {
            self.so_far = SoFar::new(&self.follower.run, &self.filters);
            self.so_far.resume_highs(&self.follower.run, followed_ns);
            self.namer =
                Namer::new(&self.follower.run, self.so_far.replay.request.ownership.clone());
            has_samples.then(|| self.follow_samples());
        }
        self.advance();
        if is_bounded && !self.follower.is_over() {
            for (process, position) in self.so_far.replay.positions() {
                Arc::make_mut(&mut self.follower.run.processes[process].log)
                    .give_up_passed(position);
            }
        }
        Ok(starts_over)
    }

    pub fn run(&self) -> &Run {
        &self.follower.run
    }

    fn advance(&mut self) {
        let present_ns = if self.follower.is_running() { self.follower.present_ns() } else { 0 };
        self.so_far.advance(&self.follower.run, &self.filters, &mut self.namer, present_ns);
        if !self.follower.is_over() {
            self.follower.run.hold_events(false);
        }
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
            .chain(self.so_far.narrowing.clone())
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
    pub(super) fn findings(&mut self) -> Vec<Finding> {
        let (run, SoFar { replay, processes, observers: (totals, (_, at_peak)), growth, .. }) =
            (&self.follower.run, &self.so_far);
        let has_failures = || replay.so_far().outcomes.values().any(|it| !it.failures.is_empty());
        if self.follower.is_over()
            && self.so_far.narrowing.is_none()
            && (!run.samples.is_empty() || has_failures())
        {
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
