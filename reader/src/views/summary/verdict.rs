//! The out-of-memory verdict, in words.

use crate::views::rows;
use memhook_common::units::{self, bytes};
use memhook_engine::query::{Cause, KilledForMemory, OutOfMemory, Row, Summary, Verdict};
use memhook_engine::run::{Ended, Run};

const NEARLY_FULL_PERCENT: u64 = 80;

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

    let mut lines = Vec::from_iter(line.map(|line| {
        let preposition = if line.label.is_inherited { "" } else { "at " };
        format!("asked {preposition}{}", rows::described(line))
    }));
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
    lines.extend(found.cause().map(|cause| format!("cause: {}", advice(cause, found))));
    let percent_full = found
        .capacity_bytes
        .and_then(|capacity| failure.held_bytes?.saturating_mul(100).checked_div(capacity));
    if let (Some(Cause::Fragmentation), Some(percent @ NEARLY_FULL_PERCENT..)) =
        (found.cause(), percent_full)
    {
        lines.push(format!(
            "but tensors fill {percent}% of the device, so little can be won: try `memhook leaks`"
        ));
    }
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
    let (rss, limit) = (bytes(killed.rss_peak_bytes), bytes(killed.cgroup_limit_bytes));
    (
        format!("Probably out of host memory: {label} was killed near its cgroup's limit"),
        vec![
            format!("resident memory reached {rss} (sampled), of {limit}"),
            "`memhook top --at oom --device cpu` shows who held it".into(),
        ],
    )
}

fn advice(cause: Cause, found: &OutOfMemory) -> String {
    match cause {
        Cause::Fragmentation if found.account.layer == Some(memhook_format::record::Layer::Torch) => {
            "fragmentation. The cache had room, but in no one piece; try PYTORCH_ALLOC_CONF=expandable_segments:True"
        }
        Cause::Fragmentation => "fragmentation. The cache had room, but in no one piece",
        Cause::LargerThanDevice => "real use. The request alone is larger than the device",
        Cause::RealUse => "real use. What was live left too little room",
        Cause::NotByItsOwnBlocks => "real use, but not by these blocks alone: look for other processes on the device, or a limit on this one",
    }
    .into()
}
