//! What changed between two runs, or two moments of one.

use super::rows;
use super::table::Table;
use super::{JSON_SCHEMA, Style};
use memhook_common::units;
use memhook_engine::query::{AccountChange, Diff, RowChange};
use serde_json::{Value, json};
use std::io::{self, Write};

fn change(&[before, after]: &[u64; 2]) -> i64 {
    after.wrapping_sub(before) as i64
}

pub fn to_json(diff: &Diff) -> Value {
    let accounts =
        diff.accounts.iter().map(|AccountChange { device, layer, peak_bytes, bytes }| {
            json!({
                "device": device,
                "layer": layer,
                "peak_before_bytes": peak_bytes[0],
                "peak_after_bytes": peak_bytes[1],
                "peak_delta_bytes": change(peak_bytes),
                "before_bytes": bytes[0],
                "after_bytes": bytes[1],
                "delta_bytes": change(bytes),
            })
        });
    let rows = diff.rows.iter().map(|RowChange { label, bytes, blocks }| {
        json!({
            "name": label.name,
            "inherited": label.is_inherited,
            "before_bytes": bytes[0],
            "after_bytes": bytes[1],
            "delta_bytes": change(bytes),
            "delta_count": change(blocks),
        })
    });
    json!({
        "schema": JSON_SCHEMA,
        "accounts": accounts.collect::<Vec<_>>(),
        "device": diff.account.device,
        "layer": diff.account.layer_name,
        "inferred": diff.is_inferred,
        "rows": rows.collect::<Vec<_>>(),
    })
}

/// Within one run the peaks are the same, so `compares_peaks` is false there.
pub fn write_text(
    out: &mut dyn Write,
    style: Style,
    diff: &Diff,
    compares_peaks: bool,
) -> io::Result<()> {
    let cells = |pair: &[u64; 2], name: String| {
        [units::signed_bytes(change(pair)), units::bytes(pair[0]), units::bytes(pair[1]), name]
    };
    writeln!(out, "{}", style.heading(if compares_peaks { "Peaks" } else { "Totals" }))?;
    let mut table = Table::new("rrrl");
    table.row(["change", "A", "B", "account"]);
    for AccountChange { device, layer, peak_bytes, bytes } in &diff.accounts {
        table.row(cells(
            if compares_peaks { peak_bytes } else { bytes },
            format!("{device} {layer}"),
        ));
    }
    table.write(out)?;
    let heading = format!(
        "Changes in {} {}{}",
        diff.account.device,
        diff.account.layer_name,
        rows::inferred(diff.is_inferred)
    );
    writeln!(out, "\n{}", style.heading(&heading))?;
    if diff.rows.is_empty() {
        return writeln!(out, "  none");
    }
    let mut table = Table::new("rrrl");
    table.row([
        "change",
        "A",
        "B",
        if diff.key.is_of_tensors() { diff.key.name() } else { "site" },
    ]);
    for row in &diff.rows {
        table.row(cells(&row.bytes, rows::shown_name(&row.label)));
    }
    table.write(out)
}
