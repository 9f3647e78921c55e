//! What kept each tensor alive, by the census that is nearest to a moment.

use super::rows::Row;
use super::snapshot::Snapshot;
use crate::names::Key;
use crate::replay::Observer;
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

/// Holders are known at a few moments only, which no growth and no other run can be set against.
pub(super) fn refuse(key: Key) -> Result<()> {
    ensure!(key != Key::Holder, "only `memhook top` can group by holder");
    Ok(())
}

/// Largest first.
pub(super) fn rows(snapshot: &Snapshot<impl Observer>) -> Result<(Vec<Row>, CensusAt)> {
    let (replayed, run) = (&snapshot.pass.replayed, snapshot.pass.selection.run);
    let (mut sums, mut used) = (BTreeMap::<&str, Row>::new(), Vec::new());
    for (&process, outcome) in &replayed.outcomes {
        let time_ns = snapshot.at.time_ns.unwrap_or(outcome.end_ns);
        let is_running = (run.processes[process].start_ns..=outcome.end_ns).contains(&time_ns);
        let has_account = replayed.accounts.of_process(process).any(|id| id == snapshot.account);
        let Some(census) =
            outcome.evidence.censuses.nearest(time_ns).filter(|_| is_running && has_account)
        else {
            continue;
        };
        used.push((
            census.time_ns.abs_diff(time_ns),
            CensusAt { time_ns: census.time_ns, occasion: census.occasion },
        ));
        for row in census
            .rows
            .iter()
            .filter(|row| replayed.accounts.find(process, row.account) == Some(snapshot.account))
        {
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
            "{}: no census of what holds these tensors; record with `memhook run --holders`",
            run.name
        )
    })?;
    let mut rows: Vec<_> = sums.into_values().collect();
    rows.sort_by_key(|row| Reverse(row.bytes));
    Ok((rows, furthest))
}
