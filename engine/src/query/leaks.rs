//! The lines, or the rows under another key, whose live bytes keep growing.

use super::rows::{Row, RowOptions};
use super::selection::Selection;
use crate::analysis::Growth;
use crate::names::Namer;
use crate::replay::{Account, Replayed};
use memhook_common::limited;
use std::cmp::Reverse;
use std::collections::BTreeMap;

#[derive(Debug)]
pub struct Leak {
    pub account: Account,
    /// What it has grown to.
    pub row: Row,
    pub bytes_per_second: u64,
}

/// Fastest first, but those of brief processes last. Also tells how many there are in all.
pub(super) fn find(
    selection: &Selection,
    replayed: &Replayed,
    growth: &Growth,
    options: RowOptions,
    namer: &mut Namer,
) -> (Vec<Leak>, usize) {
    let (run, mut leaks) = (selection.run, BTreeMap::new());
    for &process in selection.processes() {
        for line in growth.growing(process) {
            let Some(account) = replayed.accounts.find(process, line.account) else { continue };
            let leak = leaks.entry((account, line.label)).or_insert_with(|| Leak {
                account: replayed.accounts.list[account].clone(),
                row: Row { label: line.label.clone(), process, ..Row::default() },
                bytes_per_second: 0,
            });
            leak.row.bytes += line.bytes;
            leak.row.blocks += line.blocks;
            leak.bytes_per_second = leak.bytes_per_second.saturating_add(line.bytes_per_second);
        }
    }
    let mut leaks: Vec<_> = leaks.into_values().collect();
    let is_any_layer = !growth.key().is_of_tensors() || selection.accounts.layer.is_some();
    leaks.retain(|Leak { account, .. }| {
        selection.accounts.matches(run, account) && (is_any_layer || account.is_framework())
    });
    // A helper that is gone in a moment grows fast, and to no harm.
    let lasted = |process: usize| {
        let life_ns =
            replayed.outcomes[&process].end_ns.saturating_sub(run.processes[process].start_ns);
        life_ns >= replayed.end_ns / 10
    };
    leaks.sort_by_key(|leak| Reverse((lasted(leak.row.process), leak.bytes_per_second)));
    let count = leaks.len();
    leaks.truncate(limited(&leaks, options.limit).len());
    for Leak { row, .. } in leaks.iter_mut().filter(|_| options.has_source_text) {
        row.source_text = namer.source_text(run, row.process, &row.label);
    }
    (leaks, count)
}
