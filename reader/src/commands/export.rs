use super::destination;
use super::reading::{self, Source};
use crate::export::{self, Output};
use crate::views::rows;
use anyhow::{Context, Result, ensure};
use memhook_common::{files, units};
use memhook_engine::query::{self, At, Key, RowOptions};
use std::io::{self, BufWriter, IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Format {
    /// Totals, large blocks, ranges and failures over time, for ui.perfetto.dev
    Perfetto,
    /// One account's stacks, for `go tool pprof`
    Pprof,
    /// One account's stacks, for flame graph tools
    Folded,
    /// A row for each allocation, for DuckDB, pandas or Spark
    Parquet,
    /// The same rows as text
    Csv,
}

impl Format {
    fn of_file(path: &Path) -> Option<Self> {
        match path.extension()?.to_str()?.to_lowercase().as_str() {
            "pftrace" | "perfetto" | "perfetto-trace" => Some(Self::Perfetto),
            "pprof" => Some(Self::Pprof),
            "folded" => Some(Self::Folded),
            "parquet" => Some(Self::Parquet),
            "csv" => Some(Self::Csv),
            _ => None,
        }
    }

    fn is_of_one_moment(self) -> bool {
        matches!(self, Self::Pprof | Self::Folded)
    }
}

#[derive(clap::Args)]
pub struct Arguments {
    /// What to write [default: by the file's extension]
    #[arg(long, value_enum, ignore_case = true)]
    format: Option<Format>,
    /// The file to write [default: stdout]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// For pprof and folded: peak, end, oom, first-failure, last-failure, step:N, or a time such as 1.5s [default: peak]
    #[arg(long, value_name = "WHEN")]
    at: Option<At>,
    #[command(flatten)]
    source: Source,
}

pub fn run(Arguments { format, output, at, source }: Arguments) -> Result<ExitCode> {
    let output = output.filter(|path| path.as_os_str() != "-");
    let format = format
        .or_else(|| Format::of_file(output.as_ref()?))
        .context("say what to write: --format perfetto, pprof, folded, parquet or csv")?;
    ensure!(
        at.is_none() || format.is_of_one_moment(),
        "--at is for pprof and folded; this format covers the whole run, or --from and --to"
    );
    ensure!(
        output.is_some()
            || matches!(format, Format::Csv | Format::Folded)
            || !io::stdout().is_terminal(),
        "this format is not text; name a file with -o"
    );
    let run = source.open()?;
    let (selection, at, path) = (source.select(&run)?, at.unwrap_or(At::Peak), output.as_deref());
    path.iter().try_for_each(|path| destination::check(path, &run))?;
    let (warnings, moment) = match format {
        Format::Perfetto => {
            let mut trace = query::trace(&selection)?;
            write_to(path, |out| export::perfetto::write(out, &run, &mut trace))?;
            (trace.warnings(), None)
        }
        Format::Pprof => {
            let mut profile = query::stack_profile(&selection, at)?;
            write_to(path, |out| export::pprof::write(out, &selection, &mut profile))?;
            (profile.warnings(), Some(profile.at))
        }
        Format::Folded => {
            let top = query::top(&selection, Key::Stack, at, RowOptions::default())?;
            write_to(path, |out| export::folded::write(out, &top.rows.shown))?;
            (top.warnings, Some(top.at))
        }
        Format::Parquet | Format::Csv => {
            let allocations = query::allocations(&selection)?;
            write_to(path, |out| match format {
                Format::Csv => export::csv::write(out, &allocations),
                _ => export::parquet::write(out, &run, &allocations),
            })?;
            (allocations.warnings, None)
        }
    };
    reading::warn(&warnings);
    crate::views::marks(&run).iter().for_each(|mark| super::say(mark));
    if let Some(path) = path {
        let what = moment.map(|at| format!(": {}", rows::title(&run, &at))).unwrap_or_default();
        let size = units::bytes(path.metadata()?.len());
        super::say(&format!("wrote {} ({size}){what}", path.display()));
    }
    Ok(ExitCode::SUCCESS)
}

/// With no path, to stdout.
fn write_to(path: Option<&Path>, write: impl FnOnce(Output) -> io::Result<()>) -> Result<()> {
    let buffered = |out: Output| {
        let out = &mut BufWriter::with_capacity(64 << 10, out);
        write(out).and_then(|()| out.flush())
    };
    match path {
        Some(path) => files::write_whole(path, |file| buffered(file))
            .with_context(|| format!("cannot write {}", path.display())),
        None => Ok(buffered(&mut io::stdout())?),
    }
}
