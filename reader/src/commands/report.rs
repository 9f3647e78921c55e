use super::destination;
use super::reading::{self, Source};
use super::summary::summarise;
use crate::{report, system, units};
use anyhow::{Context, Result, ensure};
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
    let (run, request) = source.open()?;
    destination::check(&output, &run)?;
    let summary = summarise(&run, request, &source.filters)?;
    let mut namer = source.filters.namer(&run);
    let page = report::render(&summary, &mut namer, |namer| {
        reading::warnings(&run, &summary.replayed, namer)
    })?;
    reading::warn(&run, &summary.replayed, &namer);
    if output == Path::new("-") {
        out.write_all(page.as_bytes())?;
    } else {
        system::write_whole(&output, |file| file.write_all(page.as_bytes()))
            .with_context(|| format!("cannot write {shown}"))?;
        super::say(&format!("wrote {shown} ({})", units::bytes(page.len() as u64)));
    }
    Ok(ExitCode::SUCCESS)
}
