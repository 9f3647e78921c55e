//! What held an account's tensors at each moment of a report, as `top --by holder` would answer.

use super::data::{HolderTable, HolderTables, PartReport};
use crate::analysis::Followed;
use crate::query::holders::{AccountCensuses, Chosen};
use crate::query::moments::When;
use crate::query::rows::Row;
use crate::replay::Interner;
use memhook_common::FastMap;

const SMALL_HOLDERS: &str = "(small holders, summed)";

/// `None` if no census was taken. All the tables together have about `max_rows` rows.
pub(super) fn of(
    part: &PartReport,
    followed: &Followed,
    censuses: AccountCensuses,
    max_rows: usize,
) -> Option<HolderTables> {
    let ids = part.summary.processes.iter().map(|process| process.id);
    let processes = Vec::from_iter(ids.filter(|&process| censuses.has_any(process)));
    if processes.is_empty() {
        return None;
    }
    let (points, peak) = (&followed.track.points, followed.track.peak());
    let mut failures = part.failures.iter().zip(&followed.at_failures);
    let decisive = failures.find(|(failure, _)| failure.is_decisive).map(|(_, &point)| point);

    // Many moments have the same nearest censuses, and share their table. Number 0 is no census.
    let mut choices = Interner::<Vec<Chosen>>::default();
    let mut live_bytes = FastMap::<usize, i64>::default();
    let mut of_points = Vec::new();
    for (position, point) in points.iter().enumerate() {
        let Some(deltas) = &point.details else {
            of_points.push(0);
            continue;
        };
        for delta in deltas {
            let (process, _) = followed.origins[delta.group as usize];
            *live_bytes.entry(process as usize).or_default() += delta.bytes;
        }
        let (when, time_ns) = match position {
            _ if position + 1 == points.len() => (When::End, None),
            _ if Some(position) == decisive => {
                (When::Failure { is_after_loss: false }, Some(point.time_ns))
            }
            _ if position == peak => (When::Peak, Some(point.time_ns)),
            _ => (When::Time, Some(point.time_ns)),
        };
        let chosen = processes.iter().filter_map(|&process| {
            let bytes = live_bytes.get(&process).map_or(0, |&bytes| bytes.max(0) as u64);
            censuses.choose(process, when, time_ns, bytes)
        });
        of_points.push(choices.id(chosen.collect()));
    }

    let choices = Vec::from_iter(choices.into_values());
    let row_count = max_rows.div_ceil(choices.len());
    let table = |chosen: &Vec<Chosen>| HolderTable {
        census_times_ns: chosen.iter().map(|&it| censuses.taken_at(it).time_ns).collect(),
        rows: with_the_rest_summed(censuses.summed(chosen), row_count),
    };
    Some(HolderTables { tables: choices.iter().map(table).collect(), of_points })
}

fn with_the_rest_summed(mut rows: Vec<Row>, kept_count: usize) -> Vec<Row> {
    if rows.len() > kept_count + 1 {
        let rest = rows.split_off(kept_count);
        rows.push(Row {
            label: SMALL_HOLDERS.into(),
            bytes: rest.iter().map(|row| row.bytes).fold(0, u64::saturating_add),
            blocks: rest.iter().map(|row| row.blocks).sum(),
            ..Row::default()
        });
    }
    rows
}
