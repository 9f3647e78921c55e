//! What the reading commands share: the log, the filters and the warnings.

use crate::progress;
use crate::views::say;
use anyhow::{Result, bail};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use memhook_common::units;
use memhook_engine::query::{self, AccountFilter, Key, OwnCode, RowOptions, Selection};
use memhook_engine::run::Run;
use std::path::PathBuf;

/// Many processes may all have the same trouble. JSON lists every warning.
const MAX_PRINTED_WARNINGS: usize = 8;

#[derive(clap::Args, Clone, Default)]
#[command(next_help_heading = "Filters")]
pub struct Filters {
    /// Only this device: cpu, cuda:0, or a GPU's UUID
    #[arg(long)]
    pub device: Option<String>,
    /// Only this layer: driver, managed, heap, mmap, file, pinned, torch or tensorflow
    #[arg(long)]
    pub layer: Option<String>,
    /// Only these processes
    #[arg(long, value_delimiter = ',')]
    pub pid: Vec<u32>,
    /// Only these ranks
    #[arg(long, value_delimiter = ',')]
    pub rank: Vec<u32>,
    /// Start at this time of the run, such as 1.5s
    #[arg(long, value_name = "TIME", value_parser = units::parse_time)]
    pub from: Option<u64>,
    /// Stop at this time of the run
    #[arg(long, value_name = "TIME", value_parser = units::parse_time)]
    pub to: Option<u64>,
    /// Count files and binaries whose path contains this as your own code
    #[arg(long, value_name = "TEXT")]
    pub own: Vec<String>,
    /// Do not count paths, or native functions, whose name contains this as your own code
    #[arg(long, value_name = "TEXT")]
    pub not_own: Vec<String>,
}

#[derive(clap::Args)]
pub struct GroupKey {
    /// What to group by
    #[arg(long, value_name = "KEY", default_value = "line", value_parser = key_parser())]
    by: Key,
    /// With --by module: cut names to so many parts, counting the root's class; 0 leaves them whole
    #[arg(long, value_name = "N")]
    depth: Option<usize>,
}

impl GroupKey {
    pub fn key(&self) -> Result<Key> {
        match (self.by, self.depth) {
            (Key::Module { .. }, Some(depth)) => Ok(Key::Module { depth }),
            (key, None) => Ok(key),
            (key, Some(_)) => bail!("--depth is for --by module, not for --by {}", key.name()),
        }
    }
}

#[derive(clap::Args)]
pub struct Grouping {
    #[command(flatten)]
    pub by: GroupKey,
    /// How many rows to show; 0 is all
    #[arg(long, value_name = "N", default_value_t = 20)]
    pub limit: usize,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

#[derive(clap::Args)]
pub struct Source {
    /// A log file or folder [default: the newest run under memhook-logs/]
    pub log: Option<PathBuf>,
    #[command(flatten)]
    pub filters: Filters,
}

fn key_parser() -> impl TypedValueParser<Value = Key> {
    let names = PossibleValuesParser::new(Key::ALL.map(Key::name));
    names.try_map(|name| Key::ALL.into_iter().find(|key| key.name() == name).ok_or("no such key"))
}

/// JSON has no source text.
pub fn row_options(limit: usize, is_json: bool) -> RowOptions {
    RowOptions { limit, has_source_text: !is_json }
}

impl Source {
    pub fn open(&self) -> Result<Run> {
        Run::open(self.log.as_deref())
    }

    pub fn select<'a>(&self, run: &'a Run) -> Result<Selection<'a>> {
        select(run, &self.filters.for_query())
    }
}

impl Filters {
    pub fn for_query(&self) -> query::Filters {
        let Self { device, layer, pid, rank, from, to, own, not_own } = self.clone();
        query::Filters {
            accounts: AccountFilter { device, layer },
            pids: pid,
            ranks: rank,
            from_ns: from,
            to_ns: to,
            own: OwnCode { include: own, exclude: not_own },
        }
    }
}

pub fn select<'a>(run: &'a Run, filters: &query::Filters) -> Result<Selection<'a>> {
    Ok(Selection::new(run, filters)?.with_progress(progress::show))
}

pub fn warn(warnings: &[String]) {
    warnings
        .iter()
        .take(MAX_PRINTED_WARNINGS)
        .for_each(|warning| say(&format!("warning: {warning}")));
    if let hidden @ 1.. = warnings.len().saturating_sub(MAX_PRINTED_WARNINGS) {
        say(&format!("warning: and {hidden} more, which `memhook summary --json` lists"));
    }
}
