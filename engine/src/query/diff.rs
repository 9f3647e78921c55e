//! What changed between two runs, or two moments of one.

use super::accounts::{AccountFilter, LargerMappings};
use super::moments::At;
use super::rows;
use super::selection::Selection;
use super::snapshot::{Snapshot, Wanted};
use crate::names::{Key, Label};
use crate::replay::Account;
use crate::run::Run;
use anyhow::Result;
use memhook_common::limited;
use std::cmp::Reverse;
use std::collections::BTreeMap;

/// Each pair is before and after.
#[derive(Default)]
pub struct AccountChange {
    pub device: String,
    pub layer: String,
    pub peak_bytes: [u64; 2],
    /// At the moments that are compared.
    pub bytes: [u64; 2],
}

#[derive(Default)]
pub struct RowChange {
    pub label: Label,
    pub bytes: [u64; 2],
    pub blocks: [u64; 2],
}

pub struct Diff {
    /// GPUs first.
    pub accounts: Vec<AccountChange>,
    /// In the second run: the one that the rows are of.
    pub account: Account,
    pub larger_mappings: Option<LargerMappings>,
    /// The largest change is first.
    pub rows: Vec<RowChange>,
    pub key: Key,
    /// On either side, as in `Top`.
    pub is_inferred: bool,
    pub warnings: [Vec<String>; 2],
}

fn name_of(account: &Account) -> (String, String) {
    (account.device.clone(), account.layer_name.clone())
}

/// A dry run, or one with `--no-host`, says nothing about the host's layers.
fn has_recorded(run: &Run, layer: &str) -> bool {
    match layer {
        "heap" => run.processes.iter().any(|process| process.sees_heap()),
        "mmap" | "file" => run.processes.iter().any(|process| process.info.records_host),
        _ => true,
    }
}

/// The accounts are those that the second side has chosen.
pub fn diff<'a>(
    [before, after]: &[(Selection<'a>, At); 2],
    key: Key,
    limit: usize,
) -> Result<Diff> {
    super::holders::refuse(key)?;
    before.0.check_key_is_kept(key).and(after.0.check_key_is_kept(key))?;
    let take = |selection: &Selection<'a>, at| {
        Snapshot::take(
            selection,
            at,
            key.detail().compacting(),
            Wanted::for_key(key).with_all_chosen(),
            || (),
        )
    };
    // An account that only the second run has is all growth.
    let unfiltered = match before.1 {
        // Each account has its peak at another moment of a step.
        At::Step(_) => before.0.clone(),
        _ => before.0.with_accounts(AccountFilter::default()),
    };
    let snapshots = [take(&unfiltered, before.1)?, take(&after.0, after.1)?];
    let (mut accounts, mut by_label) =
        (BTreeMap::<_, AccountChange>::new(), BTreeMap::<_, RowChange>::new());
    let mut warnings = [0, 1].map(|side| {
        let (snapshot, pass) = (&snapshots[side], &snapshots[side].pass);
        let (mut chosen, mut namer) = (pass.candidates(), pass.selection.namer());
        chosen.retain(|it| after.0.accounts.matches(pass.selection.run, it.account));
        // Runs differ in their hosts, so the fullest host stands for each device.
        chosen.sort_by_key(|it| it.peak_bytes);
        for it in &chosen {
            let change = accounts.entry(name_of(it.account)).or_default();
            change.peak_bytes[side] = it.peak_bytes;
            change.bytes[side] = snapshot.held(it.id).iter().map(|held| held.bytes).sum();
        }
        let shown =
            chosen.iter().rfind(|it| name_of(it.account) == name_of(&snapshots[1].at.account));
        let held = shown.map(|it| snapshot.held(it.id)).unwrap_or_default();
        for row in rows::group(&mut namer, |process| pass.of(process), &held, key) {
            let change = by_label.entry(row.label).or_default();
            (change.bytes[side], change.blocks[side]) = (row.bytes, row.blocks);
        }
        let mut warnings = pass.warnings(&namer);
        warnings.extend(pass.lack_of_traits().filter(|_| key.is_of_tensors()));
        warnings
    });
    let mut rows: Vec<_> =
        by_label.into_iter().map(|(label, it)| RowChange { label, ..it }).collect();
    rows.retain(|row| row.bytes[0] != row.bytes[1] || row.blocks[0] != row.blocks[1]);
    rows.sort_by_key(|row| Reverse(row.bytes[0].abs_diff(row.bytes[1])));
    rows.truncate(limited(&rows, limit).len());
    let mut accounts: Vec<_> = accounts
        .into_iter()
        .map(|((device, layer), it)| AccountChange { device, layer, ..it })
        .collect();
    for (side, selection) in [&before.0, &after.0].into_iter().enumerate() {
        let is_unknown = |change: &mut AccountChange| {
            change.peak_bytes[side] == 0 && !has_recorded(selection.run, &change.layer)
        };
        let layers = Vec::from_iter(accounts.extract_if(.., is_unknown).map(|it| it.layer));
        if !layers.is_empty() {
            let (run, layers) = (["A", "B"][side], layers.join(", "));
            warnings[side].push(format!(
                "{run} did not record the host's {layers}, so there is no change to show"
            ));
        }
    }
    accounts.sort_by_key(|change| change.device.starts_with("cpu"));
    let [_, Snapshot { at, .. }] = snapshots;
    let is_inferred = key.is_of_tensors() && (before.0.is_inferred() || after.0.is_inferred());
    let (account, larger_mappings) = (at.account, at.larger_mappings);
    Ok(Diff { accounts, account, larger_mappings, rows, key, is_inferred, warnings })
}
