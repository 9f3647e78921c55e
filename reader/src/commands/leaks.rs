use super::reading::{self, Source};
use crate::views::{Style, leaks, write_json};
use anyhow::Result;
use memhook_engine::query;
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
    let run = source.open()?;
    let summary = query::leaks(&source.select(&run)?, reading::row_options(limit, json))?;
    if json {
        write_json(out, &leaks::to_json(&run, &summary.leaks))?;
    } else {
        leaks::write_text(out, Style::of(&std::io::stdout()), &run, &summary.leaks)?;
    }
    out.flush()?;
    reading::warn(&summary.warnings);
    Ok(ExitCode::SUCCESS)
}
