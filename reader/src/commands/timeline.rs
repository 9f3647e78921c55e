use super::reading::{self, Source};
use crate::views::timeline::{write_json, write_text};
use anyhow::Result;
use memhook_common::units;
use memhook_engine::query;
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
    let run = source.open()?;
    let mut timeline = query::timeline(&source.select(&run)?, min_bytes)?;
    if !json {
        crate::views::write_marks(out, &run)?;
    }
    let write = if json { write_json } else { write_text };
    write(out, &run, &mut timeline, limit)?;
    out.flush()?;
    reading::warn(&timeline.warnings());
    Ok(ExitCode::SUCCESS)
}
