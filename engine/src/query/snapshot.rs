//! What a run held at the moment that the user has named.

use super::accounts::{self, LargerMappings};
use super::moments::{self, At, Found, When};
use super::selection::{Pass, Selection, check_reached};
use crate::analysis::{Held, Holdings, Moment};
use crate::names::Key;
use crate::replay::{Account, Detail, Observer};
use anyhow::Result;
use memhook_common::units;
use memhook_format::record::Layer;
use std::cell::Cell;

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
        let Found { moment, when, time_ns, account } = moments::find(selection, at, is_of_tensors)?;
        let time = || time_ns.unwrap_or(0);
        let first_holdings = Cell::new(Some(selection.holdings(moment, time())?));
        // A step's figures are those of one process.
        let selection = &match (moment, wanted.has_all_chosen) {
            (Moment::After { process, .. }, false) => selection.with_processes(vec![process]),
            _ => selection.clone(),
        };
        let new = || {
            let again = || selection.holdings(moment, time()).expect("that has worked before");
            (first_holdings.take().unwrap_or_else(again), new())
        };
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
        if moment == Moment::Peak && time_ns.is_some_and(|it| it != pass.totals.of(id).peak_time_ns)
        {
            return Err(selection.given_up(time(), &units::time(time())));
        }
        let at = AccountAt {
            account: list[id].clone(),
            when,
            time_ns: time_ns.or((at == At::Peak).then(|| pass.totals.of(id).peak_time_ns)),
            larger_mappings: accounts::larger_mappings(&pass.candidates(), id),
        };
        Ok(Self { pass, account: id, at })
    }

    pub fn held(&self, account: usize) -> Vec<Held> {
        let mut held = self.pass.observer.0.in_account(account);
        // A checkpoint brings the blocks of all processes.
        held.retain(|it| self.pass.replayed.outcomes.contains_key(&it.process));
        held
    }
}
