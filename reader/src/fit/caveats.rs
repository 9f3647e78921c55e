//! What an answer rests on, in words.

use super::answer::GpuUse;
use super::dry_run::Plan;
use super::notes::{Kind, Note, Notes};
use memhook_common::units::{bytes, count, counted};
use memhook_engine::query::Summary;
use memhook_format::record::Layer;

const MAX_NAMED: usize = 4;
/// Growth that would take more steps than this to fill the GPU is not worth a word.
const MAX_STEPS_TO_FILL: u64 = 1_000_000;

/// "a, b and 3 more", each once.
fn named<'a>(
    notes: impl Iterator<Item = &'a Note>,
    name: impl Fn(&Note) -> String,
) -> Option<String> {
    let mut seen = std::collections::HashSet::new();
    let mut names: Vec<_> = notes.map(name).filter(|name| seen.insert(name.clone())).collect();
    if names.len() > MAX_NAMED + 1 {
        let more = format!("{} more", names.len() - MAX_NAMED);
        names.splice(MAX_NAMED.., [more]);
    }
    let last = names.pop()?;
    Some(if names.is_empty() { last } else { format!("{} and {last}", names.join(", ")) })
}

/// Libraries probe for some functions, and carry on if they are missing. Those are worth naming
/// only if the job died.
pub fn missing_functions(notes: &Notes, has_died: bool) -> Option<String> {
    let is_only_tried = |name: &str| name.starts_with("nvml") || name == "cuGetExportTable";
    let missing = notes.of(Kind::Missing).filter(|note| has_died || !is_only_tried(&note.name));
    named(missing, |note| note.name.clone())
        .map(|names| format!("{names}, which the simulator lacks"))
}

pub fn guessed_shapes(notes: &Notes) -> Vec<String> {
    let places =
        named(notes.of(Kind::GuessedShape), |note| format!("{} at {}", note.name, note.place));
    Vec::from_iter(
        places.map(|places| {
            format!("tensors were sized by values that were never computed: {places}")
        }),
    )
}

fn stop(note: &Note) -> String {
    let steps = if note.name == "optimizer" {
        ["optimizer step", "optimizer steps"]
    } else {
        ["forward call", "forward calls"]
    };
    let steps = counted(note.number as usize, steps[0], steps[1]);
    format!(
        "the job was ended after {steps}: later steps, and any evaluation or saving after them, were not run (--steps N runs more)"
    )
}

fn growth(note: &Note, gpus: &[GpuUse]) -> Option<String> {
    let room = gpus.iter().map(|it| {
        it.headroom_bytes + it.reserved_peak_bytes.saturating_sub(it.allocated_peak_bytes)
    });
    let steps = room.min()?.checked_div(note.number).filter(|&steps| steps <= MAX_STEPS_TO_FILL)?;
    Some(format!(
        "each step left {} more behind; at that rate the GPU is full about {} steps later",
        bytes(note.number),
        count(steps)
    ))
}

pub fn list(
    plan: &Plan,
    summary: &Summary,
    notes: &Notes,
    gpus: &[GpuUse],
    is_decided: bool,
) -> Vec<String> {
    let has_managed = summary.accounts.iter().any(|it| it.account.layer == Some(Layer::Managed));
    let place = |note: &Note| note.place.clone();
    let name = |note: &Note| note.name.clone();
    let all = [
        notes.of(Kind::Stopped).next().map(stop),
        notes.of(Kind::Growing).max_by_key(|note| note.number).and_then(|note| growth(note, gpus)),
        named(notes.of(Kind::Choice), |note| format!("{} at {}", note.name, note.place)).map(|places| {
            format!("tokens, classes and expert routing were never computed, but spread evenly, with no end token: {places}")
        }),
        named(notes.of(Kind::StandIn), place).map(|places| {
            format!("values that were never computed were read as 1 at {places}; if they steer the job, as in early stopping, a real run may differ")
        }),
        notes.has_unfollowed_reads().then(|| "the job read back memory that no kernel had written; if that steers it, a real run may differ".into()),
        named(notes.of(Kind::NoWorkspace), name).map(|it| format!("{it} had no room for its workspace, and took a slower way without")),
        missing_functions(notes, false).filter(|_| is_decided).map(|missing| format!("the job called {missing}, and went on")),
        has_managed.then(|| "managed memory is not held against the GPU, as it can move to the host".into()),
        (!gpus.is_empty()).then(|| {
            let libraries = named(notes.of(Kind::Assumed), name).map(|it| format!(", and the workspace and handles of {it}"));
            format!("assumed: a context of {} for each process{}", bytes(plan.card.context_bytes()), libraries.unwrap_or_default())
        }),
    ];
    all.into_iter().flatten().collect()
}
