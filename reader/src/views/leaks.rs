//! The lines whose live bytes keep growing.

use super::rows;
use super::table::Table;
use super::{JSON_SCHEMA, Style};
use memhook_common::units;
use memhook_engine::query::{Key, Leak, Leaks};
use memhook_engine::run::Run;
use serde_json::{Value, json};
use std::io::{self, Write};

pub const TOO_SHORT: &str =
    "The run is too short to tell: a leak shows after 6 steps, or a dozen rounds of other work.";

pub fn to_json(run: &Run, leaks: &Leaks) -> Value {
    let row = |leak: &Leak| {
        let mut value = rows::to_json(&leak.row);
        value["host"] = run.hosts[leak.account.host].clone().into();
        value["device"] = leak.account.device.clone().into();
        value["layer"] = leak.account.layer_name.clone().into();
        value["bytes_per_second"] = leak.bytes_per_second.into();
        value["bytes_per_step"] = leak.bytes_per_step.into();
        value["pids"] = rows::pids(run, &leak.processes).into();
        value["ranks"] = rows::ranks(run, &leak.processes).into();
        value
    };
    json!({"schema": JSON_SCHEMA, "simulated": run.is_simulated(), "whole_from_ns": run.whole_from_ns(), "too_short": leaks.is_too_short, "rows": leaks.rows.iter().map(row).collect::<Vec<_>>()})
}

pub fn write_text(
    out: &mut dyn Write,
    style: Style,
    run: &Run,
    key: Key,
    leaks: &Leaks,
) -> io::Result<()> {
    if leaks.is_too_short {
        return writeln!(out, "{TOO_SHORT} `memhook top --at end` shows what was never freed.");
    }
    if leaks.rows.is_empty() {
        return writeln!(
            out,
            "Nothing keeps growing. `memhook top --at end` shows what was never freed."
        );
    }
    writeln!(
        out,
        "{}",
        style.heading(
            "Still growing after warm-up (layers overlap, so one leak may show in several)"
        )
    )?;
    let mut table = Table::new("rrrll");
    table.row(["rate", "grew to", "blocks", "account", key.name()]);
    for Leak { account, row, bytes_per_second, processes, .. } in &leaks.rows {
        let rate = format!("{}/s", units::bytes(*bytes_per_second));
        table.row([
            rate,
            units::bytes(row.bytes),
            units::count(row.blocks),
            std::iter::once(account.label(run))
                .chain(rows::who(run, processes))
                .collect::<Vec<_>>()
                .join(", "),
            rows::described(row),
        ]);
        table.note(rows::about_caller(row));
    }
    table.write(out)
}
