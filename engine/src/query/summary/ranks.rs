//! Whether one rank of a job stands out.

use super::assemble::Measured;
use super::process::{AccountSummary, ProcessSummary};
use crate::names::{Key, Namer};
use crate::query::accounts;
use crate::query::rows::{self, Row, RowOptions, Rows};
use crate::run::Run;
use std::cmp::Reverse;
use std::collections::BTreeMap;

/// A rank stands out if it is so many percent above the median.
pub const OUTLIER_PERCENT: u64 = 5;
/// Two ranks do not show what is usual, and one often has extra work, so it takes a wide gap.
const OUTLIER_OF_TWO_PERCENT: u64 = 50;
const MAX_EXCESS_LINES: usize = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Spread {
    /// All are within `OUTLIER_PERCENT` above the median.
    Even,
    Uneven,
    Outlier,
}

#[derive(Debug)]
pub struct Ranks {
    /// The fullest first: each rank, with the position of its main process in `Summary::processes`.
    pub by_peak: Vec<(u32, usize)>,
    pub median_bytes: u64,
    /// Of the fullest, over the median.
    pub excess_percent: u64,
    pub spread: Spread,
    /// The lines that account for most of the gap between the fullest rank and the median one.
    /// Empty if the ranks are even.
    pub excess_lines: Vec<Row>,
}

impl Ranks {
    /// Each rank is taken at the peak of its account, which on the host is that of all ranks together.
    pub(super) fn name_excess(
        &mut self,
        measured: &Measured,
        processes: &[ProcessSummary],
        namer: &mut Namer,
    ) {
        let mut lines_of = |(_, main): (u32, usize)| {
            let ProcessSummary { id, accounts, .. } = &processes[main];
            let account =
                accounts[accounts::featured(&AccountSummary::candidates(accounts))?.id].id?;
            let held = measured.measures.at_peak.of_process(account, *id);
            (!held.is_empty())
                .then(|| rows::group(namer, |process| measured.of(process), &held, Key::Line))
        };
        if self.spread != Spread::Even
            && let Some(mut lines) = lines_of(self.by_peak[0])
            && let Some(usual) = lines_of(self.by_peak[self.by_peak.len() / 2])
        {
            rows::keep_growth(&mut lines, usual);
            let least_bytes = (processes[self.by_peak[0].1].fullness().1 - self.median_bytes) / 5;
            lines.retain(|row| row.bytes >= least_bytes);
            let options = RowOptions { limit: MAX_EXCESS_LINES, has_source_text: true };
            self.excess_lines = Rows::new(lines, options, measured.selection.run, namer).shown;
        }
    }
}

pub fn compare(run: &Run, processes: &[ProcessSummary]) -> Option<Ranks> {
    // A rank's helpers inherit its variables; its main process is the fullest.
    let mut mains = BTreeMap::new();
    for (position, process) in processes.iter().enumerate() {
        if let Some(rank) = run.processes[process.id].rank() {
            let main = mains.entry(rank).or_insert(position);
            *main = std::cmp::max_by_key(position, *main, |&it| processes[it].fullness());
        }
    }
    let mut by_peak: Vec<_> = Some(mains).filter(|mains| mains.len() > 1)?.into_iter().collect();
    let peak_bytes = |&(_, main): &(u32, usize)| processes[main].fullness().1;
    by_peak.sort_by_key(|rank| Reverse(peak_bytes(rank)));
    let median_bytes = peak_bytes(&by_peak[by_peak.len() / 2]);
    let excess_percent = (u128::from(peak_bytes(&by_peak[0]) - median_bytes) * 100
        / u128::from(median_bytes.max(1))) as u64;
    let spread = match (excess_percent, by_peak.len()) {
        (..OUTLIER_PERCENT, _) => Spread::Even,
        (OUTLIER_PERCENT..OUTLIER_OF_TWO_PERCENT, 2) => Spread::Uneven,
        _ => Spread::Outlier,
    };
    Some(Ranks { by_peak, median_bytes, excess_percent, spread, excess_lines: Vec::new() })
}
