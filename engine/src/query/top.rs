//! Whose bytes they were at one moment.

use super::holders::{self, CensusAt};
use super::moments::{At, When};
use super::rows::{self, Row, RowOptions, Rows};
use super::selection::Selection;
use super::snapshot::{AccountAt, Snapshot, Wanted};
use crate::analysis::{RangeFigures, RangeStats};
use crate::names::{Key, Namer};
use crate::replay::Observer;
use anyhow::Result;
use std::cmp::Reverse;
use std::collections::BTreeMap;

pub struct Top {
    pub at: AccountAt,
    pub key: Key,
    pub rows: Rows,
    /// The rows, or the moment, rest on what was inferred from another tool's trace.
    pub is_inferred: bool,
    /// For `Key::Holder`: the rows are of that census, and not of the moment itself.
    pub census: Option<CensusAt>,
    pub warnings: Vec<String>,
}

pub fn top(selection: &Selection, key: Key, at: At, options: RowOptions) -> Result<Top> {
    selection.check_key_is_kept(key)?;
    let (detail, new) = (key.detail().compacting(), || range_stats_for(key));
    let snapshot = Snapshot::take(selection, at, detail, Wanted::for_key(key), new)?;
    let ranges = snapshot.pass.observer.1.as_ref();
    Top::of(&snapshot, ranges, key, options, &mut selection.namer())
}

pub(super) fn range_stats_for(key: Key) -> Option<RangeStats> {
    (key == Key::Range).then(RangeStats::default)
}

impl Top {
    pub(super) fn of(
        snapshot: &Snapshot<impl Observer>,
        ranges: Option<&RangeStats>,
        key: Key,
        options: RowOptions,
        namer: &mut Namer,
    ) -> Result<Self> {
        let (pass, held) = (&snapshot.pass, snapshot.held(snapshot.account));
        let mut census = None;
        let rows = if key == Key::Holder {
            let (rows, at) = holders::rows(snapshot, &held)?;
            census = Some(at);
            Rows::new(rows, options, pass.selection.run, namer)
        } else if key == Key::Stack {
            rows::largest_stacks(namer, |process| pass.of(process), &held, options.limit)
        } else {
            let mut rows = rows::group(namer, |process| pass.of(process), &held, key);
            if let Some(ranges) = ranges {
                add_ranges(&mut rows, ranges.by_path(&pass.replayed, snapshot.account));
            }
            Rows::new(rows, options, pass.selection.run, namer)
        };
        let mut warnings = pass.warnings(namer);
        warnings.extend(pass.lack_of_traits().filter(|_| key.is_of_tensors() && census.is_none()));
        let moment_bytes = held.iter().map(|it| it.bytes).fold(0, u64::saturating_add);
        // The census at exit comes before the interpreter frees everything.
        if census.is_some()
            && snapshot.at.when != When::End
            && !holders::is_like(rows.total_bytes, moment_bytes)
        {
            let [found, wanted] =
                [rows.total_bytes, moment_bytes].map(memhook_common::units::bytes);
            warnings.push(format!(
                "no census is like that moment: the nearest has {found}, and the moment {wanted}"
            ));
        }
        let is_inferred = pass.selection.is_inferred()
            && (key.is_of_tensors() || matches!(snapshot.at.when, When::Step { .. }));
        Ok(Self { at: snapshot.at.clone(), key, rows, is_inferred, census, warnings })
    }
}

/// A range that holds nothing at this moment still gets a row, for its own figures.
fn add_ranges(rows: &mut Vec<Row>, mut ranges: BTreeMap<String, RangeFigures>) {
    rows.iter_mut().for_each(|row| row.range = ranges.get(&row.label.name).copied());
    rows.iter().for_each(|row| _ = ranges.remove(&row.label.name));
    let mut empty: Vec<_> = ranges.into_iter().collect();
    empty.sort_by_key(|(_, range)| Reverse(range.peak_bytes));
    rows.extend(empty.into_iter().map(|(name, range)| Row {
        label: name.as_str().into(),
        range: Some(range),
        ..Row::default()
    }));
}
