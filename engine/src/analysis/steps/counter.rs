//! Counts steps in one of the two ways, and keeps a row for each.

use super::{Level, StepRow};
use memhook_format::record::Phase;
use serde::{Deserialize, Serialize};

/// One way of counting.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Counter {
    /// Of the running step. 0 before the first.
    pub number: u64,
    /// Some phase has begun in it.
    pub has_work: bool,
    /// By position in `InProcess::levels`. The last of each is the running step's.
    pub rows: Vec<Vec<StepRow>>,
}

impl Counter {
    /// Ends the running step, if there is one.
    pub fn begin_next(&mut self, levels: &[Level], time_ns: u64) {
        self.end(time_ns, true);
        (self.number, self.has_work) = (self.number + 1, false);
        for (rows, level) in self.rows.iter_mut().zip(levels) {
            rows.push(level.first_row(self.number, time_ns));
        }
    }

    pub fn end(&mut self, time_ns: u64, is_finished: bool) {
        for row in self.rows.iter_mut().filter_map(|rows| rows.last_mut()) {
            (row.end_ns, row.is_finished) = (time_ns, is_finished);
        }
    }

    /// The step before the running one goes on after all.
    pub fn take_back(&mut self) {
        self.number -= 1;
        for rows in &mut self.rows {
            let (Some(begun), Some(row)) = (rows.pop(), rows.last_mut()) else { continue };
            let highest = if begun.peak_bytes > row.peak_bytes { begun } else { *row };
            *row = StepRow {
                number: row.number,
                start_ns: row.start_ns,
                end_bytes: begun.end_bytes,
                ..highest
            };
        }
    }

    /// An account that turns up late held nothing in the steps so far.
    pub fn add_account(&mut self) {
        let empty = |row: &StepRow| StepRow {
            end_ns: row.end_ns,
            is_finished: row.is_finished,
            ..Level::default().first_row(row.number, row.start_ns)
        };
        let so_far = self.rows.first().map(|rows| rows.iter().map(empty).collect());
        self.rows.push(so_far.unwrap_or_default());
    }

    pub fn apply(&mut self, position: usize, level: &Level, time_ns: u64, phase: Phase) {
        let Some(row) = self.rows.get_mut(position).and_then(|rows| rows.last_mut()) else {
            return;
        };
        row.end_bytes = level.total_bytes;
        if level.total_bytes > row.peak_bytes {
            (row.peak_bytes, row.peak_time_ns) = (level.total_bytes, time_ns);
            (row.peak_phase, row.changes_to_peak) = (phase, level.change_count);
        }
    }

    pub fn count(&self) -> u64 {
        self.number.saturating_sub((!self.has_work).into())
    }
}
