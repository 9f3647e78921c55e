//! What a run held at the moment that the user has named.

use super::rows::{self, Row};
use crate::analysis::{Holdings, Moment, OutOfMemory, Totals};
use crate::names::{Key, Namer};
use crate::replay::{Replayed, Request, replay};
use crate::run::{Ended, Run};
use crate::selection::{AccountFilter, check_reached, hint_at_mappings};
use crate::units;
use anyhow::{Context, Result};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum At {
    Peak,
    End,
    OutOfMemory,
    Time(u64),
}

impl std::str::FromStr for At {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.to_lowercase().as_str() {
            "peak" => Ok(Self::Peak),
            "end" => Ok(Self::End),
            "oom" => Ok(Self::OutOfMemory),
            _ => units::parse_time(text)
                .map(Self::Time)
                .map_err(|_| "expected peak, end, oom, or a time such as 1.5s".into()),
        }
    }
}

/// All accounts' holdings at one moment.
pub struct Snapshot {
    pub replayed: Replayed,
    pub totals: Totals,
    pub holdings: Holdings,
    /// The one that the filter means.
    pub account: usize,
    moment: Moment,
    pub time_ns: Option<u64>,
}

impl Snapshot {
    pub fn take(run: &Run, request: &Request, filter: &AccountFilter, at: At) -> Result<Self> {
        let (moment, time_ns, failed_account) = match at {
            At::Peak => (Moment::Peak, None, None),
            At::End => (Moment::End, None, None),
            At::Time(time_ns) => (Moment::Time(time_ns), Some(time_ns), None),
            At::OutOfMemory => find_out_of_memory(run, request, filter)?,
        };
        let mut observers = (Totals::new(0), Holdings::new(moment));
        let replayed = replay(run, request, &mut observers);
        let (totals, holdings) = observers;
        check_reached(run, &replayed, time_ns.unwrap_or(0).max(request.from_ns))?;
        let account = failed_account.map_or_else(|| filter.choose(run, &replayed, &totals), Ok)?;
        let time_ns = time_ns.or((at == At::Peak).then(|| totals.of(account).peak_time_ns));
        Ok(Self { replayed, totals, holdings, account, moment, time_ns })
    }

    pub fn rows(&self, namer: &mut Namer, account: usize, key: Key) -> Vec<Row> {
        rows::group(
            namer,
            |process| self.replayed.origins(process),
            &self.holdings.in_account(account),
            key,
        )
    }

    /// Of `self.account`. Only the first `limit` are sure to have labels.
    pub fn top_rows(&self, namer: &mut Namer, key: Key, limit: usize) -> Vec<Row> {
        if key != Key::Stack || limit == 0 {
            return self.rows(namer, self.account, key);
        }
        let held = self.holdings.in_account(self.account);
        rows::largest_stacks(namer, |process| self.replayed.origins(process), &held, limit)
    }

    pub fn hint(&self, run: &Run, filter: &AccountFilter) -> Option<String> {
        hint_at_mappings(run, &self.replayed, &self.totals, self.account)
            .filter(|_| filter.layer.is_none())
    }

    fn is_after_loss(&self, process: usize, number: u64) -> bool {
        let failures = &self.replayed.outcomes[&process].failures;
        failures.iter().any(|failure| failure.number == number && failure.is_after_loss)
    }

    pub fn title(&self, run: &Run) -> String {
        let time = units::time(self.time_ns.unwrap_or(0));
        let when = match self.moment {
            Moment::Peak => format!("its peak ({time})"),
            Moment::End => "the end".into(),
            Moment::Failure { process, number } if self.is_after_loss(process, number) => {
                format!("the end of its recording, before the failed allocation ({time})")
            }
            Moment::Failure { .. } => format!("the failed allocation ({time})"),
            Moment::EndOf { process } => {
                format!("the end of {}, which was killed ({time})", run.processes[process].label())
            }
            Moment::Time(_) | Moment::Now => time,
        };
        format!("{} at {when}", self.replayed.accounts.list[self.account].label(run))
    }
}

/// The moment, its time, and the account that ran out unless the user has named another.
fn find_out_of_memory(
    run: &Run,
    request: &Request,
    filter: &AccountFilter,
) -> Result<(Moment, Option<u64>, Option<usize>)> {
    let mut totals = Totals::new(0);
    let replayed = replay(run, request, &mut totals);
    let on_device = AccountFilter { layer: None, ..filter.clone() };
    let find = |filter: &AccountFilter| {
        OutOfMemory::find(run, &replayed, |account, failure| {
            filter.matches(run, account) && failure.time_ns >= request.from_ns
        })
    };
    let killed = replayed
        .outcomes
        .iter()
        .filter(|(process, _)| matches!(run.processes[**process].ended(), Ended::CutOff(_)));
    let fullness = |process: usize| {
        totals.of_process(process).iter().map(|(_, figures)| figures.end_bytes).max()
    };
    let killed = killed
        .max_by_key(|(process, _)| fullness(**process))
        .map(|(&process, outcome)| (Moment::EndOf { process }, Some(outcome.end_ns), None));
    let at_failure = |found: OutOfMemory| {
        let matching = replayed
            .accounts
            .find(found.process, found.failure.account)
            .filter(|_| filter.matches(run, &found.account));
        let on_same_device = || {
            AccountFilter {
                device: filter.device.clone().or(Some(found.account.device.clone())),
                ..filter.clone()
            }
            .choose(run, &replayed, &totals)
            .ok()
        };
        (
            Moment::Failure { process: found.process, number: found.failure.number },
            Some(found.failure.time_ns),
            matching.or_else(on_same_device),
        )
    };
    let found = find(&on_device)
        .map(at_failure)
        .or(killed)
        .or_else(|| find(&AccountFilter::default()).map(at_failure));
    found.with_context(|| {
        format!(
            "{}: no allocation failed for good, and no process was killed; try --at peak",
            run.name
        )
    })
}
