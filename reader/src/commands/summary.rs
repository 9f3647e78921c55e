use super::reading::{self, Source};
pub use crate::views::summary::DEFAULT_LINE_COUNT;
use crate::views::{self, Style, write_json};
use anyhow::Result;
use memhook_engine::query::{self, Selection, SummaryOptions};
use std::io::Write;
use std::process::ExitCode;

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
    let run = source.open()?;
    let selection = source.select(&run)?;
    if json {
        let summary = query::summary(&selection, SummaryOptions::WHOLE)?;
        reading::warn(&summary.warnings);
        write_json(out, &views::summary::to_json(&run, &summary))?;
    } else {
        write_text(&selection, out, Style::of(&std::io::stdout()), limit)?;
    }
    Ok(ExitCode::SUCCESS)
}

pub fn write_text(
    selection: &Selection,
    out: &mut dyn Write,
    style: Style,
    line_count: usize,
) -> Result<()> {
    let options = SummaryOptions {
        lines: Some(reading::row_options(line_count, false)),
        ..SummaryOptions::WHOLE
    };
    let summary = query::summary(selection, options)?;
    views::summary::write_text(out, style, selection.run, &summary)?;
    out.flush()?;
    reading::warn(&summary.warnings);
    Ok(())
}
