//! Whose bytes they were at one moment.

use super::rows;
use super::table::Table;
use super::{JSON_SCHEMA, Style};
use memhook_common::units;
use memhook_engine::query::{Key, Row, Rows, Top};
use memhook_engine::run::Run;
use memhook_format::text::printable;
use serde_json::{Value, json};
use std::io::{self, Write};

pub fn to_json(run: &Run, Top { at, rows, is_inferred, census, .. }: &Top) -> Value {
    json!({
        "schema": JSON_SCHEMA,
        "simulated": run.is_simulated(),
        "whole_from_ns": run.whole_from_ns(),
        "host": run.hosts[at.account.host],
        "device": at.account.device,
        "layer": at.account.layer_name,
        "time_ns": census.map(|it| it.time_ns).or(at.time_ns),
        "census": census.map(|it| it.occasion.name()),
        "inferred": is_inferred,
        "total_bytes": rows.total_bytes,
        "rows": rows.shown.iter().map(rows::to_json).collect::<Vec<_>>(),
    })
}

pub fn write_text(out: &mut dyn Write, style: Style, run: &Run, top: &Top) -> io::Result<()> {
    let Rows { ref shown, hidden_count, hidden_bytes, total_bytes } = top.rows;
    let census =
        top.census.map(|it| format!(", by the nearest census ({})", units::time(it.time_ns)));
    let heading = format!(
        "{}{}: {}{}",
        rows::title(run, &top.at),
        census.unwrap_or_default(),
        units::bytes(total_bytes),
        rows::inferred(top.is_inferred)
    );
    writeln!(out, "{}", style.heading(&heading))?;
    match top.key {
        Key::Stack => shown.iter().try_for_each(|row| write_stack(out, row, total_bytes))?,
        _ if shown.is_empty() => {}
        Key::Range => range_table(shown, total_bytes).write(out)?,
        key => plain_table(shown, total_bytes, key).write(out)?,
    }
    if hidden_count > 0 {
        let more = units::counted(hidden_count, "more row", "more rows");
        writeln!(out, "  … and {} in {more} (--limit 0 shows all)", units::bytes(hidden_bytes))?;
    }
    rows::write_hint(out, run, &top.at.larger_mappings)
}

fn plain_table(shown: &[Row], total_bytes: u64, key: Key) -> Table {
    let mut table = Table::new("rrrl");
    table.row(["size", "share", "blocks", key.name()]);
    for row in shown {
        let name = match row.label.name.parse() {
            Ok(bytes) if key == Key::Size => format!("{} bytes", units::count(bytes)),
            _ => rows::described(row),
        };
        table.row(rows::figures(row, total_bytes).into_iter().chain([name]));
        table.note(rows::about_caller(row));
    }
    table
}

fn range_table(shown: &[Row], total_bytes: u64) -> Table {
    let mut table = Table::new("rrrrrrl");
    table.row(["size", "share", "blocks", "runs", "peak inside", "net growth", "range"]);
    for row in shown {
        let runs = row.range.map(|range| {
            [
                units::count(range.runs),
                units::bytes(range.peak_bytes),
                units::signed_bytes(range.growth_bytes),
            ]
        });
        let cells = rows::figures(row, total_bytes).into_iter().chain(runs.unwrap_or_default());
        table.row(cells.chain([rows::shown_name(&row.label)]));
    }
    table
}

fn write_stack(out: &mut dyn Write, row: &Row, total_bytes: u64) -> io::Result<()> {
    let [size, share, _] = rows::figures(row, total_bytes);
    writeln!(
        out,
        "\n  {size} ({share}) in {}, most recent call last:",
        units::counted(row.blocks as usize, "block", "blocks")
    )?;
    row.label
        .name
        .split(';')
        .try_for_each(|frame| writeln!(out, "    {}", printable(&units::shortened(frame, 200))))
}
