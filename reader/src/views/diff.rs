//! What changed between two runs, or two moments of one.

use super::rows::{self, Row};
use super::table::Table;
use super::{JSON_SCHEMA, Style};
use crate::names::Label;
use crate::units;
use serde_json::{Value, json};
use std::collections::BTreeMap;
use std::io::{self, Write};

/// A device and a layer.
pub type AccountName = (String, String);

/// One side of the comparison.
#[derive(Default)]
pub struct Side {
    /// For each account: its peak, and its total at the moment compared.
    pub accounts: BTreeMap<AccountName, [u64; 2]>,
    pub rows: Vec<Row>,
}

pub struct Diff {
    accounts: Vec<(AccountName, [[u64; 2]; 2])>,
    /// The account that the rows are of.
    account: AccountName,
    /// Bytes and blocks on each side. The largest change is first.
    rows: Vec<(Label, [[u64; 2]; 2])>,
}

fn change([before, after]: [u64; 2]) -> i64 {
    after.wrapping_sub(before) as i64
}

fn column<const INDEX: usize>(sides: [[u64; 2]; 2]) -> [u64; 2] {
    sides.map(|side| side[INDEX])
}

impl Diff {
    pub fn new(account: AccountName, sides: [Side; 2], limit: usize) -> Self {
        let (mut accounts, mut by_label) =
            (BTreeMap::<_, [[u64; 2]; 2]>::new(), BTreeMap::<_, [[u64; 2]; 2]>::new());
        for (index, side) in sides.into_iter().enumerate() {
            side.accounts
                .into_iter()
                .for_each(|(name, figures)| accounts.entry(name).or_default()[index] = figures);
            side.rows.into_iter().for_each(|row| {
                by_label.entry(row.label).or_default()[index] = [row.bytes, row.blocks]
            });
        }
        let mut rows: Vec<_> =
            by_label.into_iter().filter(|(_, sides)| sides[0] != sides[1]).collect();
        rows.sort_by_key(|&(_, sides)| {
            std::cmp::Reverse(change(column::<0>(sides)).unsigned_abs())
        });
        let mut accounts: Vec<_> = accounts.into_iter().collect();
        accounts.sort_by_key(|((device, _), _)| device.starts_with("cpu"));
        Self { accounts, account, rows: rows::limited(&rows, limit).to_vec() }
    }

    pub fn to_json(&self) -> Value {
        let accounts = self.accounts.iter().map(|((device, layer), sides)| {
            let (peaks, totals) = (column::<0>(*sides), column::<1>(*sides));
            json!({
                "device": device, "layer": layer,
                "peak_before_bytes": peaks[0], "peak_after_bytes": peaks[1], "peak_delta_bytes": change(peaks),
                "before_bytes": totals[0], "after_bytes": totals[1], "delta_bytes": change(totals),
            })
        });
        let rows = self.rows.iter().map(|(label, sides)| {
            let bytes = column::<0>(*sides);
            json!({
                "name": label.name, "inherited": label.is_inherited,
                "before_bytes": bytes[0], "after_bytes": bytes[1], "delta_bytes": change(bytes), "delta_count": change(column::<1>(*sides)),
            })
        });
        let (accounts, rows): (Vec<_>, Vec<_>) = (accounts.collect(), rows.collect());
        json!({"schema": JSON_SCHEMA, "accounts": accounts, "device": self.account.0, "layer": self.account.1, "rows": rows})
    }

    /// Within one run the peaks are the same, so `compares_peaks` is false there.
    pub fn write_text(
        &self,
        out: &mut dyn Write,
        style: Style,
        compares_peaks: bool,
    ) -> io::Result<()> {
        let cells = |pair: [u64; 2], name: String| {
            [units::signed_bytes(change(pair)), units::bytes(pair[0]), units::bytes(pair[1]), name]
        };
        writeln!(out, "{}", style.heading(if compares_peaks { "Peaks" } else { "Totals" }))?;
        let mut table = Table::new("rrrl");
        table.row(["change", "A", "B", "account"]);
        for ((device, layer), sides) in &self.accounts {
            table.row(cells(
                if compares_peaks { column::<0>(*sides) } else { column::<1>(*sides) },
                format!("{device} {layer}"),
            ));
        }
        table.write(out)?;
        writeln!(
            out,
            "\n{}",
            style.heading(&format!("Changes in {} {}", self.account.0, self.account.1))
        )?;
        if self.rows.is_empty() {
            return writeln!(out, "  none");
        }
        let mut table = Table::new("rrrl");
        table.row(["change", "A", "B", "site"]);
        self.rows.iter().for_each(|(label, sides)| {
            _ = table.row(cells(column::<0>(*sides), rows::shown_name(label)))
        });
        table.write(out)
    }
}
