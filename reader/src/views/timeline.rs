//! Each change of one account, written while the replay goes on.

use super::JSON_SCHEMA;
use super::rows::shown_name;
use memhook_common::{grown, units};
use memhook_engine::query::{Timeline, TimelineRow};
use memhook_engine::run::Run;
use memhook_format::text::printable;
use serde_json::json;
use std::io::{self, Write};

pub fn write_json(
    out: &mut dyn Write,
    run: &Run,
    timeline: &mut Timeline,
    limit: usize,
) -> io::Result<()> {
    let account = &timeline.account;
    let [host, device, layer] =
        [&run.hosts[account.host], &account.device, &account.layer_name].map(|text| json!(text));
    let (is_simulated, whole_from_ns) = (run.is_simulated(), run.whole_from_ns());
    write!(
        out,
        r#"{{"schema": {JSON_SCHEMA}, "simulated": {is_simulated}, "whole_from_ns": {whole_from_ns}, "host": {host}, "device": {device}, "layer": {layer}, "rows": ["#
    )?;
    let (mut names, mut separator) = (Vec::new(), "");
    timeline.for_each_row(limit, &mut |row| {
        let TimelineRow { time_ns, total_bytes, delta_bytes, label, label_id } = row;
        let name = grown(&mut names, label_id, || None).get_or_insert_with(|| json!(label.name).to_string());
        let comma = std::mem::replace(&mut separator, ",");
        write!(
            out,
            "{comma}\n{{\"time_ns\": {time_ns}, \"total_bytes\": {total_bytes}, \"delta_bytes\": {delta_bytes}, \"name\": {name}}}"
        )
    })?;
    writeln!(out, "\n]}}")
}

pub fn write_text(
    out: &mut dyn Write,
    run: &Run,
    timeline: &mut Timeline,
    limit: usize,
) -> io::Result<()> {
    let account = printable(&timeline.account.label(run));
    writeln!(out, "{:>14} {:>12} {:>12}  origin in {account}", "time (s)", "total", "change")?;
    let mut names = Vec::new();
    timeline.for_each_row(limit, &mut |row| {
        let name = grown(&mut names, row.label_id, || None)
            .get_or_insert_with(|| printable(&shown_name(row.label)));
        let (total, change) = (units::bytes(row.total_bytes), units::signed_bytes(row.delta_bytes));
        writeln!(out, "{:>14.6} {total:>12} {change:>12}  {name}", row.time_ns as f64 / 1e9)
    })
}
