use super::destination;
use super::reading::{self, Source};
use crate::report;
use anyhow::{Context, Result, ensure};
use memhook_common::{files, units};
use memhook_format::header::{FILE_EXTENSION, SAMPLES_EXTENSION};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

#[derive(clap::Args)]
pub struct Arguments {
    /// The page to write; - is stdout
    #[arg(short, long, value_name = "FILE", default_value = "memhook-report.html")]
    output: PathBuf,
    #[command(flatten)]
    source: Source,
}

pub fn run(Arguments { output, source }: Arguments, out: &mut dyn Write) -> Result<ExitCode> {
    let shown = output.display();
    let is_named_as_log =
        output.extension().is_some_and(|it| it == FILE_EXTENSION || it == SAMPLES_EXTENSION);
    ensure!(
        !(is_named_as_log && output.exists()),
        "{shown} is a log, which the page would replace; give a name such as report.html"
    );
    let run = source.open()?;
    let selection = source.select(&run)?;
    destination::check(&output, &run)?;
    let (page, warnings) = report::render(&selection, &source.filters.for_query())?;
    reading::warn(&warnings);
    if output == Path::new("-") {
        out.write_all(page.as_bytes())?;
    } else {
        files::write_whole(&output, |file| file.write_all(page.as_bytes()))
            .with_context(|| format!("cannot write {shown}"))?;
        super::say(&format!("wrote {shown} ({})", units::bytes(page.len() as u64)));
    }
    Ok(ExitCode::SUCCESS)
}
