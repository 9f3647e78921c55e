//! Whose bytes they were at one moment.

use super::rows::{self, Row};
use super::table::Table;
use super::{JSON_SCHEMA, Style};
use crate::analysis::RangeFigures;
use crate::names::{Key, Namer};
use crate::replay::Account;
use crate::run::Run;
use crate::units;
use memhook_format::text::printable;
use serde_json::{Value, json};
use std::collections::BTreeMap;
use std::io::{self, Write};

pub struct Top {
    pub account: Account,
    /// "cuda:0 driver at its peak (1.20 s)"
    pub title: String,
    pub time_ns: Option<u64>,
    pub key: Key,
    pub rows: Vec<Row>,
    /// By name, for `Key::Range`.
    pub ranges: BTreeMap<String, RangeFigures>,
    pub limit: usize,
}

impl Top {
    pub fn total_bytes(&self) -> u64 {
        self.rows.iter().map(|row| row.bytes).fold(0, u64::saturating_add)
    }

    /// A range that holds nothing at this moment still gets a row, for its own figures.
    pub fn set_ranges(&mut self, ranges: BTreeMap<String, RangeFigures>) {
        let named: std::collections::HashSet<_> =
            self.rows.iter().map(|row| row.label.name.clone()).collect();
        let mut empty: Vec<_> = ranges.iter().filter(|(name, _)| !named.contains(*name)).collect();
        empty.sort_by_key(|(_, range)| std::cmp::Reverse(range.peak_bytes));
        self.rows.extend(empty.into_iter().map(|(name, _)| Row {
            label: name.as_str().into(),
            bytes: 0,
            blocks: 0,
            process: 0,
        }));
        self.ranges = ranges;
    }

    pub fn to_json(&self, run: &Run) -> Value {
        let row_json = |row: &Row| {
            let mut value = row.to_json();
            if let Some(range) = self.ranges.get(&row.label.name) {
                value["range_count"] = range.runs.into();
                value["range_peak_bytes"] = range.peak_bytes.into();
                value["range_growth_bytes"] = range.growth_bytes.into();
            }
            value
        };
        json!({
            "schema": JSON_SCHEMA,
            "host": run.hosts[self.account.host],
            "device": self.account.device,
            "layer": self.account.layer_name,
            "time_ns": self.time_ns,
            "total_bytes": self.total_bytes(),
            "rows": rows::limited(&self.rows, self.limit).iter().map(row_json).collect::<Vec<_>>(),
        })
    }

    pub fn write_text(
        &self,
        out: &mut dyn Write,
        style: Style,
        namer: &mut Namer,
    ) -> io::Result<()> {
        let (total_bytes, shown) = (self.total_bytes(), rows::limited(&self.rows, self.limit));
        writeln!(
            out,
            "{}",
            style.heading(&format!("{}: {}", self.title, units::bytes(total_bytes)))
        )?;
        match self.key {
            Key::Stack => shown.iter().try_for_each(|row| write_stack(out, row, total_bytes))?,
            _ if shown.is_empty() => {}
            Key::Range => self.range_table(shown).write(out)?,
            _ => {
                let mut table = Table::new("rrrl");
                table.row(["size", "share", "blocks", &format!("{:?}", self.key).to_lowercase()]);
                for row in shown {
                    let name = match row.label.name.parse() {
                        Ok(bytes) if self.key == Key::Size => {
                            format!("{} bytes", units::count(bytes))
                        }
                        _ => row.described(namer),
                    };
                    table.row(row.figures(total_bytes).into_iter().chain([name]));
                }
                table.write(out)?;
            }
        }
        let hidden = &self.rows[shown.len()..];
        if !hidden.is_empty() {
            let bytes = units::bytes(hidden.iter().map(|row| row.bytes).sum());
            writeln!(
                out,
                "  … and {bytes} in {} (--limit 0 shows all)",
                units::counted(hidden.len(), "more row", "more rows")
            )?;
        }
        Ok(())
    }

    fn range_table(&self, shown: &[Row]) -> Table {
        let mut table = Table::new("rrrrrrl");
        table.row(["size", "share", "blocks", "runs", "peak inside", "net growth", "range"]);
        for row in shown {
            let range = self.ranges.get(&row.label.name);
            let runs = range.map(|range| {
                [
                    units::count(range.runs),
                    units::bytes(range.peak_bytes),
                    units::signed_bytes(range.growth_bytes),
                ]
            });
            let cells = row.figures(self.total_bytes()).into_iter().chain(runs.unwrap_or_default());
            table.row(cells.chain([rows::shown_name(&row.label)]));
        }
        table
    }
}

fn write_stack(out: &mut dyn Write, row: &Row, total_bytes: u64) -> io::Result<()> {
    let [size, share, _] = row.figures(total_bytes);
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
