use super::reading::{self, Filters, Grouping};
use crate::names::Key;
use crate::run::Run;
use crate::selection::AccountFilter;
use crate::views::diff::{AccountName, Diff, Side};
use crate::views::snapshot::{At, Snapshot};
use crate::views::{Style, write_json};
use anyhow::Result;
use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

#[derive(clap::Args)]
pub struct Arguments {
    /// A log, or LOG@WHEN for one moment of it; @WHEN alone means the newest run
    a: PathBuf,
    /// The same, for the other side
    b: PathBuf,
    /// When, for a side that does not say: peak (each account's own), end, oom, or a time such as 1.5s
    #[arg(long, value_name = "WHEN", default_value = "peak")]
    at: At,
    #[command(flatten)]
    grouping: Grouping,
    #[command(flatten)]
    filters: Filters,
}

/// A path that exists is taken as it is, even with an `@` in it.
fn split_moment(argument: PathBuf) -> (Option<PathBuf>, Option<At>) {
    let parts =
        argument.to_str().filter(|_| !argument.exists()).and_then(|text| text.rsplit_once('@'));
    match parts.and_then(|(path, when)| Some((path, when.parse().ok()?))) {
        Some((path, at)) => ((!path.is_empty()).then(|| path.into()), Some(at)),
        None => (Some(argument), None),
    }
}

fn name_of(snapshot: &Snapshot, account: usize) -> AccountName {
    let account = &snapshot.replayed.accounts.list[account];
    (account.device.clone(), account.layer_name.clone())
}

/// Runs differ in their hosts, so the fullest host stands for each device.
fn side(
    run: &Run,
    snapshot: &Snapshot,
    filters: &Filters,
    rows_of: &AccountName,
    key: Key,
) -> Side {
    let (mut side, mut namer, list) =
        (Side::default(), filters.namer(run), &snapshot.replayed.accounts.list);
    let mut accounts: Vec<_> =
        (0..list.len()).filter(|&id| filters.accounts().matches(run, &list[id])).collect();
    accounts.sort_by_key(|&id| snapshot.totals.of(id).peak_bytes);
    for &id in &accounts {
        let held_bytes = snapshot.holdings.in_account(id).iter().map(|held| held.bytes).sum();
        side.accounts
            .insert(name_of(snapshot, id), [snapshot.totals.of(id).peak_bytes, held_bytes]);
    }
    if let Some(&id) = accounts.iter().rfind(|&&id| name_of(snapshot, id) == *rows_of) {
        side.rows = snapshot.rows(&mut namer, id, key);
    }
    reading::warn(run, &snapshot.replayed, &namer);
    side
}

pub fn run(
    Arguments { a, b, at, grouping: Grouping { by, limit, json }, filters }: Arguments,
    out: &mut dyn Write,
) -> Result<ExitCode> {
    let [a, b] = [a, b].map(split_moment);
    let runs = [Run::open(a.0.as_deref())?, Run::open(b.0.as_deref())?];
    let take = |run, filter: &AccountFilter, own_at: Option<At>| {
        Snapshot::take(run, &filters.request(run)?.with(by.detail()), filter, own_at.unwrap_or(at))
    };
    // An account that only the second run has is all growth.
    let snapshots = [
        take(&runs[0], &AccountFilter::default(), a.1)?,
        take(&runs[1], &filters.accounts(), b.1)?,
    ];
    let account = name_of(&snapshots[1], snapshots[1].account);
    let sides = [0, 1].map(|index| side(&runs[index], &snapshots[index], &filters, &account, by));
    let diff = Diff::new(account, sides, limit);
    if json {
        write_json(out, &diff.to_json())?;
    } else {
        diff.write_text(out, Style::of(&std::io::stdout()), a.0 != b.0)?;
        let hint = snapshots[1].hint(&runs[1], &filters.accounts());
        hint.iter().try_for_each(|hint| writeln!(out, "{hint}"))?;
    }
    Ok(ExitCode::SUCCESS)
}
