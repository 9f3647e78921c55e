use super::reading::{self, Source};
use crate::analysis::Totals;
use crate::replay::replay;
use crate::selection::check_reached;
use crate::units;
use crate::views::timeline::{Options, Timeline};
use anyhow::Result;
use std::io::Write;
use std::process::ExitCode;

#[derive(clap::Args)]
pub struct Arguments {
    /// Hide smaller changes; the running total still has them
    #[arg(long, value_name = "SIZE", default_value = "0", value_parser = units::parse_size)]
    min_bytes: u64,
    /// How many rows to show; 0 is all
    #[arg(long, value_name = "N", default_value_t = 0)]
    limit: usize,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    source: Source,
}

pub fn run(
    Arguments { source, min_bytes, limit, json }: Arguments,
    out: &mut dyn Write,
) -> Result<ExitCode> {
    let (run, request) = source.open()?;
    let mut totals = Totals::new(0);
    let replayed = replay(&run, &request, &mut totals);
    check_reached(&run, &replayed, request.from_ns)?;
    let account = source.filters.accounts().choose(&run, &replayed, &totals)?;
    let mut namer = source.filters.namer(&run);
    let mut timeline = Timeline::start(
        out,
        &run,
        &replayed,
        &mut namer,
        Options { account, min_bytes, limit, is_json: json },
    )?;
    replay(&run, &request, &mut timeline);
    timeline.finish()?;
    out.flush()?;
    reading::warn(&run, &replayed, &namer);
    Ok(ExitCode::SUCCESS)
}
