use super::reading::{self, Grouping, Source};
use crate::views::{self, Style, write_json};
use anyhow::Result;
use memhook_engine::query::{self, At};
use std::io::Write;
use std::process::ExitCode;

#[derive(clap::Args)]
pub struct Arguments {
    /// When: peak, end, oom, first-failure, last-failure, step:N, or a time such as 1.5s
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
    let (key, run) = (by.key()?, source.open()?);
    let top = query::top(&source.select(&run)?, key, at, reading::row_options(limit, json))?;
    if json {
        write_json(out, &views::top::to_json(&run, &top))?;
    } else {
        crate::views::write_marks(out, &run)?;
        views::top::write_text(out, Style::of(&std::io::stdout()), &run, &top)?;
    }
    out.flush()?;
    reading::warn(&top.warnings);
    Ok(ExitCode::SUCCESS)
}
