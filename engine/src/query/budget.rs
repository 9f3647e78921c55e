//! Peaks beside their limits, and who is responsible for each excess.

use super::accounts::{self, AccountFilter, LargerMappings};
use super::rows::{Row, RowOptions, Rows, keep_growth};
use super::selection::{self, Selection};
use super::summary::{AccountSummary, HostMemory, Measured, Measures, Summary, SummaryOptions};
use crate::analysis::Sampled;
use crate::names::Namer;
use crate::replay::{Account, Detail, Replayed, Stacks};
use crate::run::Ended;
use anyhow::{Result, ensure};
use memhook_format::record::{Layer, Place};

const EVERY_GPU: [&str; 4] = ["cuda", "gpu", "cuda:*", "gpu:*"];
/// In place of a device: the job's real host memory.
const RAM: &str = "ram";

#[derive(Clone)]
pub struct Limit {
    /// A device, perhaps with a layer. Empty if only a size was given.
    pub target: String,
    pub bytes: u64,
}

/// How far a peak may lie above the baseline's.
#[derive(Clone, Copy)]
pub enum Tolerance {
    PerMillion(u64),
    Bytes(u64),
}

/// One account against one limit.
pub struct Check {
    pub account: Account,
    pub peak_bytes: u64,
    pub limit_bytes: u64,
    /// If that is what the limit comes from.
    pub baseline_bytes: Option<u64>,
    /// Only for an excess: what each line held at the peak, or how much more than in the baseline.
    pub lines: Rows,
    /// Only for `ram`, whose peak is sampled: what that is made of.
    pub host_memory: Option<HostMemory>,
}

pub struct Budget {
    pub checks: Vec<Check>,
    /// Why a true peak may be higher than the one that was read.
    pub gaps: Vec<String>,
    /// A budget for the heap alone may pass over most of the host's memory.
    pub larger_mappings: Option<LargerMappings>,
    pub warnings: Vec<String>,
}

impl Check {
    pub fn is_over(&self) -> bool {
        self.peak_bytes > self.limit_bytes
    }
}

impl Budget {
    pub fn has_passed(&self) -> bool {
        self.gaps.is_empty() && !self.checks.iter().any(Check::is_over)
    }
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

/// The selection's accounts are what a limit means unless it says.
pub fn budget(
    selection: &Selection,
    limits: &[Limit],
    baseline: Option<(Selection, Tolerance)>,
    options: RowOptions,
) -> Result<Budget> {
    let mut now = Peaks::of(selection)?;
    let (mut checks, mut gaps, mut warnings) = (Vec::new(), now.gaps(), Vec::new());
    for Limit { target, bytes } in limits {
        if target.eq_ignore_ascii_case(RAM) {
            checks.extend(now.judge_ram(*bytes)?);
            continue;
        }
        for position in now.select_some(&now.filter_for(target, selection.accounts.clone()))? {
            checks.push(now.judge(position, *bytes, options, |_| {}));
        }
    }
    if let Some((baseline, tolerance)) = baseline {
        let mut before = Peaks::of(&baseline)?;
        for position in now.select_some(&selection.accounts)? {
            let fullest = before.fullest_like(&now.summary.accounts[position].account);
            let baseline_bytes =
                fullest.map_or(0, |it| before.summary.accounts[it].figures.peak_bytes);
            let keep_growth = |lines: &mut Vec<Row>| {
                fullest.into_iter().for_each(|it| keep_growth(lines, before.lines(it)))
            };
            let check = now.judge(position, tolerance.above(baseline_bytes), options, keep_growth);
            checks.push(Check { baseline_bytes: Some(baseline_bytes), ..check });
        }
        gaps.extend(before.gaps().iter().map(|gap| format!("in the baseline, {gap}")));
        warnings = before.warnings();
    }
    warnings.extend(now.warnings());
    Ok(Budget { larger_mappings: now.larger_mappings(&checks), checks, gaps, warnings })
}

/// A run with all its accounts. Positions are in `summary.accounts`.
struct Peaks<'a> {
    selection: Selection<'a>,
    replayed: Replayed,
    measures: Measures,
    sampled: Sampled,
    summary: Summary,
    namer: Namer,
}

impl<'a> Peaks<'a> {
    fn of(selection: &Selection<'a>) -> Result<Self> {
        let selection = selection.with_accounts(AccountFilter::default());
        let sampled = selection.sampled();
        let (mut measures, mut namer) = (selection.measures(&sampled), selection.namer());
        let replayed = selection.replay(Detail::of(Stacks::Lines).compacting(), &mut measures);
        let summary = Measured {
            selection: &selection,
            replayed: &replayed,
            measures: &measures,
            sampled: &sampled,
            growth: None,
        }
        .checked(SummaryOptions::default(), &mut namer)?;
        Ok(Self { selection, replayed, measures, sampled, summary, namer })
    }

    /// Without a layer, a device means its `driver` or `heap` layer, or each allocator of an
    /// imported one.
    fn select(&self, filter: &AccountFilter) -> Vec<usize> {
        let device = filter.device.as_ref().map(|device| device.to_lowercase());
        let is_every_gpu = device.is_some_and(|device| EVERY_GPU.contains(&device.as_str()));
        let device = filter.device.clone().filter(|_| !is_every_gpu);
        let filter = AccountFilter { device, layer: filter.layer.clone() };
        let is_meant = |account: &Account| {
            filter.matches(self.selection.run, account)
                && (account.is_on_gpu() || !is_every_gpu)
                && (filter.layer.is_some() || account.is_headline() || account.layer.is_none())
        };
        (0..self.summary.accounts.len())
            .filter(|&at| is_meant(&self.summary.accounts[at].account))
            .collect()
    }

    /// A limit that applies to nothing is a mistake, unless the account may be among what was lost.
    fn select_some(&self, filter: &AccountFilter) -> Result<Vec<usize>> {
        let selected = self.select(filter);
        if selected.is_empty() && self.gaps().is_empty() {
            let accounts: Vec<_> =
                self.summary.accounts.iter().map(|entry| entry.account.clone()).collect();
            let layer = filter.layer.clone().or(Some("driver or heap".into()));
            let filter = AccountFilter { layer, ..filter.clone() };
            return Err(filter.refusal(self.selection.run, &accounts));
        }
        Ok(selected)
    }

    /// Runs differ in their hosts, so the fullest host stands for each device.
    fn fullest_like(&self, account: &Account) -> Option<usize> {
        let (device, layer) = (Some(account.device.clone()), Some(account.layer_name.clone()));
        let same = self.select(&AccountFilter { device, layer }).into_iter();
        same.max_by_key(|&position| self.summary.accounts[position].figures.peak_bytes)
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

    fn lines(&mut self, position: usize) -> Vec<Row> {
        let Self { selection, replayed, measures, sampled, summary, namer } = self;
        let measured = Measured { selection, replayed, measures, sampled, growth: None };
        summary.accounts[position]
            .id
            .map(|id| measured.lines_at_peak(id, namer).0)
            .unwrap_or_default()
    }

    fn judge(
        &mut self,
        position: usize,
        limit_bytes: u64,
        options: RowOptions,
        adjust_lines: impl FnOnce(&mut Vec<Row>),
    ) -> Check {
        let AccountSummary { account, figures, .. } = &self.summary.accounts[position];
        let (account, peak_bytes, mut lines) = (account.clone(), figures.peak_bytes, Vec::new());
        if peak_bytes > limit_bytes {
            lines = self.lines(position);
            adjust_lines(&mut lines);
        }
        let lines = Rows::new(lines, options, self.selection.run, &mut self.namer);
        Check { account, peak_bytes, limit_bytes, baseline_bytes: None, lines, host_memory: None }
    }

    /// One check for each host.
    fn judge_ram(&self, limit_bytes: u64) -> Result<Vec<Check>> {
        let (run, known) = (self.selection.run, &self.summary.host_memory);
        for host in self.selection.processes().iter().map(|&process| run.processes[process].host) {
            ensure!(
                known.iter().any(|it| it.host == host),
                "{}: no samples of PSS on {}, which a limit on {RAM} needs; record with `memhook run`, or limit the heap with cpu=SIZE",
                run.name,
                run.hosts[host]
            );
        }
        let check = |memory: &HostMemory| {
            let (device, layer_name) = (RAM.into(), "pss".into());
            Check {
                account: Account {
                    host: memory.host,
                    device,
                    layer_name,
                    layer: None,
                    place: Place::Host,
                    gpu: None,
                },
                peak_bytes: memory.pss_bytes,
                limit_bytes,
                baseline_bytes: None,
                lines: Rows::default(),
                host_memory: Some(memory.clone()),
            }
        };
        Ok(known.iter().map(check).collect())
    }

    fn larger_mappings(&self, checks: &[Check]) -> Option<LargerMappings> {
        if checks.iter().any(|check| check.account.layer == Some(Layer::Mmap)) {
            return None;
        }
        let all = AccountSummary::candidates(&self.summary.accounts);
        let mut judged =
            all.iter().filter(|it| checks.iter().any(|check| check.account == *it.account));
        judged.find_map(|it| accounts::larger_mappings(&all, it.id))
    }

    fn gaps(&self) -> Vec<String> {
        let run = self.selection.run;
        let incomplete = self.replayed.outcomes.values().filter(|outcome| !outcome.is_complete);
        let unreadable =
            format!("{}: a file cannot be read, so a process may be missing", run.name);
        let losses = incomplete.filter_map(|outcome| outcome.warnings.first().cloned());
        losses.chain(run.has_unreadable_files.then_some(unreadable)).collect()
    }

    fn warnings(&self) -> Vec<String> {
        let run = self.selection.run;
        let mut processes =
            self.selection.processes().iter().map(|&process| &run.processes[process]);
        let early = processes.find(|it| matches!(it.ended(), Ended::CutOff(_) | Ended::Running));
        let unfinished = early.map(|early| {
            let (label, end) = (early.label(), early.ended().describe());
            format!("{label} did not finish, so its peaks are those so far: {end}")
        });
        unfinished
            .into_iter()
            .chain(selection::warnings(run, &self.replayed, &self.namer))
            .collect()
    }
}
