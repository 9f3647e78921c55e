use super::reading::{self, Filters, Source};
use crate::replay::Request;
use crate::run::Run;
use crate::selection::check_reached;
use crate::views::summary::Summary;
use crate::views::{Style, write_json};
use anyhow::Result;
use std::io::Write;
use std::process::ExitCode;

pub const DEFAULT_LINE_COUNT: usize = 5;

#[derive(clap::Args)]
pub struct Arguments {
    /// How many top lines to show; 0 is all
    #[arg(long, value_name = "N", default_value_t = DEFAULT_LINE_COUNT)]
    limit: usize,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    source: Source,
}

pub fn run(Arguments { source, limit, json }: Arguments, out: &mut dyn Write) -> Result<ExitCode> {
    let (run, request) = source.open()?;
    let summary = summarise(&run, request, &source.filters)?;
    if json {
        write_json(
            out,
            &summary.to_json(&reading::warn(&run, &summary.replayed, &source.filters.namer(&run))),
        )?;
    } else {
        write_text(&summary, &source.filters, out, Style::of(&std::io::stdout()), limit)?;
    }
    Ok(ExitCode::SUCCESS)
}

pub fn summarise<'a>(run: &'a Run, request: Request, filters: &Filters) -> Result<Summary<'a>> {
    let summary = Summary::of(run, request, filters.accounts());
    check_reached(run, &summary.replayed, summary.request.from_ns)?;
    if (filters.device.is_some() || filters.layer.is_some()) && summary.entries().is_empty() {
        return Err(summary.filter.refusal(run, &summary.replayed.accounts.list));
    }
    Ok(summary)
}

pub fn write_text(
    summary: &Summary,
    filters: &Filters,
    out: &mut dyn Write,
    style: Style,
    line_count: usize,
) -> Result<()> {
    let mut namer = filters.namer(summary.run);
    summary.write_text(out, style, &mut namer, line_count)?;
    out.flush()?;
    reading::warn(summary.run, &summary.replayed, &namer);
    Ok(())
}
