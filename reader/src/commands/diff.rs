use super::reading::{self, Filters, Grouping};
use crate::views::{self, Style, rows, write_json};
use anyhow::Result;
use memhook_engine::query::{self, At};
use memhook_engine::run::Run;
use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

#[derive(clap::Args)]
pub struct Arguments {
    /// A log, or LOG@WHEN for one moment of it; @WHEN alone means the newest run
    a: PathBuf,
    /// The same, for the other side
    b: PathBuf,
    /// When, for a side that does not say: peak (each account's own), end, oom, step:N, or a time such as 1.5s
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

pub fn run(
    Arguments { a, b, at, grouping: Grouping { by, limit, json }, filters }: Arguments,
    out: &mut dyn Write,
) -> Result<ExitCode> {
    let ([a, b], filters) = ([a, b].map(split_moment), filters.for_query());
    let [before, after] = [Run::open(a.0.as_deref())?, Run::open(b.0.as_deref())?];
    let sides = [
        (reading::select(&before, &filters)?, a.1.unwrap_or(at)),
        (reading::select(&after, &filters)?, b.1.unwrap_or(at)),
    ];
    let diff = query::diff(&sides, by.key()?, limit)?;
    diff.warnings.iter().for_each(|warnings| reading::warn(warnings));
    if json {
        let mut value = views::diff::to_json(&diff);
        value["simulated"] = (before.is_simulated() || after.is_simulated()).into();
        value["whole_from_ns"] = [&before, &after].map(Run::whole_from_ns).into();
        write_json(out, &value)?;
    } else {
        for (side, run) in [("A", &before), ("B", &after)] {
            views::marks(run).iter().try_for_each(|mark| writeln!(out, "{side}: {mark}"))?;
        }
        views::diff::write_text(out, Style::of(&std::io::stdout()), &diff, a.0 != b.0)?;
        rows::write_hint(out, &after, &diff.larger_mappings)?;
    }
    Ok(ExitCode::SUCCESS)
}
