use super::reading::{self, Grouping, Source};
use crate::views::{Style, leaks, write_json};
use anyhow::Result;
use memhook_engine::query;
use std::io::Write;
use std::process::ExitCode;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    grouping: Grouping,
    #[command(flatten)]
    source: Source,
}

pub fn run(
    Arguments { source, grouping: Grouping { by, limit, json } }: Arguments,
    out: &mut dyn Write,
) -> Result<ExitCode> {
    let (key, run) = (by.key()?, source.open()?);
    let summary = query::leaks(&source.select(&run)?, key, reading::row_options(limit, json))?;
    if json {
        write_json(out, &leaks::to_json(&run, &summary.leaks))?;
    } else {
        crate::views::write_marks(out, &run)?;
        leaks::write_text(out, Style::of(&std::io::stdout()), &run, key, &summary.leaks)?;
    }
    out.flush()?;
    reading::warn(&summary.warnings);
    Ok(ExitCode::SUCCESS)
}
