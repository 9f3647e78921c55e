//! A status as text or as one line of JSON.

use super::{Update, words};
use crate::views::table::Table;
use crate::views::{JSON_SCHEMA, Style, rows, sparkline};
use memhook_common::units::{self, bytes};
use memhook_engine::query::LiveAccount;
use serde_json::{Value, json};
use std::io::{self, Write};

const CHART_WIDTH: usize = 20;

pub fn write_text(
    out: &mut dyn Write,
    style: Style,
    Update { status, findings, .. }: &Update,
) -> io::Result<()> {
    writeln!(out, "{}", style.heading(&words::title(status)))?;
    words::alarms(status).iter().try_for_each(|alarm| writeln!(out, "  {}", style.alarm(alarm)))?;
    findings.iter().try_for_each(|finding| finding.write(out, style))?;
    if status.accounts.is_empty() {
        return writeln!(out, "  No allocation so far.");
    }
    let mut table = Table::new("lrrrrl");
    table.row(["account", words::current_heading(status), "peak", "at", "allocs", "over time"]);
    for account in &status.accounts {
        table.row([
            account.label.clone(),
            bytes(account.current_bytes),
            words::peak(account),
            units::time(account.peak_time_ns),
            units::count(account.allocations),
            sparkline(&account.curve.maxima(status.time_ns, CHART_WIDTH), account.peak_bytes),
        ]);
    }
    table.write(out)?;
    let Some((heading, total_bytes)) =
        words::about_lines(status).filter(|_| !status.lines.is_empty())
    else {
        return Ok(());
    };
    writeln!(out, "{}", style.heading(&heading))?;
    let mut table = Table::new("rrl");
    for line in &status.lines {
        let size = line.bytes;
        table.row([&bytes(size), &rows::share(size, total_bytes), &rows::described(line)]);
    }
    table.write(out)
}

pub fn to_json(
    Update { status, findings_json, is_simulated, whole_from_ns, .. }: &Update,
) -> Value {
    let account = |account: &LiveAccount| {
        json!({
            "host": account.host,
            "device": account.device,
            "layer": account.layer,
            "current_bytes": account.current_bytes,
            "peak_bytes": account.peak_bytes,
            "peak_time_ns": account.peak_time_ns,
            "approximate": account.is_approximate,
            "allocations": account.allocations,
        })
    };
    let top = status.chosen.map(|chosen| {
        let LiveAccount { host, device, layer, .. } = &status.accounts[chosen];
        json!({
            "host": host,
            "device": device,
            "layer": layer,
            "at": if status.are_lines_at_peak { "peak" } else { "now" },
            "rows": status.lines.iter().map(rows::to_json).collect::<Vec<_>>(),
        })
    });
    json!({
        "schema": JSON_SCHEMA,
        "simulated": is_simulated,
        "whole_from_ns": whole_from_ns,
        "running": !status.is_over,
        "state": words::state(status),
        "alarms": words::alarms(status),
        "findings": findings_json,
        "accounts": status.accounts.iter().map(account).collect::<Vec<_>>(),
        "top": top,
        "time_ns": status.time_ns,
    })
}
