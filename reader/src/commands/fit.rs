//! `memhook fit`

use super::{reading, record, say};
use crate::fit::{Answer, Card, Plan, Search};
use crate::views::fit::{Edge, Report};
use crate::views::{Style, write_json};
use anyhow::{Context, Result, ensure};
use memhook_format::settings;
use std::ffi::OsString;
use std::io::Write;
use std::ops::RangeInclusive;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use tempfile::TempDir;

const PLACEHOLDER: &[u8] = b"{}";
const CANNOT_TELL: u8 = 2;

#[derive(clap::Args)]
pub struct Arguments {
    /// A size such as 24GiB, or a card: t4, l4, a10, a100-40gb, a100-80gb, h100, h200, 3090, 4090
    #[arg(long, value_name = "SIZE|NAME", value_parser = Card::parse)]
    gpu: Card,
    /// How many of them
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u16).range(1..=64))]
    gpus: u16,
    /// End the job after N steps [default: 3 to 10, until its memory has settled]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    steps: Option<u64>,
    /// Find the largest whole number from A to B that fits, in place of {} in the command
    #[arg(long, value_name = "A..B", value_parser = parse_range)]
    largest: Option<RangeInclusive<u64>>,
    /// The log folder [default: MEMHOOK_OUT, or a new one under memhook-logs/]
    #[arg(short, long, value_name = "DIR")]
    output: Option<PathBuf>,
    /// Let the job change your files, though what it saves is rubbish
    #[arg(long)]
    allow_writes: bool,
    /// Print JSON, and the job's own output on stderr
    #[arg(long)]
    json: bool,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

fn parse_range(text: &str) -> Result<RangeInclusive<u64>, &'static str> {
    let range =
        text.split_once("..").and_then(|(from, to)| Some(from.parse().ok()?..=to.parse().ok()?));
    range
        .filter(|range| !range.is_empty())
        .ok_or("expected two whole numbers, the smaller first, such as 1..256")
}

fn with_value(word: &OsString, value: u64) -> OsString {
    let (mut filled, mut rest) = (Vec::new(), word.as_bytes());
    while let Some(at) = rest.windows(PLACEHOLDER.len()).position(|it| it == PLACEHOLDER) {
        filled.extend([&rest[..at], value.to_string().as_bytes()].concat());
        rest = &rest[at + PLACEHOLDER.len()..];
    }
    OsString::from_vec([&filled, rest].concat())
}

pub fn run(arguments: Arguments, out: &mut dyn Write) -> Result<ExitCode> {
    let Arguments {
        gpu: card,
        gpus: gpu_count,
        steps,
        largest,
        output,
        allow_writes,
        json,
        command,
    } = arguments;
    let has_placeholder = command.iter().any(|word| with_value(word, 0) != *word);
    ensure!(
        largest.is_none() || has_placeholder,
        "--largest needs {{}} in the command, where its values go"
    );
    let plan = Plan { card, gpu_count, steps, allows_writes: allow_writes, is_stdout_taken: json };
    let chosen =
        output.or(std::env::var_os(settings::OUT).filter(|it| !it.is_empty()).map(PathBuf::from));
    let folder = chosen.unwrap_or_else(|| record::new_default_folder(&command[0]));
    let (edge, (answer, logs)) = match largest {
        Some(range) => {
            search(&plan, &command, range, &folder).map(|(edge, run)| (Some(edge), run))?
        }
        None => (None, run_once(&plan, &command, &folder)?),
    };
    let report = Report { plan: &plan, answer: &answer, edge };
    let written = if json {
        write_json(out, &report.to_json())
    } else {
        report.write_text(out, Style::of(&std::io::stdout()))
    };
    // The status is the answer, even if nobody reads the text.
    _ = written.and_then(|()| out.flush());
    if let Some((_, summary)) = &answer.recorded {
        reading::warn(&summary.warnings);
        for entry in std::fs::read_dir(&logs)? {
            let entry = entry?;
            std::fs::rename(entry.path(), folder.join(entry.file_name()))?;
        }
        say(&format!("the logs are in {}", folder.display()));
    }
    Ok(ExitCode::from(answer.fits.map_or(CANNOT_TELL, |fits| (!fits).into())))
}

/// The job may really write to its log folder, so it gets a new one that holds nothing else.
fn run_once(plan: &Plan, command: &[OsString], folder: &Path) -> Result<(Answer, TempDir)> {
    let made = std::fs::create_dir_all(folder)
        .and_then(|()| TempDir::with_prefix_in("running-", folder.canonicalize()?));
    let logs = made.with_context(|| format!("cannot write logs to {}", folder.display()))?;
    Ok((plan.run(command, logs.path())?, logs))
}

/// Gives the run of the largest value that fits; or else of the smallest, or of one that cannot tell.
fn search(
    plan: &Plan,
    command: &[OsString],
    range: RangeInclusive<u64>,
    folder: &Path,
) -> Result<(Edge, (Answer, TempDir))> {
    let (mut search, mut kept, mut run_count) = (Search::new(range.clone()), None, 0);
    while let Some(value) = search.next() {
        let words: Vec<_> = command.iter().map(|word| with_value(word, value)).collect();
        let run = run_once(plan, &words, folder)?;
        let (fits, peaks) = (run.0.fits, run.0.peaks());
        say(&format!(
            "with {value}: {}",
            fits.map_or("cannot tell", |it| if it { "fits" } else { "does not fit" })
        ));
        run_count += 1;
        if fits != Some(false) || search.largest_fitting().is_none() {
            kept = Some((value, run));
        }
        let Some(fits) = fits else { break };
        search.learn(value, fits.then_some(peaks));
    }
    let (shown, run) = kept.context("the range is empty")?;
    Ok((Edge { range, shown, largest_fitting: search.largest_fitting(), run_count }, run))
}
