use super::reading::{self, Source};
use crate::views::{self, Style, write_json};
use anyhow::Result;
use memhook_engine::query::{self, Selection};
use std::io::Write;
use std::process::ExitCode;

#[derive(clap::Args)]
pub struct Arguments {
    /// How many rows of text to show, from both ends; 0 is all
    #[arg(long, value_name = "N", default_value_t = 40)]
    limit: usize,
    /// Print JSON, with a row for every step
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    source: Source,
}

pub fn run(Arguments { source, limit, json }: Arguments, out: &mut dyn Write) -> Result<ExitCode> {
    let run = source.open()?;
    let steps = query::steps(
        &Selection::for_steps(&run, &source.filters.for_query())?
            .with_progress(crate::progress::show),
    )?;
    if json {
        write_json(out, &views::steps::to_json(&run, &steps))?;
    } else {
        crate::views::write_marks(out, &run)?;
        views::steps::write_text(out, Style::of(&std::io::stdout()), &run, &steps, limit)?;
    }
    out.flush()?;
    reading::warn(&steps.warnings);
    Ok(ExitCode::SUCCESS)
}
