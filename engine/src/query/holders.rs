//! What kept each tensor alive, by the census that is nearest to a moment.

use super::moments::When;
use super::rows::Row;
use super::snapshot::{AccountAt, Snapshot};
use crate::analysis::Held;
use crate::names::Key;
use crate::replay::{Census, CensusRow, Observer, Replayed};
use crate::run::Run;
use anyhow::{Context, Result, ensure};
use memhook_format::record::CensusOccasion;
use std::cmp::Reverse;
use std::collections::BTreeMap;

const GARBAGE: &str = "garbage";
const NO_OBJECT: &str = "(no Python object)";

/// When a census was taken, and why.
#[derive(Clone, Copy)]
pub struct CensusAt {
    pub time_ns: u64,
    pub occasion: CensusOccasion,
}

/// Whether a census has about the bytes of a moment.
pub(super) fn is_like(census_bytes: u64, moment_bytes: u64) -> bool {
    census_bytes.abs_diff(moment_bytes) <= moment_bytes / 10
}

/// The position of the census that is nearest in time, with two exceptions. A failure has a census of
/// its own, taken just after it. And a peak may be so short that the nearest census in time has little
/// of it, so for a peak the nearest in bytes is taken.
fn nearest<'a>(
    censuses: &'a [Census],
    when: When,
    time_ns: u64,
    distance_bytes: impl Fn(&'a Census) -> u64,
) -> Option<usize> {
    (0..censuses.len()).min_by_key(|&position| {
        let census = &censuses[position];
        let unlikeness = match when {
            When::Failure { .. } => u64::from(
                census.occasion != CensusOccasion::OutOfMemory || census.time_ns < time_ns,
            ),
            When::Peak | When::Step { .. } => distance_bytes(census),
            _ => 0,
        };
        (unlikeness, census.time_ns.abs_diff(time_ns))
    })
}

/// Holders are known at a few moments only, which no growth and no other run can be set against.
pub(super) fn refuse(key: Key) -> Result<()> {
    ensure!(key != Key::Holder, "only `memhook top` and the report can group by holder");
    Ok(())
}

/// The censuses of one account's tensors.
#[derive(Clone, Copy)]
pub(super) struct AccountCensuses<'a> {
    pub run: &'a Run,
    pub replayed: &'a Replayed,
    pub account: usize,
}

/// One process's census, as a position among its finished ones.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Chosen {
    process: usize,
    position: usize,
}

impl<'a> AccountCensuses<'a> {
    fn all_of(self, process: usize) -> &'a [Census] {
        &self.replayed.outcomes[&process].evidence.censuses.finished
    }

    fn rows_of(self, process: usize, census: &'a Census) -> impl Iterator<Item = &'a CensusRow> {
        let accounts = &self.replayed.accounts;
        let rows = census.rows.iter();
        rows.filter(move |row| accounts.find(process, row.account) == Some(self.account))
    }

    /// Whether this process uses the account, and has taken any census.
    pub fn has_any(self, process: usize) -> bool {
        self.replayed.accounts.of_process(process).any(|id| id == self.account)
            && !self.all_of(process).is_empty()
    }

    /// The census that stands for a moment at which the process held `moment_bytes`, unless the
    /// process was not running then. With no time, the moment is the process's own end.
    pub fn choose(
        self,
        process: usize,
        when: When,
        time_ns: Option<u64>,
        moment_bytes: u64,
    ) -> Option<Chosen> {
        let end_ns = self.replayed.outcomes[&process].end_ns;
        let time_ns = time_ns.unwrap_or(end_ns);
        if !(self.run.processes[process].start_ns..=end_ns).contains(&time_ns) {
            return None;
        }
        let distance_bytes = |census| {
            let sizes = self.rows_of(process, census).map(|row| row.bytes);
            let bytes = sizes.fold(0, u64::saturating_add);
            if is_like(bytes, moment_bytes) { 0 } else { bytes.abs_diff(moment_bytes) }
        };
        let position = nearest(self.all_of(process), when, time_ns, distance_bytes)?;
        Some(Chosen { process, position })
    }

    pub fn taken_at(self, Chosen { process, position }: Chosen) -> CensusAt {
        let Census { time_ns, occasion, .. } = self.all_of(process)[position];
        CensusAt { time_ns, occasion }
    }

    /// A row for each holder in these censuses, the largest first.
    pub fn summed(self, chosen: &[Chosen]) -> Vec<Row> {
        let mut sums = BTreeMap::<&str, Row>::new();
        for &Chosen { process, position } in chosen {
            let census = &self.all_of(process)[position];
            for row in self.rows_of(process, census) {
                let name = census
                    .holder_of(row)
                    .map_or(NO_OBJECT, |it| if it.is_garbage() { GARBAGE } else { &it.path });
                let new = || Row { label: name.into(), process, ..Row::default() };
                let sum = sums.entry(name).or_insert_with(new);
                sum.bytes = sum.bytes.saturating_add(row.bytes);
                sum.blocks += row.blocks;
            }
        }
        let mut rows: Vec<_> = sums.into_values().collect();
        rows.sort_by_key(|row| Reverse(row.bytes));
        rows
    }
}

/// The holders at a snapshot's moment, with the census that is furthest from it in time.
pub(super) fn rows(
    snapshot: &Snapshot<impl Observer>,
    held: &[Held],
) -> Result<(Vec<Row>, CensusAt)> {
    let (replayed, run) = (&snapshot.pass.replayed, snapshot.pass.selection.run);
    let censuses = AccountCensuses { run, replayed, account: snapshot.account };
    let AccountAt { when, time_ns, .. } = snapshot.at;
    let processes = replayed.outcomes.keys().copied().filter(|&it| censuses.has_any(it));
    let chosen = Vec::from_iter(processes.filter_map(|process| {
        let sizes = held.iter().filter(|it| it.process == process).map(|it| it.bytes);
        censuses.choose(process, when, time_ns, sizes.fold(0, u64::saturating_add))
    }));
    let furthest = chosen.iter().max_by_key(|&&it| {
        let wanted_ns = time_ns.unwrap_or(replayed.outcomes[&it.process].end_ns);
        censuses.taken_at(it).time_ns.abs_diff(wanted_ns)
    });
    let furthest = furthest.with_context(|| {
        format!(
            "{}: no census of what holds these tensors; that takes `memhook run --holders`, and a run that is not killed at once",
            run.name
        )
    })?;
    Ok((censuses.summed(&chosen), censuses.taken_at(*furthest)))
}
