use super::reading::{self, Filters, Source};
use super::summary::DEFAULT_LINE_COUNT;
use crate::names::{Key, Namer};
use crate::replay::Account;
use crate::run::{Ended, Run};
use crate::selection::{AccountFilter, check_reached, hint_at_mappings};
use crate::units;
use crate::views::check::{Check, Finding};
use crate::views::rows::{self, Row};
use crate::views::summary::{Entry, Summary};
use crate::views::{Style, write_json};
use anyhow::{Result, ensure};
use memhook_format::record::Layer;
use std::collections::HashMap;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

const EVERY_GPU: [&str; 4] = ["cuda", "gpu", "cuda:*", "gpu:*"];

#[derive(clap::Args)]
pub struct Arguments {
    /// A limit on a peak, such as cuda:0=20GiB, cpu=8GB or cuda:0/torch=16G; cuda is every GPU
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

#[derive(Clone)]
struct Limit {
    /// Empty if only a size was given.
    target: String,
    bytes: u64,
}

fn parse_limit(text: &str) -> Result<Limit, String> {
    let (target, size) = text.split_once('=').unwrap_or(("", text));
    let bytes = units::parse_size(size).map_err(|error| format!("{error}, as in cuda:0=20GiB"))?;
    Ok(Limit { target: target.trim().into(), bytes })
}

#[derive(Clone, Copy)]
enum Tolerance {
    PerMillion(u64),
    Bytes(u64),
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

impl Tolerance {
    fn above(self, baseline_bytes: u64) -> u64 {
        baseline_bytes.saturating_add(match self {
            Self::PerMillion(parts) => (u128::from(baseline_bytes) * u128::from(parts) / 1_000_000)
                .try_into()
                .unwrap_or(u64::MAX),
            Self::Bytes(bytes) => bytes,
        })
    }
}

/// A run with its peaks.
struct Measured<'a> {
    summary: Summary<'a>,
    entries: Vec<Entry>,
    namer: Namer<'a>,
}

impl<'a> Measured<'a> {
    fn of(run: &'a Run, filters: &Filters) -> Result<Self> {
        let summary = Summary::of(run, filters.request(run)?, AccountFilter::default());
        check_reached(run, &summary.replayed, summary.request.from_ns)?;
        Ok(Self { entries: summary.entries(), summary, namer: filters.namer(run) })
    }

    /// Positions in `entries`. Without a layer, a device means its `driver` or `heap` layer, or
    /// each allocator of an imported one.
    fn select(&self, filter: &AccountFilter) -> Vec<usize> {
        let device = filter.device.as_ref().map(|device| device.to_lowercase());
        let is_every_gpu = device.is_some_and(|device| EVERY_GPU.contains(&device.as_str()));
        let device = filter.device.clone().filter(|_| !is_every_gpu);
        let filter = AccountFilter { device, layer: filter.layer.clone() };
        let is_meant = |account: &Account| {
            filter.matches(self.summary.run, account)
                && (account.is_on_gpu() || !is_every_gpu)
                && (filter.layer.is_some() || account.is_headline() || account.layer.is_none())
        };
        (0..self.entries.len()).filter(|&at| is_meant(&self.entries[at].account)).collect()
    }

    /// A limit that applies to nothing is a mistake, unless the account may be among what was lost.
    fn select_some(&self, filter: &AccountFilter) -> Result<Vec<usize>> {
        let selected = self.select(filter);
        if selected.is_empty() && self.gaps().is_empty() {
            let accounts: Vec<_> = self.entries.iter().map(|entry| entry.account.clone()).collect();
            let layer = filter.layer.clone().or(Some("driver or heap".into()));
            let filter = AccountFilter { layer, ..filter.clone() };
            return Err(filter.refusal(self.summary.run, &accounts));
        }
        Ok(selected)
    }

    /// TensorFlow's device names hold the same marks that may come before a layer.
    fn filter_for(&self, target: &str, default: AccountFilter) -> AccountFilter {
        let on = |device: &str| AccountFilter {
            device: Some(device.into()),
            layer: default.layer.clone(),
        };
        let is_layer = |name: &str| name.starts_with(char::is_alphabetic) && !name.contains(':');
        match target.rsplit_once(['/', ':', '.', ' ']) {
            Some((device, layer)) if !device.is_empty() && is_layer(layer) => {
                AccountFilter { layer: Some(layer.into()), ..on(device.trim()) }
            }
            _ if !target.is_empty() => on(target),
            _ if default.device.is_some() => default,
            _ if self.select(&on("cuda")).is_empty() => default,
            _ => on("cuda"),
        }
    }

    fn lines(&mut self, entry: usize) -> Vec<Row> {
        let Summary { at_peak, replayed, .. } = &self.summary;
        let held = self.entries[entry].id.map(|id| at_peak.in_account(id)).unwrap_or_default();
        rows::group(&mut self.namer, |process| replayed.origins(process), &held, Key::Line)
    }

    fn judge(&mut self, entry: usize, limit_bytes: u64) -> Finding {
        let Entry { account, figures, .. } = &self.entries[entry];
        let (account, peak_bytes) = (account.clone(), figures.peak_bytes);
        let lines = if peak_bytes > limit_bytes { self.lines(entry) } else { Vec::new() };
        Finding { account, peak_bytes, limit_bytes, baseline_bytes: None, lines }
    }

    /// A budget for the heap alone may pass over most of the host's memory.
    fn hint(&self, findings: &[Finding]) -> Option<String> {
        let Summary { run, replayed, totals, .. } = &self.summary;
        if findings.iter().any(|finding| finding.account.layer == Some(Layer::Mmap)) {
            return None;
        }
        let judged = self
            .entries
            .iter()
            .filter(|entry| findings.iter().any(|it| it.account == entry.account));
        judged
            .filter_map(|entry| entry.id)
            .find_map(|id| hint_at_mappings(run, replayed, totals, id))
    }

    fn gaps(&self) -> Vec<String> {
        let Summary { run, replayed, .. } = &self.summary;
        let incomplete = replayed.outcomes.values().filter(|outcome| !outcome.is_complete);
        let unreadable =
            format!("{}: a file cannot be read, so a process may be missing", run.name);
        let losses = incomplete.filter_map(|outcome| outcome.warnings.first().cloned());
        losses.chain(run.has_unreadable_files.then_some(unreadable)).collect()
    }

    fn warn(&self) {
        let Summary { run, replayed, .. } = &self.summary;
        reading::warn(run, replayed, &self.namer);
        let mut processes = replayed.outcomes.keys().map(|&process| &run.processes[process]);
        if let Some(early) =
            processes.find(|p| matches!(p.ended(), Ended::CutOff(_) | Ended::Running))
        {
            let (label, end) = (early.label(), early.ended().describe());
            super::say(&format!(
                "warning: {label} did not finish, so its peaks are those so far: {end}"
            ));
        }
    }
}

/// Runs differ in their hosts, so the baseline's fullest host stands for each device.
fn compare(
    now: &mut Measured,
    before: &mut Measured,
    filter: &AccountFilter,
    tolerance: Tolerance,
) -> Result<Vec<Finding>> {
    let mut findings = Vec::new();
    for entry in now.select_some(filter)? {
        let Account { device, layer_name, .. } = now.entries[entry].account.clone();
        let same = before.select(&AccountFilter { device: Some(device), layer: Some(layer_name) });
        let peak_before = |&entry: &usize| before.entries[entry].figures.peak_bytes;
        let fullest = same.into_iter().max_by_key(peak_before);
        let baseline_bytes = fullest.as_ref().map_or(0, peak_before);
        let mut finding = now.judge(entry, tolerance.above(baseline_bytes));
        if let Some(fullest) = fullest.filter(|_| finding.is_over()) {
            keep_growth(&mut finding.lines, before.lines(fullest));
        }
        findings.push(Finding { baseline_bytes: Some(baseline_bytes), ..finding });
    }
    Ok(findings)
}

fn keep_growth(lines: &mut Vec<Row>, before: Vec<Row>) {
    let before: HashMap<_, _> =
        before.into_iter().map(|row| (row.label, (row.bytes, row.blocks))).collect();
    for row in lines.iter_mut() {
        let (bytes, blocks) = before.get(&row.label).copied().unwrap_or_default();
        (row.bytes, row.blocks) =
            (row.bytes.saturating_sub(bytes), row.blocks.saturating_sub(blocks));
    }
    lines.retain(|row| row.bytes > 0);
    lines.sort_by_key(|row| std::cmp::Reverse(row.bytes));
}

fn check_baseline(
    check: &mut Check,
    now: &mut Measured,
    path: &Path,
    filters: &Filters,
    tolerance: Tolerance,
) -> Result<()> {
    let run = Run::open(Some(path))?;
    let mut before = Measured::of(&run, &Filters { pid: Vec::new(), ..filters.clone() })?;
    check.findings.extend(compare(now, &mut before, &filters.accounts(), tolerance)?);
    check.gaps.extend(before.gaps().iter().map(|gap| format!("in the baseline, {gap}")));
    before.warn();
    Ok(())
}

pub fn run(
    Arguments { max, baseline, tolerance, limit, json, source }: Arguments,
    out: &mut dyn Write,
) -> Result<ExitCode> {
    ensure!(
        !max.is_empty() || baseline.is_some(),
        "give a budget: --max cuda:0=20GiB, or --baseline LOG --tolerance 5%"
    );
    let (run, filters) = (Run::open(source.log.as_deref())?, &source.filters);
    let mut now = Measured::of(&run, filters)?;
    let mut check = Check { run: &run, findings: Vec::new(), gaps: now.gaps(), line_count: limit };
    for Limit { target, bytes } in max {
        for entry in now.select_some(&now.filter_for(&target, filters.accounts()))? {
            check.findings.push(now.judge(entry, bytes));
        }
    }
    if let Some(path) = baseline {
        check_baseline(
            &mut check,
            &mut now,
            &path,
            filters,
            tolerance.unwrap_or(Tolerance::Bytes(0)),
        )?;
    }
    let written = if json {
        write_json(out, &check.to_json())
    } else {
        let hint = now.hint(&check.findings);
        check
            .write_text(out, Style::of(&std::io::stdout()), &mut now.namer)
            .and_then(|()| hint.iter().try_for_each(|hint| writeln!(out, "{hint}")))
    };
    let written = written.and_then(|()| out.flush());
    now.warn();
    if !check.has_passed() {
        // A closed pipe counts as success elsewhere, and must not turn this failure into one.
        return Ok(ExitCode::FAILURE);
    }
    Ok(written.map(|()| ExitCode::SUCCESS)?)
}
