//! A bounded run's steps. The older ones lose their times and are compressed, so that equal steps
//! take next to no room.

use super::{Counter, InProcess, NO_ACCOUNT, RowsFor, StepRow, Steps};
use memhook_common::Renumbering;
use memhook_format::record::Phase;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// So many of the newest steps, or up to twice as many, keep their times.
const WHOLE_ROW_COUNT: usize = 1024;

#[derive(Serialize, Deserialize)]
struct Block {
    /// With the times of the whole block.
    first: StepRow,
    /// For each step, how its peak and its end differ from those of the one before, and its phase.
    packed: Vec<u8>,
}

#[derive(Serialize, Deserialize)]
pub struct StepArchive {
    pub recent: Steps,
    /// By process, then by whether an optimizer ends the steps, and account.
    blocks: BTreeMap<usize, BTreeMap<(bool, usize), Vec<Block>>>,
}

impl Default for StepArchive {
    fn default() -> Self {
        Self { recent: Steps::new(RowsFor::GpusAndTensors), blocks: BTreeMap::new() }
    }
}

impl StepArchive {
    pub fn pack_old_rows(&mut self) -> anyhow::Result<()> {
        for ((process, by_optimizer, account), rows) in self.recent.take_old_rows(WHOLE_ROW_COUNT) {
            let moves = std::iter::once(&rows[0]).chain(&rows).zip(&rows).map(|(before, row)| {
                let moved = |old: u64, new: u64| new.wrapping_sub(old) as i64;
                (
                    moved(before.peak_bytes, row.peak_bytes),
                    moved(before.end_bytes, row.end_bytes),
                    row.peak_phase,
                )
            });
            let packed = zstd::encode_all(&postcard::to_stdvec(&Vec::from_iter(moves))?[..], 9)?;
            let end_ns = rows[rows.len() - 1].end_ns;
            let first = StepRow { end_ns, has_times: false, changes_to_peak: 0, ..rows[0] };
            let of_process = self.blocks.entry(process).or_default();
            of_process.entry((by_optimizer, account)).or_default().push(Block { first, packed });
            of_process.retain(|key, _| key.0 || !self.recent.has_optimizer(process));
        }
        Ok(())
    }

    /// Those before the rows of `recent`.
    pub fn old_rows(
        &self,
        process: usize,
        by_optimizer: bool,
        account: usize,
    ) -> anyhow::Result<Vec<StepRow>> {
        let blocks = self.blocks.get(&process).and_then(|it| it.get(&(by_optimizer, account)));
        let mut rows = Vec::new();
        for Block { first, packed } in blocks.into_iter().flatten() {
            let moves: Vec<(i64, i64, Phase)> =
                postcard::from_bytes(&zstd::decode_all(&packed[..])?)?;
            let mut row = *first;
            for (peak_moved_bytes, end_moved_bytes, peak_phase) in moves {
                row.peak_bytes = row.peak_bytes.wrapping_add_signed(peak_moved_bytes);
                row.end_bytes = row.end_bytes.wrapping_add_signed(end_moved_bytes);
                rows.push(StepRow { peak_phase, ..row });
                row.number += 1;
            }
        }
        Ok(rows)
    }

    pub fn renumber_processes(&mut self, new: &Renumbering) {
        self.recent.renumber_processes(new);
        new.rekey(&mut self.blocks);
    }
}

impl Steps {
    /// Knows only in which step and phase each process is. Its rows begin with the next step.
    pub fn numbering_as(self, rows_for: RowsFor) -> Self {
        let bare = |old: InProcess| {
            let new = InProcess::new(rows_for != RowsFor::None);
            let by_forward = Counter { rows: new.by_forward.rows, ..old.by_forward };
            let by_optimizer = Counter { rows: new.by_optimizer.rows, ..old.by_optimizer };
            InProcess { levels: new.levels, by_forward, by_optimizer, ..old }
        };
        Self { processes: self.processes.into_iter().map(bare).collect(), ..Self::new(rows_for) }
    }

    /// Takes out all but each account's newest rows. Gives them with their process, whether an
    /// optimizer ends them, and their account.
    fn take_old_rows(&mut self, kept_count: usize) -> Vec<((usize, bool, usize), Vec<StepRow>)> {
        let mut old = Vec::new();
        for (process, state) in self.processes.iter_mut().enumerate() {
            for (by_optimizer, counter) in
                [(false, &mut state.by_forward), (true, &mut state.by_optimizer)]
            {
                let long = counter
                    .rows
                    .iter_mut()
                    .zip(&state.levels)
                    .filter(|it| it.0.len() >= 2 * kept_count);
                for (rows, level) in long {
                    let taken = rows.drain(..rows.len() - kept_count).collect();
                    old.extend(
                        (level.account != NO_ACCOUNT)
                            .then_some(((process, by_optimizer, level.account), taken)),
                    );
                }
            }
        }
        old
    }

    /// How many of the account's blocks have come, gone or shrunk in the process.
    pub fn change_count(&self, process: usize, account: usize) -> u64 {
        self.level(process, account)
            .map_or(0, |(state, position)| state.levels[position].change_count)
    }

    pub fn renumber_processes(&mut self, new: &Renumbering) {
        new.retain(&mut self.processes);
        for (_, whose) in &mut self.peaks {
            *whose = whose.and_then(|(process, position)| Some((new.get(process)?, position)));
        }
    }
}
