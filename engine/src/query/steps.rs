//! A row for each step of a job.

use super::selection::Selection;
use crate::analysis::{Moment, StepRow, Steps};
use crate::log::LocalAccount;
use crate::replay::{Account, Detail};
use anyhow::{Context, Result};
use memhook_common::units;

/// One process's steps in one account.
pub struct JobSteps {
    pub account: Account,
    /// A position in `Run::processes`: of those that have steps, the one that went highest.
    pub process: usize,
    /// How many others have steps in this account.
    pub other_process_count: usize,
    /// Otherwise each outermost forward call ends a step.
    pub has_optimizer: bool,
    pub is_inferred: bool,
    /// Those that reach into the chosen stretch of time.
    pub rows: Vec<StepRow>,
    pub warnings: Vec<String>,
    local: LocalAccount,
}

pub fn steps(selection: &Selection) -> Result<JobSteps> {
    let detail = Detail { skips_heap: selection.accounts.layer.is_none(), ..Detail::default() };
    let pass = selection.pass(detail, Steps::with_rows)?;
    let (id, steps) = (pass.account_of_tensors()?, &pass.observer);
    let mut offers: Vec<_> = (selection.processes().iter())
        .filter_map(|&process| Some((process, steps.rows(process, id)?)))
        .collect();
    let with_steps_count = offers.iter().filter(|(_, (_, rows))| !rows.is_empty()).count();
    // A data loader's workers may call modules too, to transform their samples.
    offers.sort_by_cached_key(|&(process, (_, rows))| {
        let peak_bytes = rows.iter().map(|row| row.peak_bytes).max();
        std::cmp::Reverse((steps.has_optimizer(process), peak_bytes))
    });
    let fallback = (selection.processes()[0], Default::default());
    let (process, (local, rows)) = offers.first().copied().unwrap_or(fallback);
    let mut warnings = pass.warnings(&selection.namer());
    warnings.extend(pass.lack_of_traits());
    Ok(JobSteps {
        account: pass.replayed.accounts.list[id].clone(),
        process,
        other_process_count: with_steps_count.saturating_sub(1),
        has_optimizer: steps.has_optimizer(process),
        is_inferred: selection.is_inferred(),
        rows: rows.iter().copied().filter(|row| row.end_ns >= selection.request.from_ns).collect(),
        warnings,
        local,
    })
}

impl JobSteps {
    /// A step, and the moment of its peak.
    pub(super) fn peak_of(&self, selection: &Selection, number: u64) -> Result<(StepRow, Moment)> {
        let row = *self.rows.iter().find(|row| row.number == number).with_context(|| {
            let advice = match self.rows.first().zip(self.rows.last()) {
                Some((first, last)) => {
                    format!(
                        "choose from {} to {}",
                        units::count(first.number),
                        units::count(last.number)
                    )
                }
                None => "it has no forward call and no optimizer step".into(),
            };
            format!("{}: no step {number} in this log; {advice}", selection.run.name)
        })?;
        let (process, account, change_count) = (self.process, self.local, row.changes_to_peak);
        Ok((row, Moment::After { process, account, change_count }))
    }
}
