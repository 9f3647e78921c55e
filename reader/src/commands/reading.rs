//! What the reading commands share: the log, the filters and the warnings.

use crate::names::{Key, Namer, OwnCode};
use crate::replay::{Detail, Replayed, Request};
use crate::run::Run;
use crate::selection::AccountFilter;
use crate::units;
use anyhow::{Result, bail, ensure};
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
pub struct Grouping {
    /// What to group by
    #[arg(long, value_enum, value_name = "KEY", default_value = "line")]
    pub by: Key,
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

impl Source {
    pub fn open(&self) -> Result<(Run, Request)> {
        let run = Run::open(self.log.as_deref())?;
        let request = self.filters.request(&run)?;
        Ok((run, request))
    }
}

impl Filters {
    pub fn request(&self, run: &Run) -> Result<Request> {
        let check = |what: &str, wanted: &[u32], mut known: Vec<u32>| {
            let Some(missing) = wanted.iter().find(|id| !known.contains(id)) else { return Ok(()) };
            known.sort_unstable();
            known.dedup();
            let shown: Vec<_> = known
                .iter()
                .take(16)
                .map(u32::to_string)
                .chain((known.len() > 16).then(|| "…".into()))
                .collect();
            let advice = if known.is_empty() {
                format!("it has none, so leave out --{what}")
            } else {
                format!("choose from {}", shown.join(", "))
            };
            bail!("{}: no {what} {missing} in this log; {advice}", run.name)
        };
        check("pid", &self.pid, run.processes.iter().map(|process| process.info.pid).collect())?;
        check(
            "rank",
            &self.rank,
            run.processes.iter().filter_map(|process| process.rank()).collect(),
        )?;
        let is_chosen = |&id: &usize| {
            let process = &run.processes[id];
            (self.pid.is_empty() || self.pid.contains(&process.info.pid))
                && (self.rank.is_empty()
                    || process.rank().is_some_and(|rank| self.rank.contains(&rank)))
        };
        let (from_ns, to_ns) = (self.from.unwrap_or(0), self.to.unwrap_or(u64::MAX));
        ensure!(from_ns <= to_ns, "--from is later than --to");
        let processes: Vec<_> = (0..run.processes.len())
            .filter(is_chosen)
            .filter(|&id| run.processes[id].start_ns <= to_ns)
            .collect();
        ensure!(!processes.is_empty(), "{}: no process matches all these filters", run.name);
        Ok(Request { processes, detail: Detail::default(), from_ns, to_ns })
    }

    pub fn accounts(&self) -> AccountFilter {
        AccountFilter { device: self.device.clone(), layer: self.layer.clone() }
    }

    pub fn namer<'a>(&self, run: &'a Run) -> Namer<'a> {
        Namer::new(run, OwnCode { include: self.own.clone(), exclude: self.not_own.clone() })
    }
}

/// Prints all that casts doubt on the figures, and gives it.
pub fn warn(run: &Run, replayed: &Replayed, namer: &Namer) -> Vec<String> {
    let warnings = warnings(run, replayed, namer);
    print_warnings(&warnings);
    warnings
}

pub fn warnings(run: &Run, replayed: &Replayed, namer: &Namer) -> Vec<String> {
    let mut seen = std::collections::HashSet::new();
    let of_processes = replayed.outcomes.values().flat_map(|outcome| &outcome.warnings);
    let mut warnings: Vec<_> =
        run.warnings.iter().chain(of_processes).cloned().chain(namer.notices()).collect();
    warnings.retain(|warning| seen.insert(warning.clone()));
    warnings
}

pub fn print_warnings(warnings: &[String]) {
    warnings
        .iter()
        .take(MAX_PRINTED_WARNINGS)
        .for_each(|warning| super::say(&format!("warning: {warning}")));
    if let hidden @ 1.. = warnings.len().saturating_sub(MAX_PRINTED_WARNINGS) {
        super::say(&format!("warning: and {hidden} more, which `memhook summary --json` lists"));
    }
}
