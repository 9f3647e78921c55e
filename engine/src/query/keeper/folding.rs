//! Takes workers that have ended off a bounded run's list of processes.
//!
//! The merged accounts have their figures already. What each left at its end goes to its *heir*, the
//! first worker of its kind that ended. A process that any answer names is never folded.

use super::Keeping;
use crate::analysis::Held;
use crate::query::accounts::AccountFilter;
use crate::query::rows::RowOptions;
use crate::query::sources::Sources;
use crate::query::{findings, leaks};
use crate::run::Process;
use memhook_common::{FastSet, Renumbering};
use std::collections::BTreeMap;

/// So many of the last workers to start stay listed.
const NEWEST_COUNT: usize = 16;

/// Equal for processes whose stacks get the same names, and that use the same devices.
fn kind(process: &Process) -> impl Ord {
    let info = &process.info;
    let is_run_from_string = info.command.iter().any(|word| word == "-c");
    (
        &info.host,
        &info.boot_id,
        &info.directory,
        is_run_from_string,
        process.rank(),
        &process.gpus,
        info.command.first(),
    )
}

impl Keeping {
    fn named_by_answers(&mut self) -> FastSet<usize> {
        let (run, answers) = (&self.follower.run, &self.answers);
        let (measures, sampled) = (&answers.measures, answers.sampled.clone().finish(run));
        let all = 0..run.processes.len();
        let sources = Sources {
            run,
            filter: &AccountFilter::default(),
            from_ns: 0,
            processes: all.clone().filter_map(|id| Some((id, self.replay.process(id)?))).collect(),
            replayed: self.replay.so_far(),
            totals: &measures.totals,
            at_peak: &measures.at_peak,
            growth: &answers.growth,
            samples: Some((&sampled, &measures.host_levels)),
            out_of_memory: None,
        };
        let mut named: FastSet<_> =
            measures.at_peak.processes().chain(answers.moments.processes()).collect();
        named.extend(
            findings::find(&sources, &mut self.namer).into_iter().flat_map(|it| it.processes),
        );
        named.extend(
            leaks::find(&sources, RowOptions::default(), &mut self.namer)
                .rows
                .into_iter()
                .flat_map(|it| it.processes),
        );
        named.extend(std::iter::successors(Some(0), |&image| run.processes[image].successor));
        let at_pss_peak = sampled.hosts.iter().flat_map(|it| &it.pss).flat_map(|it| &it.processes);
        let pids: FastSet<_> = at_pss_peak.map(|it| it.0).collect();
        named.extend(all.filter(|&id| pids.contains(&run.processes[id].info.pid)));
        named
    }

    /// Each worker that may go, with its heir.
    fn foldable(&mut self) -> BTreeMap<usize, usize> {
        let named = self.named_by_answers();
        let (run, outcomes, measures) =
            (self.run(), &self.replay.so_far().outcomes, &self.answers.measures);
        let mut by_kind = BTreeMap::<_, Vec<usize>>::new();
        for &process in outcomes.keys().rev().skip(NEWEST_COUNT).rev() {
            by_kind.entry(kind(&run.processes[process])).or_default().push(process);
        }
        let peak_bytes = |&process: &usize| {
            measures.totals.of_process(process).iter().map(|it| it.1.peak_bytes).max()
        };
        let is_plain = |&process: &usize| {
            let (outcome, left) = (&outcomes[&process], self.answers.moments.left_by(process));
            run.processes[process].log.has_no_file
                && outcome.failures.is_empty()
                && !measures.steps.has_optimizer(process)
                && left.iter().all(|(_, held)| outcome.origins.traits_of(held.origin).module == 0)
        };
        let mut heirs = BTreeMap::new();
        for workers in by_kind.into_values() {
            let fullest = workers.iter().copied().rev().max_by_key(peak_bytes);
            let heir = workers[0];
            let others = workers
                .into_iter()
                .filter(|&it| it != heir && Some(it) != fullest && !named.contains(&it));
            heirs.extend(others.filter(is_plain).map(|worker| (worker, heir)));
        }
        heirs
    }

    pub(super) fn fold_workers(&mut self) {
        if self.replay.so_far().outcomes.len() <= NEWEST_COUNT {
            return;
        }
        let heirs = self.foldable();
        for (&worker, &heir) in &heirs {
            self.answers.moments.hand_down(worker, heir, |left| {
                self.replay.hand_down(
                    worker,
                    heir,
                    left.iter_mut().map(|(_, Held { origin, .. })| origin),
                )
            });
        }
        let new =
            &Renumbering::new((0..self.run().processes.len()).map(|it| !heirs.contains_key(&it)));
        self.follower.renumber_processes(new);
        self.replay.renumber_processes(new);
        self.namer.forget_processes();
        let answers = &mut self.answers;
        answers.measures.renumber_processes(new);
        answers.growth.renumber_processes(new);
        answers.moments.renumber_processes(new);
        answers.step_rows.renumber_processes(new);
        answers
            .sampled
            .keep_only_pids(&self.follower.run.processes.iter().map(|it| it.info.pid).collect());
        self.folded_count += heirs.len() as u64;
    }
}
