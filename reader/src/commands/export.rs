use super::destination;
use super::reading::{self, Source};
use crate::export::{self, Output, Subject};
use crate::names::Key;
use crate::replay::Detail;
use crate::views::snapshot::{At, Snapshot};
use crate::{system, units};
use anyhow::{Context, Result, ensure};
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

    fn detail(self) -> Detail {
        let is_table = matches!(self, Self::Parquet | Self::Csv);
        Detail { threads: is_table, ranges: !self.is_of_one_moment(), ..Detail::default() }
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
    /// For pprof and folded: peak, end, oom, or a time such as 1.5s [default: peak]
    #[arg(long, value_name = "WHEN")]
    at: Option<At>,
    #[command(flatten)]
    source: Source,
}

pub fn run(
    Arguments { format, output, at, source }: Arguments,
    _: &mut dyn Write,
) -> Result<ExitCode> {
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
    let (run, request) = source.open()?;
    output.iter().try_for_each(|path| destination::check(path, &run))?;
    let (request, filter) = (request.with(format.detail()), source.filters.accounts());
    let snapshot = Snapshot::take(&run, &request, &filter, at.unwrap_or(At::Peak))?;
    let Snapshot { replayed, totals, holdings, account, .. } = &snapshot;
    let is_chosen = replayed.accounts.list.iter().map(|one| filter.matches(&run, one)).collect();
    let subject = &Subject { run: &run, request: &request, replayed, totals, is_chosen };
    let (mut namer, title) = (source.filters.namer(&run), snapshot.title(&run));
    let mut write = |out: Output| {
        let (out, namer) = (&mut BufWriter::with_capacity(64 << 10, out), &mut namer);
        match format {
            Format::Perfetto => export::perfetto::write(out, subject, namer),
            Format::Pprof => {
                let held = holdings.in_account(*account);
                export::pprof::write(out, subject, namer, (*account, &held), &title)
            }
            Format::Folded => {
                export::folded::write(out, &snapshot.rows(namer, *account, Key::Stack))
            }
            Format::Parquet => export::parquet::write(out, subject, namer),
            Format::Csv => export::csv::write(out, subject, namer),
        }?;
        out.flush()
    };
    match &output {
        Some(path) => system::write_whole(path, |file| write(file))
            .with_context(|| format!("cannot write {}", path.display()))?,
        None => write(&mut io::stdout())?,
    }
    reading::warn(&run, replayed, &namer);
    if let Some(path) = output {
        let what = if format.is_of_one_moment() { format!(": {title}") } else { String::new() };
        let size = units::bytes(path.metadata()?.len());
        super::say(&format!("wrote {} ({size}){what}", path.display()));
    }
    Ok(ExitCode::SUCCESS)
}
