//! A job's steps.

use super::table::Table;
use super::{JSON_SCHEMA, Style, rows};
use memhook_common::units::{self, bytes, count};
use memhook_engine::query::{JobSteps, StepRow};
use memhook_engine::run::Run;
use serde_json::{Value, json};
use std::io::{self, Write};

pub fn to_json(run: &Run, steps: &JobSteps) -> Value {
    let rows = steps.rows.iter().map(|row| {
        json!({
            "step": row.number,
            "start_ns": row.has_times.then_some(row.start_ns),
            "end_ns": row.has_times.then_some(row.end_ns),
            "peak_bytes": row.peak_bytes,
            "peak_phase": row.peak_phase.name(),
            "end_bytes": row.end_bytes,
            "finished": row.is_finished,
        })
    });
    json!({
        "schema": JSON_SCHEMA,
        "simulated": run.is_simulated(),
        "whole_from_ns": run.whole_from_ns(),
        "host": run.hosts[steps.account.host],
        "device": steps.account.device,
        "layer": steps.account.layer_name,
        "process": steps.process,
        "inferred": steps.is_inferred,
        "rows": rows.collect::<Vec<_>>(),
    })
}

fn are_equal(one: &StepRow, other: &StepRow) -> bool {
    let figures = |it: &StepRow| (it.peak_bytes, it.peak_phase, it.end_bytes, it.is_finished);
    figures(one) == figures(other)
}

pub fn write_text(
    out: &mut dyn Write,
    style: Style,
    run: &Run,
    steps: &JobSteps,
    limit: usize,
) -> io::Result<()> {
    let label = steps.account.label(run);
    let Some(highest) = steps.rows.iter().rev().max_by_key(|row| row.peak_bytes) else {
        return writeln!(out, "No steps: no module was called, and no optimizer took a step.");
    };
    let process = &run.processes[steps.process];
    let whose = match (steps.other_process_count, process.rank()) {
        (0, _) => String::new(),
        (_, Some(rank)) => format!(" of rank {rank}"),
        (_, None) => format!(" of {}", process.label()),
    };
    let ended_by = if steps.has_optimizer { "an optimizer step" } else { "a forward call" };
    let (number, inferred) =
        (units::counted(steps.rows.len(), "step", "steps"), rows::inferred(steps.is_inferred));
    let heading = format!("{label}: {number}{whose}, each up to the end of {ended_by}{inferred}");
    writeln!(out, "{}", style.heading(&heading))?;

    let equal_runs: Vec<_> = steps.rows.chunk_by(are_equal).collect();
    let hidden = match equal_runs.len() {
        all if limit > 0 && all > limit => limit.div_ceil(2)..all - limit / 2,
        _ => 0..0,
    };
    let mut table = Table::new("rrrrlrl");
    table.row(["step", "start", "takes", "peak", "in phase", "left", ""]);
    let mut is_in_gap = false;
    for (position, equal) in equal_runs.into_iter().enumerate() {
        let is_highest = equal[0].number == highest.number;
        let was_in_gap =
            std::mem::replace(&mut is_in_gap, hidden.contains(&position) && !is_highest);
        if !is_in_gap {
            table.row(cells(equal, is_highest));
        } else if !was_in_gap {
            table.row(["…"]);
        }
    }
    table.write(out)?;
    if !hidden.is_empty() {
        writeln!(out, "  --limit 0 shows all")?;
    }
    if steps.other_process_count > 0 {
        let others =
            units::counted(steps.other_process_count, "other process has", "other processes have");
        writeln!(out, "  {others} steps here too; pick with --rank or --pid")?;
    }
    writeln!(
        out,
        "  `memhook top --by role --at step:{}` shows what the highest held",
        highest.number
    )
}

/// Of steps that are equal. Their time is the mean.
fn cells(equal: &[StepRow], is_highest: bool) -> [String; 7] {
    let (first, last) = (equal[0], equal[equal.len() - 1]);
    let time = |time_ns| if first.has_times { units::time(time_ns) } else { String::new() };
    let notes = [(is_highest, "highest"), (!first.is_finished, "unfinished")];
    let notes: Vec<_> = notes.into_iter().filter(|note| note.0).map(|note| note.1).collect();
    [
        match equal.len() {
            1 => count(first.number),
            _ => format!("{}-{}", count(first.number), count(last.number)),
        },
        time(first.start_ns),
        time((last.end_ns - first.start_ns) / equal.len() as u64),
        bytes(first.peak_bytes),
        first.peak_phase.name().into(),
        bytes(first.end_bytes),
        notes.join(", "),
    ]
}
