//! What kept each tensor alive, by the census that is nearest to a moment.

use super::moments::When;
use super::rows::Row;
use super::snapshot::Snapshot;
use crate::analysis::Held;
use crate::names::Key;
use crate::replay::{Census, CensusRow, Observer};
use anyhow::{Context, Result, ensure};
use memhook_format::record::CensusOccasion;
use std::cmp::Reverse;
use std::collections::BTreeMap;

const GARBAGE: &str = "garbage";
const NO_OBJECT: &str = "(no Python object)";

/// Of several processes' censuses, the one that is furthest from the moment.
#[derive(Clone, Copy)]
pub struct CensusAt {
    pub time_ns: u64,
    pub occasion: CensusOccasion,
}

/// Whether a census has about the bytes of a moment.
pub(super) fn is_like(census_bytes: u64, moment_bytes: u64) -> bool {
    census_bytes.abs_diff(moment_bytes) <= moment_bytes / 10
}

/// A failure has its own census, which follows it. A peak may be short, and the census that is nearest
/// in time may have little of it, so there the nearest in bytes is taken.
fn nearest(
    censuses: &[Census],
    when: When,
    time_ns: u64,
    distance_bytes: impl Fn(&Census) -> u64,
) -> Option<&Census> {
    censuses.iter().min_by_key(|census| {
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
    ensure!(key != Key::Holder, "only `memhook top` can group by holder");
    Ok(())
}

/// Largest first.
pub(super) fn rows(
    snapshot: &Snapshot<impl Observer>,
    held: &[Held],
) -> Result<(Vec<Row>, CensusAt)> {
    let (replayed, run) = (&snapshot.pass.replayed, snapshot.pass.selection.run);
    let (mut sums, mut used) = (BTreeMap::<&str, Row>::new(), Vec::new());
    for (&process, outcome) in &replayed.outcomes {
        let time_ns = snapshot.at.time_ns.unwrap_or(outcome.end_ns);
        let is_running = (run.processes[process].start_ns..=outcome.end_ns).contains(&time_ns);
        let has_account = replayed.accounts.of_process(process).any(|id| id == snapshot.account);
        let is_in_account = |row: &&CensusRow| {
            replayed.accounts.find(process, row.account) == Some(snapshot.account)
        };
        let moment_bytes = held
            .iter()
            .filter(|it| it.process == process)
            .map(|it| it.bytes)
            .fold(0, u64::saturating_add);
        let distance_bytes = |census: &Census| {
            let bytes = census
                .rows
                .iter()
                .filter(is_in_account)
                .map(|row| row.bytes)
                .fold(0, u64::saturating_add);
            if is_like(bytes, moment_bytes) { 0 } else { bytes.abs_diff(moment_bytes) }
        };
        let census =
            nearest(&outcome.evidence.censuses.finished, snapshot.at.when, time_ns, distance_bytes);
        let Some(census) = census.filter(|_| is_running && has_account) else { continue };
        used.push((
            census.time_ns.abs_diff(time_ns),
            CensusAt { time_ns: census.time_ns, occasion: census.occasion },
        ));
        for row in census.rows.iter().filter(is_in_account) {
            let name = census
                .holder_of(row)
                .map_or(NO_OBJECT, |it| if it.is_garbage() { GARBAGE } else { &it.path });
            let sum = sums.entry(name).or_insert_with(|| Row {
                label: name.into(),
                process,
                ..Row::default()
            });
            (sum.bytes, sum.blocks) =
                (sum.bytes.saturating_add(row.bytes), sum.blocks + row.blocks);
        }
    }
    let (_, furthest) = used.into_iter().max_by_key(|it| it.0).with_context(|| {
        format!(
            "{}: no census of what holds these tensors; that takes `memhook run --holders`, and a run that is not killed at once",
            run.name
        )
    })?;
    let mut rows: Vec<_> = sums.into_values().collect();
    rows.sort_by_key(|row| Reverse(row.bytes));
    Ok((rows, furthest))
}
