use super::reading::{self, Grouping, Source};
use crate::analysis::RangeStats;
use crate::names::Key;
use crate::replay::replay;
use crate::views::snapshot::{At, Snapshot};
use crate::views::top::Top;
use crate::views::{Style, write_json};
use anyhow::Result;
use std::io::Write;
use std::process::ExitCode;

#[derive(clap::Args)]
pub struct Arguments {
    /// When: peak, end, oom, or a time such as 1.5s
    #[arg(long, value_name = "WHEN", default_value = "peak")]
    at: At,
    #[command(flatten)]
    grouping: Grouping,
    #[command(flatten)]
    source: Source,
}

pub fn run(
    Arguments { source, at, grouping: Grouping { by, limit, json } }: Arguments,
    out: &mut dyn Write,
) -> Result<ExitCode> {
    let (run, request) = source.open()?;
    let request = request.with(by.detail());
    let snapshot = Snapshot::take(&run, &request, &source.filters.accounts(), at)?;
    let mut namer = source.filters.namer(&run);
    let mut top = Top {
        account: snapshot.replayed.accounts.list[snapshot.account].clone(),
        title: snapshot.title(&run),
        time_ns: snapshot.time_ns,
        key: by,
        rows: snapshot.top_rows(&mut namer, by, limit),
        ranges: Default::default(),
        limit,
    };
    if by == Key::Range {
        let mut stats = RangeStats::new(snapshot.account);
        replay(&run, &request, &mut stats);
        top.set_ranges(stats.by_path(&snapshot.replayed));
    }
    if json {
        write_json(out, &top.to_json(&run))?;
    } else {
        top.write_text(out, Style::of(&std::io::stdout()), &mut namer)?;
        let hint = snapshot.hint(&run, &source.filters.accounts());
        hint.iter().try_for_each(|hint| writeln!(out, "{hint}"))?;
    }
    out.flush()?;
    reading::warn(&run, &snapshot.replayed, &namer);
    Ok(ExitCode::SUCCESS)
}
