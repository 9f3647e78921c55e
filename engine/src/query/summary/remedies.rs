//! What to change after a failure, with what each change could save. Nothing that is already on.

use super::assemble::Measured;
use super::tensors::TensorSummary;
use crate::analysis::{Cause, OutOfMemory};
use crate::query::findings::{Finding, Problem};
use memhook_format::record::{Phase, Role};
use std::cmp::Reverse;

/// A change is worth advising if it concerns at least what was held divided by this.
const PARTS_OF_HELD: u64 = 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RemedyKind {
    Checkpointing,
    SmallerBatch,
    NoGrad,
    LighterOptimizer,
    ShorterContext,
    FewerWeights,
    /// With its pid, if it was recorded too.
    OtherProcess(Option<u32>),
}

#[derive(Clone, Copy, Debug)]
pub struct Remedy {
    pub kind: RemedyKind,
    /// At most, of what was held at the failure.
    pub saved_bytes: u64,
}

pub fn find(
    measured: &Measured,
    found: &OutOfMemory,
    tensors: Option<&TensorSummary>,
    findings: &[Finding],
) -> Vec<Remedy> {
    let (mut remedies, beside) = (Vec::new(), found.beside);
    let held_bytes = found.failure.driver_bytes.or(found.failure.held_bytes).unwrap_or(0);
    let cause = found.cause();
    let is_decisive =
        cause == Some(Cause::NotByItsOwnBlocks) && beside.others_bytes >= found.failure.bytes;
    if beside.others_bytes > held_bytes / PARTS_OF_HELD || is_decisive {
        remedies.push((RemedyKind::OtherProcess(beside.largest_other), beside.others_bytes));
    }
    // A bug that fills the device comes back at any batch size.
    let is_explained = findings.iter().any(|it| {
        it.account.is_on_device_of(&found.account)
            && (it.bytes >= Some(held_bytes / 4)
                || matches!(it.problem, Problem::EarlierFailure { .. }))
    });
    let is_own_use = !matches!(cause, Some(Cause::Fragmentation | Cause::NotByItsOwnBlocks));
    if let Some(tensors) = tensors.filter(|it| it.is_at_failure && is_own_use && !is_explained) {
        remedies.extend(from_roles(measured, found, tensors));
    }
    remedies.sort_by_key(|it| Reverse(it.1));
    remedies.into_iter().map(|(kind, saved_bytes)| Remedy { kind, saved_bytes }).collect()
}

fn from_roles(
    measured: &Measured,
    found: &OutOfMemory,
    tensors: &TensorSummary,
) -> Vec<(RemedyKind, u64)> {
    let (process, steps) = (found.process, &measured.measures.steps);
    let savings = measured.replayed.outcomes[&process].evidence.savings;
    let of = |role| tensors.roles.iter().find(|it| it.0 == role).map_or(0, |it| it.1);
    let is_notable = |bytes: u64| bytes > tensors.total_bytes / PARTS_OF_HELD;
    let (activation_bytes, phase) = (of(Role::Activations), tensors.in_step.map(|it| it.phase));
    let mut remedies = Vec::new();

    let growth = measured.growth.and_then(|growth| growth.of(process));
    let is_evaluation = growth
        .is_some_and(|it| it.failed_in_evaluation(found.failure.account.place()))
        || (!steps.has_optimizer(process)
            && of(Role::Gradients) == 0
            && phase != Some(Phase::Backward));
    if is_notable(activation_bytes) && is_evaluation {
        remedies.push((RemedyKind::NoGrad, activation_bytes));
    } else if is_notable(activation_bytes) && !savings.has_checkpointing {
        remedies.push((RemedyKind::Checkpointing, activation_bytes));
    }
    let batch_bytes = activation_bytes + of(Role::Temporary);
    if is_notable(batch_bytes) && matches!(phase, Some(Phase::Forward | Phase::Backward)) {
        remedies.push((RemedyKind::SmallerBatch, batch_bytes / 2));
    }
    // State is known as such only once the optimizer's first step has ended.
    let account = measured.replayed.accounts.list.iter().position(|it| *it == tensors.account);
    let is_first_update =
        tensors.in_step.is_some_and(|it| (it.number, it.phase) == (1, Phase::Optimizer));
    let begun_bytes = account
        .filter(|_| is_first_update)
        .map(|id| steps.first_optimizer_growth_bytes(process, id));
    let state_bytes = of(Role::Optimizer).max(begun_bytes.unwrap_or(0).max(0) as u64);
    if (is_notable(state_bytes) || (is_first_update && state_bytes > 0))
        && !savings.has_light_optimizer
    {
        remedies.push((RemedyKind::LighterOptimizer, state_bytes));
    }
    if is_notable(of(Role::KvCache)) {
        remedies.push((RemedyKind::ShorterContext, of(Role::KvCache) / 2));
    }
    if of(Role::Weights) > tensors.total_bytes / 2 {
        remedies.push((RemedyKind::FewerWeights, of(Role::Weights) / 2));
    }
    remedies
}
