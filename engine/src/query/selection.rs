//! What a question is about, and the replays that answer it.

use super::accounts::{self, AccountFilter, Candidate};
use crate::analysis::{Sampled, Totals};
use crate::names::{Namer, ProcessOrigins};
use crate::ownership::{OwnCode, Ownership};
use crate::replay::{Detail, Observer, Replay, Replayed, Request, Stacks};
use crate::run::Run;
use anyhow::{Context, Result, bail, ensure};
use memhook_common::units;

/// Of each sampled series: more than any chart has pixels.
pub(super) const MAX_READINGS: usize = 16_384;

#[derive(Clone, Default)]
pub struct Filters {
    pub accounts: AccountFilter,
    pub pids: Vec<u32>,
    pub ranks: Vec<u32>,
    pub from_ns: Option<u64>,
    pub to_ns: Option<u64>,
    pub own: OwnCode,
}

/// Is told how much of a pass is done, and of how much. The last call of each has the two equal.
pub type OnProgress = fn(u64, u64);

/// Some processes of a run, some of their accounts, and a stretch of time.
#[derive(Clone)]
pub struct Selection<'a> {
    pub run: &'a Run,
    pub accounts: AccountFilter,
    pub(super) request: Request,
    pub(super) on_progress: OnProgress,
}

impl Filters {
    pub(super) fn request(&self, run: &Run, processes: Vec<usize>) -> Request {
        Request {
            processes,
            from_ns: self.from_ns.unwrap_or(0),
            to_ns: self.to_ns.unwrap_or(u64::MAX),
            detail: Detail::default(),
            ownership: Ownership::new(self.own.clone(), &run.packed),
        }
    }

    pub(super) fn processes(&self, run: &Run) -> Result<Vec<usize>> {
        let all = || run.processes.iter();
        check_known(run, "pid", &self.pids, all().map(|process| process.info.pid).collect())?;
        check_known(
            run,
            "rank",
            &self.ranks,
            all().filter_map(|process| process.rank()).collect(),
        )?;
        let to_ns = self.to_ns.unwrap_or(u64::MAX);
        ensure!(self.from_ns.unwrap_or(0) <= to_ns, "--from is later than --to");
        let is_chosen = |&id: &usize| {
            let process = &run.processes[id];
            (self.pids.is_empty() || self.pids.contains(&process.info.pid))
                && (self.ranks.is_empty()
                    || process.rank().is_some_and(|it| self.ranks.contains(&it)))
                && process.start_ns <= to_ns
        };
        let processes: Vec<_> = (0..run.processes.len()).filter(is_chosen).collect();
        ensure!(!processes.is_empty(), "{}: no process matches all these filters", run.name);
        Ok(processes)
    }
}

fn check_known(run: &Run, what: &str, wanted: &[u32], mut known: Vec<u32>) -> Result<()> {
    const MAX_SHOWN: usize = 16;
    let Some(missing) = wanted.iter().find(|id| !known.contains(id)) else { return Ok(()) };
    known.sort_unstable();
    known.dedup();
    let more = (known.len() > MAX_SHOWN).then(|| "…".into());
    let shown: Vec<_> = known.iter().take(MAX_SHOWN).map(u32::to_string).chain(more).collect();
    let advice = if known.is_empty() {
        format!("it has none, so leave out --{what}")
    } else {
        format!("choose from {}", shown.join(", "))
    };
    bail!("{}: no {what} {missing} in this log; {advice}", run.name)
}

impl<'a> Selection<'a> {
    pub fn new(run: &'a Run, filters: &Filters) -> Result<Self> {
        let selection = Self::for_steps(run, filters)?;
        selection.check_processes_are_kept().map(|()| selection)
    }

    /// Only for `steps`, which a bounded run keeps for each process.
    pub fn for_steps(run: &'a Run, filters: &Filters) -> Result<Self> {
        let request = filters.request(run, filters.processes(run)?);
        let selection =
            Self { run, accounts: filters.accounts.clone(), request, on_progress: |_, _| {} };
        selection.check_stretch_is_kept().map(|()| selection)
    }

    pub fn everything(run: &'a Run) -> Self {
        let request = Filters::default().request(run, (0..run.processes.len()).collect());
        Self { run, accounts: AccountFilter::default(), request, on_progress: |_, _| {} }
    }

    /// Keeps only the processes that descend from one start of memhook, unless the run is bounded.
    pub fn of_tree(mut self, tree: &str) -> Self {
        if self.run.checkpoint.is_none() {
            self.request.processes.retain(|&it| self.run.processes[it].info.tree == tree);
        }
        self
    }

    pub fn with_progress(self, on_progress: OnProgress) -> Self {
        Self { on_progress, ..self }
    }

    pub(super) fn with_accounts(&self, accounts: AccountFilter) -> Self {
        Self { accounts, ..self.clone() }
    }

    pub(super) fn with_processes(&self, processes: Vec<usize>) -> Self {
        Self { request: Request { processes, ..self.request.clone() }, ..self.clone() }
    }

    /// Positions in `Run::processes`, rising.
    pub fn processes(&self) -> &[usize] {
        &self.request.processes
    }

    /// Roles, phases and steps were inferred from another tool's trace.
    pub fn is_inferred(&self) -> bool {
        self.processes().iter().any(|&it| self.run.processes[it].info.imported_from.is_some())
    }

    pub(super) fn request(&self, detail: Detail) -> Request {
        Request { detail, ..self.request.clone() }
    }

    pub(super) fn sampled(&self) -> Sampled {
        Sampled::of_each(self.run, &[&self.request], MAX_READINGS).remove(0)
    }

    pub(super) fn namer(&self) -> Namer {
        Namer::new(self.run, self.request.ownership.clone())
    }

    pub(super) fn replay(&self, detail: Detail, observer: &mut impl Observer) -> Replayed {
        let replay = Replay::new(self.run, self.request(detail));
        let logs = self.processes().iter().map(|&process| &self.run.processes[process].log);
        let (total, mut done) = (logs.map(|log| log.chunk_count()).sum::<u64>() + 1, 0);
        let replayed = replay.finish(self.run, observer, &mut |chunk_count| {
            done += chunk_count;
            (self.on_progress)(done.min(total - 1), total);
        });
        (self.on_progress)(total, total);
        replayed
    }

    /// A replay of at least the chosen accounts.
    pub(super) fn pass<O: Observer>(
        &self,
        detail: Detail,
        new: impl Fn() -> O,
    ) -> Result<Pass<'a, O>> {
        let mut detail =
            Detail { skips_heap: detail.skips_heap || !self.accounts.may_match_heap(), ..detail };
        if detail.skips_heap && detail.stacks == Stacks::Whole {
            detail.stacks = Stacks::WhenUsed;
        }
        loop {
            let mut observers = (self.totals(), new());
            let replayed = self.replay(detail, &mut observers);
            if !replayed.outcomes.values().any(|outcome| outcome.origins.lacks_stacks) {
                check_reached(self.run, &replayed, self.request.from_ns)?;
                let (selection, (totals, observer)) = (self.clone(), observers);
                return Ok(Pass { selection, detail, replayed, totals, observer });
            }
            detail.stacks = Stacks::Whole;
        }
    }

    /// A replay of at least the default account. If there is a GPU, that is nearly always the GPU's.
    pub(super) fn pass_for_default<O: Observer>(
        &self,
        detail: Detail,
        new: impl Fn() -> O,
    ) -> Result<Pass<'a, O>> {
        let has_gpu = self.processes().iter().any(|&process| self.run.processes[process].has_gpu());
        if has_gpu && self.accounts.is_empty() {
            let pass = self.pass(Detail { skips_heap: true, ..detail }, &new)?;
            let is_used_gpu = |it: Candidate| it.account.is_on_gpu() && it.peak_bytes > 0;
            if accounts::default(&pass.candidates()).is_some_and(is_used_gpu) {
                return Ok(pass);
            }
        }
        self.pass(detail, new)
    }

    /// Says why no account matches. The replay that found so may have skipped some.
    pub(super) fn refusal(&self) -> anyhow::Error {
        let replayed = self.replay(Detail::default(), &mut ());
        self.accounts.refusal(self.run, &replayed.accounts.list)
    }
}

/// A finished replay.
pub(super) struct Pass<'a, O> {
    pub selection: Selection<'a>,
    pub detail: Detail,
    pub replayed: Replayed,
    pub totals: Totals,
    pub observer: O,
}

impl<'a, O> Pass<'a, O> {
    pub fn split(self) -> (Pass<'a, ()>, O) {
        let Self { selection, detail, replayed, totals, observer } = self;
        (Pass { selection, detail, replayed, totals, observer: () }, observer)
    }

    pub fn of(&self, process: usize) -> ProcessOrigins<'_> {
        ProcessOrigins { run: self.selection.run, process, origins: self.replayed.origins(process) }
    }

    pub fn candidates(&self) -> Vec<Candidate<'_>> {
        let Selection { run, accounts: filter, .. } = &self.selection;
        let (accounts, processes) = (&self.replayed.accounts, self.selection.processes());
        let mut candidates = accounts::candidates(run, &accounts.list, &self.totals, filter);
        // A checkpoint brings the accounts of all processes.
        if run.checkpoint.is_some() && processes.len() < run.processes.len() {
            candidates.retain(|it| {
                processes.iter().any(|&of| accounts.of_process(of).any(|id| id == it.id))
            });
        }
        candidates
    }

    pub fn default_account(&self) -> Result<usize> {
        accounts::default(&self.candidates())
            .map(|it| it.id)
            .ok_or_else(|| self.selection.refusal())
    }

    /// As the default, for a question about tensors or steps.
    pub fn account_of_tensors(&self) -> Result<usize> {
        let Selection { run, accounts: filter, .. } = &self.selection;
        if filter.layer.is_some() {
            return self.default_account();
        }
        accounts::of_tensors(&self.candidates()).map(|it| it.id).with_context(|| {
            let place = filter.device.as_ref().map_or("in this log".into(), |it| format!("on {it}"));
            format!("{}: no PyTorch tensors {place}, so no roles, modules or steps; try `memhook top --by line`", run.name)
        })
    }

    /// For an answer about tensors, if the log cannot give it.
    pub fn lack_of_traits(&self) -> Option<String> {
        lack_of_traits(&self.replayed)
    }

    /// By account.
    pub fn is_chosen(&self) -> Vec<bool> {
        let Selection { run, accounts: filter, .. } = &self.selection;
        self.replayed.accounts.list.iter().map(|account| filter.matches(run, account)).collect()
    }

    /// The same changes once more, under the same ids, unless this pass was compacting. Of a bounded
    /// run, the window opens where its events are whole.
    pub fn again(&self, observer: &mut impl Observer) {
        self.selection.recent().replay(self.detail, observer);
    }

    pub fn warnings(&self, namer: &Namer) -> Vec<String> {
        warnings(self.selection.run, &self.replayed, namer)
    }
}

/// All that casts doubt on the figures, or on the names so far.
pub(super) fn warnings(run: &Run, replayed: &Replayed, namer: &Namer) -> Vec<String> {
    let mut seen = std::collections::HashSet::new();
    let of_processes = replayed.outcomes.values().flat_map(|outcome| &outcome.warnings);
    let of_samplers = run.samples.iter().filter_map(|samples| samples.warning.get());
    let mut warnings: Vec<_> = run
        .warnings
        .iter()
        .chain(of_processes)
        .chain(of_samplers)
        .cloned()
        .chain(namer.notices())
        .collect();
    warnings.retain(|warning| seen.insert(warning.clone()));
    warnings
}

pub(super) fn lack_of_traits(replayed: &Replayed) -> Option<String> {
    let text = "this log does not say what its tensors are for: that takes PyTorch, recorded by this release and without MEMHOOK_ROLES=0";
    (!replayed.outcomes.values().any(|outcome| outcome.has_traits)).then(|| text.into())
}

/// Refuses a time that the run never reached.
pub(super) fn check_reached(run: &Run, replayed: &Replayed, time_ns: u64) -> Result<()> {
    let (time, end) = (units::time(time_ns), units::time(replayed.end_ns));
    ensure!(
        time_ns <= replayed.end_ns,
        "{}: {time} is after the end, at {end}; give an earlier time",
        run.name
    );
    Ok(())
}
