//! The one pass that a summary takes.

use super::assemble::Measured;
use super::data::{Summary, SummaryOptions};
use crate::analysis::{GrowthObserver, GrowthScope};
use crate::names::Key;
use crate::query::rows::RowOptions;
use crate::query::selection::Selection;
use crate::replay::{Detail, Stacks};
use anyhow::Result;

pub fn summary(selection: &Selection, options: SummaryOptions) -> Result<Summary> {
    let scope = GrowthScope {
        key: options.leak_key,
        skips_host: !selection.accounts.may_match_host(),
        is_for_findings_only: options.leaks.is_none(),
    };
    let (sampled, mut namer) = (&selection.sampled(), selection.namer());
    let mut measures = selection.measures(sampled);
    let mut growth = options.needs_growth().then(|| selection.growth(scope));
    let growing = growth.as_mut().map(|growth| GrowthObserver {
        run: selection.run,
        growth,
        namer: &mut namer,
    });
    let replayed = &selection.replay(detail(selection, options), &mut (&mut measures, growing));
    Measured { selection, replayed, measures: &measures, sampled, growth: growth.as_ref() }
        .checked(options, &mut namer)
}

/// A summary with its `leaks`.
pub fn leaks(selection: &Selection, key: Key, options: RowOptions) -> Result<Summary> {
    crate::query::holders::refuse(key)?;
    selection.check_growth_is_kept(key)?;
    summary(selection, SummaryOptions { leaks: Some(options), leak_key: key, ..Default::default() })
}

fn detail(selection: &Selection, options: SummaryOptions) -> Detail {
    let of_key = options.leak_key.detail();
    let has_lines = options.lines.is_some() || options.needs_growth();
    Detail {
        // The host's growth is measured against all the program's work there, of which the heap shows most.
        skips_heap: !match options.needs_growth() {
            true => selection.accounts.may_match_host(),
            false => selection.accounts.may_match_heap(),
        },
        stacks: of_key.stacks.max(Stacks::Lines).min(if has_lines {
            Stacks::Whole
        } else {
            Stacks::None
        }),
        traits: options.has_tensors || options.needs_growth(),
        heap_pins: options.has_findings && !selection.run.samples.is_empty(),
        ..of_key.compacting()
    }
}
