//! What a PyTorch job's tensors were for, at its failure or else at its peak.

use super::assemble::Measured;
use super::measures::Measures;
use super::process::AccountSummary;
use super::verdict::Verdict;
use crate::analysis::{Held, InStep};
use crate::query::accounts;
use crate::replay::Account;
use memhook_format::record::Role;
use std::cmp::Reverse;
use std::collections::BTreeMap;

const MAX_MODULES: usize = 10;
/// One of several repeated layers is shown by itself if it is so many times their median.
const OUTLIER_FACTOR: u64 = 4;

#[derive(Debug)]
pub struct TensorSummary {
    pub account: Account,
    /// A position in `Run::processes`: the one that failed, or whose block made the peak.
    pub process: usize,
    /// Otherwise at the account's peak.
    pub is_at_failure: bool,
    /// `None` for a job with no steps.
    pub in_step: Option<InStep>,
    pub step_count: u64,
    pub total_bytes: u64,
    /// Largest first, as are the modules.
    pub roles: Vec<(Role, u64)>,
    pub modules: Vec<ModuleRow>,
    /// The optimizer's state was allocated by its first step.
    pub has_state_from_step_one: bool,
    pub is_inferred: bool,
}

impl TensorSummary {
    /// On the host, weights often stay in their mapped file, and most of the rest has no role.
    pub fn says_much(&self) -> bool {
        let is_mostly_other =
            |&(role, bytes): &(Role, u64)| role == Role::Other && bytes > self.total_bytes / 4 * 3;
        self.account.is_on_gpu() || !self.roles.iter().any(is_mostly_other)
    }
}

#[derive(Debug)]
pub struct ModuleRow {
    /// With `*` in place of the index of repeated layers.
    pub name: String,
    pub bytes: u64,
    pub roles: Vec<(Role, u64)>,
}

#[derive(Clone, Default)]
struct ByRole(BTreeMap<Role, u64>);

impl ByRole {
    fn add(&mut self, role: Role, bytes: u64) {
        *self.0.entry(role).or_default() += bytes;
    }

    fn bytes(&self) -> u64 {
        self.0.values().sum()
    }

    fn largest_first(self) -> Vec<(Role, u64)> {
        let mut roles: Vec<_> = self.0.into_iter().rev().collect();
        roles.sort_by_key(|&(_, bytes)| Reverse(bytes));
        roles
    }
}

/// `None` unless something is known of them.
pub(super) fn summarise(
    measured: &Measured,
    summaries: &[AccountSummary],
    verdict: Option<&Verdict>,
) -> Option<TensorSummary> {
    let Measures { at_peak, steps, at_failure, .. } = measured.measures;
    let is_chosen = |id: usize| summaries.iter().any(|it| it.id == Some(id));
    let of_failure = || {
        let Some(Verdict::OutOfMemory(found, _)) = verdict else { return None };
        let (process, number) = (found.process, found.failure.number);
        let (id, held) =
            at_failure.held(process, number).filter(|_| !found.failure.is_after_loss)?;
        is_chosen(id).then(|| (true, id, process, steps.at_failure(process, id, number), held))
    };
    let of_peak = || {
        let id = summaries[accounts::of_tensors(&AccountSummary::candidates(summaries))?.id].id?;
        let (process, in_step) = steps.at_peak(id)?;
        Some((false, id, process, in_step, at_peak.in_account(id)))
    };
    let (is_at_failure, id, process, in_step, held) = of_failure().or_else(of_peak)?;

    let (mut roles, mut modules) = (ByRole::default(), BTreeMap::<_, ByRole>::new());
    for Held { process, origin, bytes, .. } in held {
        let origins = measured.replayed.origins(process);
        let traits = origins.traits_of(origin);
        roles.add(traits.role, bytes);
        modules.entry(origins.modules.path(traits.module)).or_default().add(traits.role, bytes);
    }
    let is_known = roles.0.keys().any(|role| !matches!(role, Role::Other | Role::Temporary));
    let state_bytes = roles.0.get(&Role::Optimizer).copied().unwrap_or(0) as i64;
    let growth_bytes = steps.first_optimizer_growth_bytes(process, id);
    is_known.then(|| TensorSummary {
        account: measured.replayed.accounts.list[id].clone(),
        process,
        is_at_failure,
        in_step,
        step_count: steps.count(process),
        total_bytes: roles.bytes(),
        roles: roles.largest_first(),
        modules: largest(modules),
        has_state_from_step_one: state_bytes > 0 && growth_bytes >= state_bytes - state_bytes / 20,
        is_inferred: measured.selection.is_inferred(),
    })
}

/// `Llama.layers.17.mlp.up_proj` is of the kind `Llama.layers.*.mlp`, as `Llama.layers.17.mlp`. The
/// numbered children of a root, as of a `Sequential`, are seldom alike and stay apart.
fn kind_and_member(path: &[&str]) -> [String; 2] {
    let is_index = |part: &str| part.bytes().all(|byte| byte.is_ascii_digit());
    let Some(first) = (2..path.len()).find(|&at| is_index(path[at])) else {
        return [path.join("."), path.join(".")];
    };
    let end = (first..path.len()).find(|&at| !is_index(path[at])).map_or(path.len(), |at| at + 1);
    let starred = (0..end).map(|at| if at >= first && is_index(path[at]) { "*" } else { path[at] });
    [starred.collect::<Vec<_>>().join("."), path[..end].join(".")]
}

fn largest(modules: BTreeMap<Vec<&str>, ByRole>) -> Vec<ModuleRow> {
    let mut kinds = BTreeMap::<String, BTreeMap<String, ByRole>>::new();
    for (path, roles) in modules.into_iter().filter(|(path, _)| !path.is_empty()) {
        let [kind, member] = kind_and_member(&path);
        let sum = kinds.entry(kind).or_default().entry(member).or_default();
        roles.0.into_iter().for_each(|(role, bytes)| sum.add(role, bytes));
    }
    let mut rows = BTreeMap::<String, ByRole>::new();
    for (kind, members) in kinds {
        let mut sizes: Vec<_> = members.values().map(ByRole::bytes).collect();
        sizes.sort_unstable();
        let (median_bytes, total_bytes) = (sizes[(sizes.len() - 1) / 2], sizes.iter().sum::<u64>());
        for (member, roles) in members {
            let bytes = roles.bytes();
            let stands_out = bytes >= OUTLIER_FACTOR * median_bytes && bytes >= total_bytes / 3;
            let sum = rows
                .entry(if stands_out || sizes.len() == 1 { member } else { kind.clone() })
                .or_default();
            roles.0.into_iter().for_each(|(role, bytes)| sum.add(role, bytes));
        }
    }
    let row = |(name, roles): (_, ByRole)| ModuleRow {
        name,
        bytes: roles.bytes(),
        roles: roles.largest_first(),
    };
    let mut rows: Vec<_> = rows.into_iter().map(row).collect();
    rows.sort_by_key(|row| Reverse(row.bytes));
    rows.truncate(MAX_MODULES);
    rows
}
