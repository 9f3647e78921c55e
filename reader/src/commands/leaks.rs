use super::reading::{self, Source};
use crate::analysis::Totals;
use crate::replay::replay;
use crate::selection::check_reached;
use crate::views::{Style, leaks, rows, write_json};
use anyhow::Result;
use std::io::Write;
use std::process::ExitCode;

#[derive(clap::Args)]
pub struct Arguments {
    /// How many rows to show; 0 is all
    #[arg(long, value_name = "N", default_value_t = 20)]
    limit: usize,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    source: Source,
}

pub fn run(Arguments { source, limit, json }: Arguments, out: &mut dyn Write) -> Result<ExitCode> {
    let (run, request) = source.open()?;
    let (filter, mut totals) = (source.filters.accounts(), Totals::new(0));
    let replayed = replay(&run, &request, &mut totals);
    check_reached(&run, &replayed, request.from_ns)?;
    if filter.device.is_some() || filter.layer.is_some() {
        filter.choose(&run, &replayed, &totals)?;
    }
    let mut namer = source.filters.namer(&run);
    let mut found = leaks::find(&run, &request, &replayed, &mut namer);
    found.retain(|leak| filter.matches(&run, &leak.account));
    let shown = rows::limited(&found, limit);
    if json {
        write_json(out, &leaks::to_json(&run, shown))?;
    } else {
        leaks::write_text(out, Style::of(&std::io::stdout()), &run, shown, &mut namer)?;
    }
    out.flush()?;
    reading::warn(&run, &replayed, &namer);
    Ok(ExitCode::SUCCESS)
}
