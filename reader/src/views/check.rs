//! Peaks beside their limits, and who is responsible for each excess.

use super::rows;
use super::table::Table;
use super::{JSON_SCHEMA, Style};
use memhook_common::limited;
use memhook_common::units::{self, bytes};
use memhook_engine::query::{Budget, Check};
use memhook_engine::run::Run;
use memhook_format::text::printable;
use serde_json::{Value, json};
use std::io::{self, Write};

pub fn to_json(run: &Run, budget: &Budget) -> Value {
    let check_json = |check: &Check| {
        json!({
            "host": run.hosts[check.account.host],
            "device": check.account.device,
            "layer": check.account.layer_name,
            "passed": !check.is_over(),
            "peak_bytes": check.peak_bytes,
            "limit_bytes": check.limit_bytes,
            "baseline_bytes": check.baseline_bytes,
            "rows": check.lines.shown.iter().map(rows::to_json).collect::<Vec<_>>(),
        })
    };
    json!({
        "schema": JSON_SCHEMA,
        "simulated": run.is_simulated(),
        "whole_from_ns": run.whole_from_ns(),
        "passed": budget.has_passed(),
        "incomplete": budget.gaps,
        "checks": budget.checks.iter().map(check_json).collect::<Vec<_>>(),
    })
}

fn headline(style: Style, budget: &Budget) -> String {
    let limits = units::counted(budget.checks.len(), "limit", "limits");
    match budget.checks.iter().filter(|check| check.is_over()).count() {
        0 if budget.gaps.is_empty() => style.heading(&format!("Passed: within {limits}")),
        0 => style.alarm("Failed: a log is incomplete, so the true peaks may be higher"),
        over => style.alarm(&format!("Failed: over {over} of {limits}")),
    }
}

pub fn write_text(
    out: &mut dyn Write,
    style: Style,
    run: &Run,
    budget: &Budget,
    gap_limit: usize,
) -> io::Result<()> {
    writeln!(out, "{}", headline(style, budget))?;
    for gap in limited(&budget.gaps, gap_limit) {
        writeln!(out, "  {}", printable(gap))?;
    }
    let mut table = Table::new("lrrl");
    table.row(["account", "peak", "limit", "result"]);
    for check @ &Check { peak_bytes, limit_bytes, .. } in &budget.checks {
        let margin = bytes(peak_bytes.abs_diff(limit_bytes));
        let mut result = if check.is_over() {
            format!("OVER by {margin}")
        } else {
            format!("{margin} to spare")
        };
        result.extend(check.baseline_bytes.map(|was| format!("; baseline {}", bytes(was))));
        table.row([check.account.label(run), bytes(peak_bytes), bytes(limit_bytes), result]);
    }
    table.write(out)?;
    for memory in budget.checks.iter().filter_map(|check| check.host_memory.as_ref()) {
        writeln!(
            out,
            "  {}ram is sampled, and {}",
            printable(&run.host_prefix(memory.host)),
            super::summary::describe_parts(memory)
        )?;
    }
    for check in budget.checks.iter().filter(|check| !check.lines.shown.is_empty()) {
        write_lines(out, style, run, check)?;
    }
    rows::write_hint(out, run, &budget.larger_mappings)
}

fn write_lines(out: &mut dyn Write, style: Style, run: &Run, check: &Check) -> io::Result<()> {
    let (which, sign) = match check.baseline_bytes {
        Some(_) => ("Lines that hold more than in the baseline", "+"),
        None => ("Top lines", ""),
    };
    let heading = format!("{which} at the peak of {}", check.account.label(run));
    writeln!(out, "\n{}", style.heading(&heading))?;
    let mut table = Table::new("rl");
    for row in &check.lines.shown {
        table.row([format!("{sign}{}", bytes(row.bytes)), rows::described(row)]);
    }
    table.write(out)
}
