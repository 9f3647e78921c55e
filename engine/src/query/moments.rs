//! Finds the moment that the user has named.

use super::accounts::{self, AccountFilter};
use super::selection::Selection;
use super::steps::steps;
use super::summary::killed_process;
use crate::analysis::Moment;
use crate::analysis::OutOfMemory;
use crate::replay::{Account, Detail, Failure};
use anyhow::{Context, Result};
use memhook_common::units;
use memhook_format::record::Phase;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum At {
    Peak,
    End,
    OutOfMemory,
    /// Whether or not the program got over it.
    FirstFailure,
    LastFailure,
    /// The peak of the step with this number.
    Step(u64),
    Time(u64),
}

impl std::str::FromStr for At {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.to_lowercase().as_str() {
            "peak" => Ok(Self::Peak),
            "end" => Ok(Self::End),
            "oom" => Ok(Self::OutOfMemory),
            "first-failure" => Ok(Self::FirstFailure),
            "last-failure" => Ok(Self::LastFailure),
            word => match word.strip_prefix("step:") {
                Some(number) => number.trim().parse().ok().filter(|&it| it > 0).map(Self::Step),
                None => units::parse_time(text).ok().map(Self::Time),
            }
            .ok_or("expected peak, end, oom, first-failure, last-failure, a step such as step:1, or a time such as 1.5s".into()),
        }
    }
}

/// What an `At` has turned out to be.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum When {
    Peak,
    End,
    Time,
    Step {
        number: u64,
        phase: Phase,
    },
    /// `is_after_loss`: the recording had stopped, and what was held then stands in.
    Failure {
        is_after_loss: bool,
    },
    Kill {
        process: usize,
    },
}

pub(super) struct Found {
    pub moment: Moment,
    pub when: When,
    pub time_ns: Option<u64>,
    /// The one that ran out, unless the user has named another.
    pub account: Option<Account>,
}

pub(super) fn find(selection: &Selection, at: At, is_of_tensors: bool) -> Result<Found> {
    let plain = |moment, when, time_ns| Found { moment, when, time_ns, account: None };
    Ok(match at {
        At::Peak => plain(Moment::Peak, When::Peak, None),
        At::End => plain(Moment::End, When::End, None),
        At::Time(time_ns)
            if time_ns < selection.run.whole_from_ns() && selection.past().is_some() =>
        {
            match selection.kept_moment_at(time_ns) {
                Some(Moment::Failure { .. }) => find_failure(selection, at, is_of_tensors)?,
                Some(moment @ Moment::EndOf { process }) => {
                    plain(moment, When::Kill { process }, Some(time_ns))
                }
                // `Snapshot` refuses it, unless it is the time of the account's peak.
                _ => plain(Moment::Peak, When::Peak, Some(time_ns)),
            }
        }
        At::Time(time_ns) => plain(Moment::Time(time_ns), When::Time, Some(time_ns)),
        At::OutOfMemory | At::FirstFailure | At::LastFailure => {
            find_failure(selection, at, is_of_tensors)?
        }
        At::Step(number) => find_step(selection, number)?,
    })
}

fn find_step(selection: &Selection, number: u64) -> Result<Found> {
    let steps = steps(selection)?;
    let (row, moment) = steps.peak_of(selection, number)?;
    let when = When::Step { number, phase: row.peak_phase };
    let (moment, time_ns) = match moment {
        Some(moment) => (moment, row.peak_time_ns),
        None => {
            // The account's own peak is kept, and is that of the first of the highest steps.
            let is_highest = steps
                .rows
                .iter()
                .find(|it| it.peak_bytes >= row.peak_bytes)
                .is_some_and(|it| it.number == number);
            let is_its_own = |&(bytes, time_ns): &(u64, u64)| {
                is_highest
                    && bytes == row.peak_bytes
                    && (row.start_ns..=row.end_ns).contains(&time_ns)
            };
            let peak = selection.kept_peak_of(&steps.account).filter(is_its_own);
            (
                Moment::Peak,
                peak.ok_or_else(|| selection.given_up(row.start_ns, &format!("step {number}")))?.1,
            )
        }
    };
    Ok(Found { moment, when, time_ns: Some(time_ns), account: Some(steps.account) })
}

fn find_failure(selection: &Selection, at: At, is_of_tensors: bool) -> Result<Found> {
    let (run, filter, processes) = (selection.run, &selection.accounts, selection.processes());
    let mut totals = selection.totals();
    let replayed = selection.replay(Detail::default(), &mut totals);
    let find = |filter: &AccountFilter| {
        let is_wanted = |account: &Account, failure: &Failure| {
            filter.matches(run, account) && failure.time_ns >= selection.request.from_ns
        };
        let mut all = Vec::new();
        for &process in processes {
            let account = |it: &Failure| Account::merged(run, &run.processes[process], it.account);
            let failures = replayed.outcomes[&process].failures.iter();
            all.extend(
                failures
                    .map(|it| (process, it.clone(), account(it)))
                    .filter(|it| is_wanted(&it.2, &it.1)),
            );
        }
        all.sort_by_key(|it| it.1.time_ns);
        match at {
            At::FirstFailure => all.into_iter().next(),
            At::LastFailure => all.pop(),
            At::Time(time_ns) => all.into_iter().find(|(process, it, _)| {
                it.time_ns == time_ns
                    && selection.kept_moment_at(time_ns)
                        == Some(Moment::Failure { process: *process, number: it.number })
            }),
            _ => OutOfMemory::find(run, &replayed, processes, is_wanted)
                .map(|it| (it.process, it.failure, it.account)),
        }
    };
    let at_failure = |(process, failure, account): (usize, Failure, Account)| {
        let device = filter.device.clone().or(Some(account.device.clone()));
        let on_same_device = AccountFilter { device, ..filter.clone() };
        let others = accounts::candidates(run, &replayed.accounts.list, &totals, &on_same_device);
        let choose = if is_of_tensors { accounts::of_tensors } else { accounts::default };
        let other = choose(&others).map(|other| other.account.clone());
        let is_wanted =
            |it: &Account| filter.matches(run, it) && (it.is_framework() || !is_of_tensors);
        Found {
            moment: Moment::Failure { process, number: failure.number },
            when: When::Failure { is_after_loss: failure.is_after_loss },
            time_ns: Some(failure.time_ns),
            account: Some(account).filter(is_wanted).or(other),
        }
    };
    let at_kill = |process| Found {
        moment: Moment::EndOf { process },
        when: When::Kill { process },
        time_ns: Some(replayed.outcomes[&process].end_ns),
        account: None,
    };
    let found = find(&AccountFilter { layer: None, ..filter.clone() })
        .map(at_failure)
        .or_else(|| {
            killed_process(run, processes, &totals).filter(|_| at == At::OutOfMemory).map(at_kill)
        })
        .or_else(|| find(&AccountFilter::default()).map(at_failure));
    let more = if at == At::OutOfMemory { " for good, and no process was killed" } else { "" };
    found.with_context(|| format!("{}: no allocation failed{more}; try --at peak", run.name))
}
