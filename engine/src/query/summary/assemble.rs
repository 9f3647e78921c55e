//! Makes a summary of what the observers have seen.

use super::data::{Featured, Summary, SummaryOptions};
use super::measures::Measures;
use super::process::{AccountSummary, FailureSummary, ProcessSummary};
use super::verdict::Verdict;
use super::{gpus, host_memory, ranks, remedies, tensors, verdict};
use crate::analysis::{Figures, Growth, Sampled};
use crate::log::LocalAccount;
use crate::names::{Key, Namer, ProcessOrigins};
use crate::query::rows::{self, Row, RowOptions, Rows};
use crate::query::selection::{self, Selection};
use crate::query::sources::Sources;
use crate::query::{accounts, findings, leaks};
use crate::replay::{Account, Replayed};
use anyhow::Result;
use memhook_format::record::Layer;
use std::collections::BTreeMap;

/// `measures` have followed just the selection's processes, and `replayed` at least those.
pub struct Measured<'a> {
    pub selection: &'a Selection<'a>,
    pub replayed: &'a Replayed,
    pub measures: &'a Measures,
    pub sampled: &'a Sampled,
    pub growth: Option<&'a Growth>,
}

impl Measured<'_> {
    /// Refuses filters that leave nothing.
    pub fn checked(&self, options: SummaryOptions, namer: &mut Namer) -> Result<Summary> {
        let selection = self.selection;
        selection::check_reached(selection.run, self.replayed, selection.request.from_ns)?;
        let summary = self.summary(options, namer);
        if summary.accounts.is_empty() && !selection.accounts.is_empty() {
            return Err(selection.refusal());
        }
        Ok(summary)
    }

    pub fn summary(&self, options: SummaryOptions, namer: &mut Namer) -> Summary {
        let Self { selection, replayed, measures, sampled, growth } = *self;
        let (run, request) = (selection.run, &selection.request);
        let processes: Vec<_> = selection.processes().iter().map(|&id| self.process(id)).collect();
        let end_ns = processes.iter().map(|process| process.end_ns).max().unwrap_or(0);
        let accounts = self.merged_accounts(end_ns);
        let gpus = gpus::summarise(run, replayed, &measures.splits, sampled.gpus.clone());
        let line = |process, origin, bytes| {
            options.lines.map(|_| Row::of_request(namer, self.of(process), origin, bytes))
        };
        let mut verdict = verdict::find(self, &gpus, line);
        let sources = growth.map(|growth| Sources {
            run,
            filter: &selection.accounts,
            from_ns: request.from_ns,
            processes: selection
                .processes()
                .iter()
                .filter_map(|&id| Some((id, replayed.process(id)?)))
                .collect(),
            replayed,
            totals: &measures.totals,
            at_peak: &measures.at_peak,
            growth,
            samples: Some((sampled, &measures.host_levels)),
            out_of_memory: verdict.as_ref().and_then(Verdict::failure),
        });
        let leaks = sources
            .as_ref()
            .zip(options.leaks)
            .map(|(sources, options)| leaks::find(sources, options, namer));
        let findings =
            sources.filter(|_| options.has_findings).map(|it| findings::find(&it, namer));
        let findings = findings.unwrap_or_default();
        if let Some(Verdict::OutOfMemory(found, _)) = &mut verdict {
            found.is_filled_by_leak = findings::is_filled_by_leak(found, &findings);
        }
        let tensors = options
            .has_tensors
            .then(|| tensors::summarise(self, &accounts, verdict.as_ref()))
            .flatten();
        let failure = verdict.as_ref().and_then(Verdict::failure);
        let remedies = failure.map(|it| remedies::find(self, it, tensors.as_ref(), &findings));
        let mut ranks = ranks::compare(run, &processes);
        if let Some(ranks) = ranks.as_mut().filter(|_| options.lines.is_some()) {
            ranks.name_excess(self, &processes, namer);
        }
        let featured = self.featured(&accounts, options.lines, namer);
        let mut warnings = selection::warnings(run, replayed, namer);
        // A missing binary matters only to an answer that has names.
        if options.lines.or(options.leaks).is_none() && findings.is_empty() {
            let notices = namer.notices();
            warnings.retain(|warning| !notices.contains(warning));
        }
        warnings.extend(
            selection::lack_of_traits(replayed).filter(|_| options.leak_key.is_of_tensors()),
        );
        warnings.extend(selection.lack_of_own_names().filter(|_| !findings.is_empty()));
        Summary {
            from_ns: request.from_ns,
            end_ns,
            is_stretch: (request.from_ns, request.to_ns) != (0, u64::MAX),
            tensors,
            featured,
            accounts,
            ranks,
            processes,
            remedies: remedies.unwrap_or_default(),
            verdict,
            findings,
            gpus,
            host_memory: sampled
                .hosts
                .iter()
                .filter_map(|host| host_memory::explain(self, host))
                .collect(),
            sampled_hosts: sampled.hosts.clone(),
            leaks: leaks.unwrap_or_default(),
            warnings,
        }
    }

    pub fn of(&self, process: usize) -> ProcessOrigins<'_> {
        ProcessOrigins { run: self.selection.run, process, origins: self.replayed.origins(process) }
    }

    /// All lines at an account's peak, and whether any has a stack.
    pub fn lines_at_peak(&self, account: usize, namer: &mut Namer) -> (Vec<Row>, bool) {
        let held = self.measures.at_peak.in_account(account);
        let has_stacks =
            held.iter().any(|it| self.of(it.process).origins.origins.get(it.origin).stack != 0);
        (rows::group(namer, |process| self.of(process), &held, Key::Line), has_stacks)
    }

    fn featured(
        &self,
        summaries: &[AccountSummary],
        options: Option<RowOptions>,
        namer: &mut Namer,
    ) -> Option<Featured> {
        let mut candidates = AccountSummary::candidates(summaries);
        candidates.retain(|it| summaries[it.id].id.is_some());
        let position = accounts::featured(&candidates)?.id;
        let (id, account) = (summaries[position].id?, summaries[position].account.clone());
        let lines = options.map(|options| {
            let (rows, has_stacks) = self.lines_at_peak(id, namer);
            (Rows::new(rows, options, self.selection.run, namer), has_stacks)
        });
        let (lines, has_stacks) = lines.unwrap_or_default();
        let larger_mappings = accounts::larger_mappings(&candidates, position);
        Some(Featured { id, account, lines, has_stacks, larger_mappings })
    }

    fn merged_accounts(&self, end_ns: u64) -> Vec<AccountSummary> {
        let (accounts, totals) = (&self.replayed.accounts, &self.measures.totals);
        let mut user_counts = BTreeMap::<usize, usize>::new();
        for &process in self.selection.processes() {
            accounts.of_process(process).for_each(|id| _ = user_counts.entry(id).or_default());
            let used = totals.of_process(process).iter();
            let ids = used.filter_map(|(local, _)| accounts.find(process, *local));
            ids.for_each(|id| *user_counts.entry(id).or_default() += 1);
        }
        let span_ns = [self.selection.request.from_ns, end_ns];
        let summaries = user_counts.into_iter().map(|(id, user_count)| AccountSummary {
            is_approximate: user_count > 1 && !accounts.list[id].is_on_gpu(),
            curve: Some(totals.curve(id)),
            ..AccountSummary::new(Some(id), accounts.list[id].clone(), totals.of(id), span_ns)
        });
        let mut summaries = self.chosen(summaries.collect(), self.selection.processes());
        summaries.sort_by_key(|summary| summary.account.order());
        summaries
    }

    fn process(&self, id: usize) -> ProcessSummary {
        let Selection { run, accounts: filter, request, .. } = self.selection;
        let (process, outcome) = (&run.processes[id], &self.replayed.outcomes[&id]);
        let span_ns = [process.start_ns.max(request.from_ns), outcome.end_ns];
        let mut used: Vec<_> = self.measures.totals.of_process(id).iter().collect();
        used.sort_by_cached_key(|(local, _)| Account::own(run, process, *local).order());
        let summaries = used.into_iter().map(|(local, figures)| {
            let (merged_id, merged) =
                (self.replayed.accounts.find(id, *local), Account::merged(run, process, *local));
            let device = Account::own(run, process, *local).device;
            AccountSummary {
                device,
                ..AccountSummary::new(merged_id, merged, figures.clone(), span_ns)
            }
        });
        let mut summaries = self.chosen(summaries.collect(), &[id]);
        // The GPUs stay in the process's own order.
        summaries.sort_by_key(|it| (!it.account.is_on_gpu()).then(|| it.account.order()));
        let failures = outcome.failures.iter().map(|failure| FailureSummary {
            failure: failure.clone(),
            account_id: self.replayed.accounts.find(id, failure.account),
            account: Account::merged(run, process, failure.account),
            device: Account::own(run, process, failure.account).device,
        });
        let is_chosen = |it: &FailureSummary| {
            it.failure.time_ns >= request.from_ns && filter.matches(run, &it.account)
        };
        ProcessSummary {
            id,
            end_ns: outcome.end_ns,
            is_complete: outcome.is_complete,
            is_in_trouble: process.has_ended_badly()
                || !outcome.is_complete
                || outcome.failures.iter().any(|failure| !failure.is_recovered),
            main: accounts::main(&AccountSummary::candidates(&summaries)).map(|main| main.id),
            accounts: summaries,
            failures: failures.filter(is_chosen).collect(),
        }
    }

    /// A process that could see its heap has that account, even if it allocated nothing.
    fn chosen(
        &self,
        mut summaries: Vec<AccountSummary>,
        processes: &[usize],
    ) -> Vec<AccountSummary> {
        let run = self.selection.run;
        for process in processes.iter().map(|&process| &run.processes[process]) {
            let heap = Account::merged(run, process, LocalAccount::on_host(Layer::Heap));
            let sees_heap = process.sees_heap() && process.losses().is_empty();
            if sees_heap && summaries.iter().all(|summary| summary.account != heap) {
                summaries.push(AccountSummary::new(None, heap, Figures::default(), [0; 2]));
            }
        }
        summaries.retain(|summary| self.selection.accounts.matches(run, &summary.account));
        summaries
    }
}
