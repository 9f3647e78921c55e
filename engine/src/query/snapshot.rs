//! What a run held at the moment that the user has named.

use super::accounts::{self, AccountFilter, LargerMappings};
use super::selection::{Pass, Selection, check_reached};
use super::steps::steps;
use super::summary::killed_process;
use crate::analysis::{Held, Holdings, Moment, OutOfMemory, Totals};
use crate::names::Key;
use crate::replay::{Account, Detail, Observer};
use anyhow::{Context, Result};
use memhook_common::units;
use memhook_format::record::{Layer, Phase};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum At {
    Peak,
    End,
    OutOfMemory,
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
            word => match word.strip_prefix("step:") {
                Some(number) => number.trim().parse().ok().filter(|&it| it > 0).map(Self::Step),
                None => units::parse_time(text).ok().map(Self::Time),
            }
            .ok_or("expected peak, end, oom, a step such as step:1, or a time such as 1.5s".into()),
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

/// One account at one moment.
#[derive(Clone)]
pub struct AccountAt {
    pub account: Account,
    pub when: When,
    pub time_ns: Option<u64>,
    pub larger_mappings: Option<LargerMappings>,
}

/// Which accounts a snapshot must have.
#[derive(Clone, Copy, Default)]
pub(super) struct Wanted {
    /// Otherwise only the one that it is about.
    pub has_all_chosen: bool,
    /// It is about a framework's layer, unless the user has named one.
    pub is_of_tensors: bool,
}

impl Wanted {
    pub fn for_key(key: Key) -> Self {
        Self { has_all_chosen: false, is_of_tensors: key.is_of_tensors() }
    }

    pub fn with_all_chosen(self) -> Self {
        Self { has_all_chosen: true, ..self }
    }
}

pub(super) struct Snapshot<'a, O> {
    pub pass: Pass<'a, (Holdings, O)>,
    /// The id of the account in `at`.
    pub account: usize,
    pub at: AccountAt,
}

struct Found {
    moment: Moment,
    when: When,
    time_ns: Option<u64>,
    /// The one that ran out, unless the user has named another.
    account: Option<Account>,
}

impl<'a, O: Observer> Snapshot<'a, O> {
    /// `new` makes a further observer, which shares the pass.
    pub fn take(
        selection: &Selection<'a>,
        at: At,
        mut detail: Detail,
        wanted: Wanted,
        new: impl Fn() -> O,
    ) -> Result<Self> {
        let is_of_tensors = wanted.is_of_tensors && selection.accounts.layer.is_none();
        let plain = |moment, when, time_ns| Found { moment, when, time_ns, account: None };
        let Found { moment, when, time_ns, account } = match at {
            At::Peak => plain(Moment::Peak, When::Peak, None),
            At::End => plain(Moment::End, When::End, None),
            At::Time(time_ns) => plain(Moment::Time(time_ns), When::Time, Some(time_ns)),
            At::OutOfMemory => find_out_of_memory(selection, is_of_tensors)?,
            At::Step(number) => find_step(selection, number)?,
        };
        // A step's figures are those of one process.
        let selection = &match (moment, wanted.has_all_chosen) {
            (Moment::After { process, .. }, false) => selection.with_processes(vec![process]),
            _ => selection.clone(),
        };
        let new = || (Holdings::new(moment), new());
        let pass = match (&account, wanted.has_all_chosen) {
            (None, false) if !is_of_tensors => selection.pass_for_default(detail, new)?,
            _ => {
                detail.skips_heap = !wanted.has_all_chosen
                    && account.as_ref().is_none_or(|it| it.layer != Some(Layer::Heap));
                selection.pass(detail, new)?
            }
        };
        check_reached(selection.run, &pass.replayed, time_ns.unwrap_or(0))?;
        let list = &pass.replayed.accounts.list;
        let found = list.iter().position(|known| Some(known) == account.as_ref());
        let default =
            || if is_of_tensors { pass.account_of_tensors() } else { pass.default_account() };
        let id = found.map_or_else(default, Ok)?;
        let at = AccountAt {
            account: list[id].clone(),
            when,
            time_ns: time_ns.or((at == At::Peak).then(|| pass.totals.of(id).peak_time_ns)),
            larger_mappings: accounts::larger_mappings(&pass.candidates(), id),
        };
        Ok(Self { pass, account: id, at })
    }

    pub fn held(&self, account: usize) -> Vec<Held> {
        self.pass.observer.0.in_account(account)
    }
}

fn find_step(selection: &Selection, number: u64) -> Result<Found> {
    let steps = steps(selection)?;
    let (row, moment) = steps.peak_of(selection, number)?;
    let when = When::Step { number, phase: row.peak_phase };
    Ok(Found { moment, when, time_ns: Some(row.peak_time_ns), account: Some(steps.account) })
}

fn find_out_of_memory(selection: &Selection, is_of_tensors: bool) -> Result<Found> {
    let (run, filter, processes) = (selection.run, &selection.accounts, selection.processes());
    let mut totals = Totals::new(0);
    let replayed = selection.replay(Detail::default(), &mut totals);
    let find = |filter: &AccountFilter| {
        OutOfMemory::find(run, &replayed, processes, |account, failure| {
            filter.matches(run, account) && failure.time_ns >= selection.request.from_ns
        })
    };
    let at_failure = |OutOfMemory { process, failure, account, .. }| {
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
        .or_else(|| killed_process(run, processes, &totals).map(at_kill))
        .or_else(|| find(&AccountFilter::default()).map(at_failure));
    found.with_context(|| {
        format!(
            "{}: no allocation failed for good, and no process was killed; try --at peak",
            run.name
        )
    })
}
