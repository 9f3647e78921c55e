use super::reading::{self, Source};
use super::summary::DEFAULT_LINE_COUNT;
use crate::views::{Style, check, write_json};
use anyhow::{Result, ensure};
use memhook_common::units;
use memhook_engine::query::{self, Filters, Limit, Tolerance};
use memhook_engine::run::Run;
use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

#[derive(clap::Args)]
pub struct Arguments {
    /// A limit on a peak, such as cuda:0=20GiB, cpu=8GB or cuda:0/torch=16G; cuda is every GPU,
    /// and ram the job's real host memory (PSS)
    #[arg(long, value_name = "DEVICE[/LAYER]=SIZE", value_parser = parse_limit)]
    max: Vec<Limit>,
    /// Take the limits from the peaks of this log
    #[arg(long, value_name = "LOG")]
    baseline: Option<PathBuf>,
    /// How far a peak may lie above the baseline's, such as 5% or 100MiB [default: 0]
    #[arg(long, value_name = "AMOUNT", requires = "baseline", value_parser = parse_tolerance)]
    tolerance: Option<Tolerance>,
    /// How many lines to name for each excess; 0 is all
    #[arg(long, value_name = "N", default_value_t = DEFAULT_LINE_COUNT)]
    limit: usize,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    source: Source,
}

fn parse_limit(text: &str) -> Result<Limit, String> {
    let (target, size) = text.split_once('=').unwrap_or(("", text));
    let bytes = units::parse_size(size).map_err(|error| format!("{error}, as in cuda:0=20GiB"))?;
    Ok(Limit { target: target.trim().into(), bytes })
}

/// A bare number could be a fraction, a percentage or bytes, so only 0 may go without a unit.
fn parse_tolerance(text: &str) -> Result<Tolerance, String> {
    let tolerance = match text.trim().strip_suffix('%') {
        Some(percent) => (percent.trim().parse::<f64>().ok())
            .filter(|percent| percent.is_finite() && *percent >= 0.0)
            .map(|percent| Tolerance::PerMillion((percent * 1e4).round() as u64)),
        None if text.trim().parse::<f64>().is_ok_and(|number| number != 0.0) => None,
        None => units::parse_size(text).ok().map(Tolerance::Bytes),
    };
    tolerance.ok_or_else(|| "expected a percentage such as 5%, or a size such as 100MiB".into())
}

pub fn run(
    Arguments { max, baseline, tolerance, limit, json, source }: Arguments,
    out: &mut dyn Write,
) -> Result<ExitCode> {
    ensure!(
        !max.is_empty() || baseline.is_some(),
        "give a budget: --max cuda:0=20GiB, or --baseline LOG --tolerance 5%"
    );
    let (run, baseline) =
        (source.open()?, baseline.map(|path| Run::open(Some(&path))).transpose()?);
    let in_any_run = Filters { pids: Vec::new(), ..source.filters.for_query() };
    let baseline = baseline.as_ref().map(|run| reading::select(run, &in_any_run)).transpose()?;
    let baseline = baseline.map(|it| (it, tolerance.unwrap_or(Tolerance::Bytes(0))));
    let budget =
        query::budget(&source.select(&run)?, &max, baseline, reading::row_options(limit, json))?;
    let written = if json {
        write_json(out, &check::to_json(&run, &budget))
    } else {
        _ = crate::views::write_marks(out, &run);
        check::write_text(out, Style::of(&std::io::stdout()), &run, &budget, limit)
    };
    let written = written.and_then(|()| out.flush());
    reading::warn(&budget.warnings);
    if !budget.has_passed() {
        // A closed pipe counts as success elsewhere, and must not turn this failure into one.
        return Ok(ExitCode::FAILURE);
    }
    Ok(written.map(|()| ExitCode::SUCCESS)?)
}
