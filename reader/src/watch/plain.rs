//! A status as text or as one line of JSON.

use super::Status;
use super::status::AccountStatus;
use crate::units::{self, bytes};
use crate::views::table::Table;
use crate::views::{JSON_SCHEMA, Style, rows, sparkline};
use serde_json::{Value, json};
use std::io::{self, Write};

const CHART_WIDTH: usize = 20;

pub fn write_text(out: &mut dyn Write, style: Style, status: &Status) -> io::Result<()> {
    writeln!(out, "{}", style.heading(&status.title()))?;
    status.alarms.iter().try_for_each(|alarm| writeln!(out, "  {}", style.alarm(alarm)))?;
    if status.accounts.is_empty() {
        return writeln!(out, "  No allocation so far.");
    }
    let mut table = Table::new("lrrrrl");
    table.row(["account", status.current_heading(), "peak", "at", "allocs", "over time"]);
    for account in &status.accounts {
        table.row([
            account.label.clone(),
            bytes(account.current_bytes),
            account.peak(),
            units::time(account.peak_time_ns),
            units::count(account.allocations),
            sparkline(&account.curve.maxima(status.time_ns, CHART_WIDTH), account.peak_bytes),
        ]);
    }
    table.write(out)?;
    let Some((heading, total_bytes)) = status.about_lines().filter(|_| !status.lines.is_empty())
    else {
        return Ok(());
    };
    writeln!(out, "{}", style.heading(&heading))?;
    let mut table = Table::new("rrl");
    for line in &status.lines {
        let size = line.row.bytes;
        table.row([&bytes(size), &rows::share(size, total_bytes), &line.description]);
    }
    table.write(out)
}

pub fn to_json(status: &Status) -> Value {
    let account = |account: &AccountStatus| {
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
        let AccountStatus { host, device, layer, .. } = &status.accounts[chosen];
        json!({
            "host": host,
            "device": device,
            "layer": layer,
            "at": if status.are_lines_at_peak { "peak" } else { "now" },
            "rows": status.lines.iter().map(|line| line.row.to_json()).collect::<Vec<_>>(),
        })
    });
    json!({
        "schema": JSON_SCHEMA,
        "running": !status.is_over,
        "state": status.state,
        "alarms": status.alarms,
        "accounts": status.accounts.iter().map(account).collect::<Vec<_>>(),
        "top": top,
        "time_ns": status.time_ns,
    })
}
