//! A summary, the top rows and a timeline at once. The first two share the timeline's first pass.

use super::moments::At;
use super::rows::RowOptions;
use super::selection::Selection;
use super::snapshot::{Snapshot, Wanted};
use super::summary::{Measured, Summary, SummaryOptions, summary};
use super::timeline::Timeline;
use super::top::{Top, range_stats_for};
use crate::analysis::{GrowthObserver, GrowthScope};
use crate::names::Key;
use crate::replay::{Detail, Stacks};
use anyhow::Result;

/// Above this many changes, a timeline has by default only those from a share of the peak.
const MAX_WHOLE_TIMELINE_ROWS: u64 = 100_000;
const SHARES_OF_PEAK: u64 = 1000;

pub struct Overview<'a> {
    pub summary: Summary,
    /// Of one account, unless there is none.
    pub details: Option<(Top, Timeline<'a>)>,
}

pub fn overview<'a>(
    selection: &Selection<'a>,
    key: Key,
    at: At,
    min_bytes: Option<u64>,
) -> Result<Overview<'a>> {
    selection.check_key_is_kept(key)?;
    let detail = Detail {
        stacks: key.detail().stacks.max(Stacks::Lines),
        traits: true,
        heap_pins: true,
        ..key.detail()
    };
    let sampled = &selection.sampled();
    let new = || {
        let growth = GrowthObserver {
            run: selection.run,
            growth: selection.growth(GrowthScope::FOR_FINDINGS),
            namer: selection.namer(),
        };
        (selection.measures(sampled), (growth, range_stats_for(key)))
    };
    let snapshot =
        match Snapshot::take(selection, at, detail, Wanted::for_key(key).with_all_chosen(), new) {
            Ok(snapshot) => snapshot,
            Err(error) => {
                let summary = summary(selection, SummaryOptions::default())?;
                return summary
                    .accounts
                    .is_empty()
                    .then_some(Overview { summary, details: None })
                    .ok_or(error);
            }
        };
    let (replayed, (_, (measures, (growing, ranges)))) =
        (&snapshot.pass.replayed, &snapshot.pass.observer);
    let mut namer = selection.namer();
    let summary =
        Measured { selection, replayed, measures, sampled, growth: Some(&growing.growth) }
            .summary(SummaryOptions::WHOLE, &mut namer);
    let top = Top::of(&snapshot, ranges.as_ref(), key, RowOptions::default(), &mut namer)?;
    let figures = snapshot.pass.totals.of(snapshot.account);
    let is_long = figures.allocations + figures.frees > MAX_WHOLE_TIMELINE_ROWS;
    let min_bytes =
        min_bytes.unwrap_or(if is_long { figures.peak_bytes / SHARES_OF_PEAK } else { 0 });
    let timeline = Timeline::of(snapshot.pass.split().0, snapshot.account, min_bytes);
    Ok(Overview { summary, details: Some((top, timeline)) })
}
