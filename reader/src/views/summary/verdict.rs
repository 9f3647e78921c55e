//! The out-of-memory verdict, in words.

use crate::views::rows;
use memhook_common::units::{self, bytes};
use memhook_engine::query::{
    Cause, KilledForMemory, OutOfMemory, Remedy, RemedyKind, Row, Summary, Verdict,
};
use memhook_engine::run::{Ended, Run};
use serde_json::{Value, json};

const MAX_REMEDIES: usize = 3;

/// A headline and its explanation, if the run ran out of memory or may have.
pub fn verdict(run: &Run, summary: &Summary) -> Option<(String, Vec<String>)> {
    Some(match summary.verdict.as_ref()? {
        Verdict::OutOfMemory(found, line) => explain_failure(run, summary, found, line.as_ref()),
        Verdict::KilledForMemory(killed) => explain_kill(run, killed),
    })
}

fn explain_failure(
    run: &Run,
    summary: &Summary,
    found: &OutOfMemory,
    line: Option<&Row>,
) -> (String, Vec<String>) {
    let (failure, process) = (&found.failure, &run.processes[found.process]);
    let who = match process.rank() {
        _ if summary.processes.len() == 1 => String::new(),
        Some(rank) => format!(" in rank {rank}"),
        None => format!(" in {}", process.label()),
    };
    let (device, time, asked) =
        (&found.account.device, units::time(failure.time_ns), bytes(failure.bytes));
    let headline =
        format!("Out of memory on {device}{who} at {time}: a request for {asked} failed");

    let mut lines = Vec::from_iter(line.map(|line| format!("asked {}", rows::placed(line))));
    let capacity = found
        .capacity_bytes
        .map(|capacity| format!(", of the device's {}", bytes(capacity)))
        .unwrap_or_default();
    lines.push(match (failure.held_bytes, found.cached_bytes()) {
        (Some(held), Some(cached)) => {
            // An imported trace knows only of the framework.
            let other =
                failure.driver_bytes.and_then(|all| all.checked_sub(held.saturating_add(cached)));
            let other = other.filter(|&other| other > 0);
            let other = other.map(|other| format!(", {} other", bytes(other))).unwrap_or_default();
            format!(
                "held then: {} in tensors, {} cached but unused{other}{capacity}",
                bytes(held),
                bytes(cached)
            )
        }
        (Some(held), None) => {
            format!("held then: {} in {}{capacity}", bytes(held), found.account.layer_name)
        }
        (None, _) => format!("held then: unknown{capacity}, as the recording had stopped"),
    });
    lines.extend(found.cause().map(|cause| format!("cause: {}", describe(cause, found))));
    lines.extend(
        summary
            .remedies
            .iter()
            .take(MAX_REMEDIES)
            .map(|remedy| format!("try: {}", advice(remedy).1)),
    );
    if process.ended() == Ended::Exit(0) && process.info.imported_from.is_none() {
        lines.push("the program went on, and exited normally".into());
    }
    let shown = if failure.is_after_loss {
        "what was held when the recording stopped"
    } else {
        "who held it"
    };
    lines.push(format!("`memhook top --at oom` shows {shown}"));
    (headline, lines)
}

fn explain_kill(run: &Run, killed: &KilledForMemory) -> (String, Vec<String>) {
    let label = run.processes[killed.process].label();
    let rss = bytes(killed.pss_peak_bytes.unwrap_or(killed.rss_peak_bytes));
    let limit = bytes(killed.cgroup_limit_bytes);
    (
        format!("Probably out of host memory: {label} was killed near its cgroup's limit"),
        vec![
            format!("resident memory reached {rss} (sampled), of {limit}"),
            "`memhook top --at oom --device cpu` shows who held it".into(),
        ],
    )
}

fn describe(cause: Cause, found: &OutOfMemory) -> &'static str {
    match cause {
        Cause::Fragmentation => "fragmentation. The cache had room, but in no one piece",
        Cause::LargerThanDevice => "real use. The request alone is larger than the device",
        Cause::RealUse => "real use. What was live left too little room",
        Cause::NotByItsOwnBlocks if found.beside.others_bytes >= found.failure.bytes => {
            "other processes. By its own blocks it would have fitted"
        }
        Cause::NotByItsOwnBlocks => {
            "real use, but not by these blocks alone: look for other processes on the device, or a limit on this one"
        }
    }
}

/// Its name in JSON, and its words.
fn advice(remedy: &Remedy) -> (&'static str, String) {
    let size = bytes(remedy.saved_bytes);
    match remedy.kind {
        RemedyKind::Checkpointing => (
            "checkpointing",
            format!("gradient checkpointing, which saves most of the {size} of activations"),
        ),
        RemedyKind::SmallerBatch => (
            "smaller_batch",
            format!("a smaller batch or shorter inputs: half the size saves about {size}"),
        ),
        RemedyKind::NoGrad => (
            "no_grad",
            format!(
                "`torch.no_grad()` around this evaluation, whose graphs hold {size} of activations"
            ),
        ),
        RemedyKind::LighterOptimizer => (
            "lighter_optimizer",
            format!(
                "a lighter optimizer (8-bit, Adafactor), which saves most of the {size} of its state"
            ),
        ),
        RemedyKind::ShorterContext => (
            "shorter_context",
            format!("half the context or half the sequences, which saves {size} of KV cache"),
        ),
        RemedyKind::FewerWeights => (
            "fewer_weights",
            format!("weights of half the bits, or spread over two GPUs, which saves {size}"),
        ),
        RemedyKind::OtherProcess(pid) => {
            let most = pid.map(|pid| format!(", most of it pid {pid}")).unwrap_or_default();
            (
                "other_process",
                format!(
                    "a GPU of its own: other processes held {size} of this one (sampled){most}"
                ),
            )
        }
    }
}

pub fn remedy_json(remedy: &Remedy) -> Value {
    let (kind, text) = advice(remedy);
    json!({"kind": kind, "bytes": remedy.saved_bytes, "text": text})
}
