//! The table of allocations as RFC 4180 text.

use super::Output;
use super::columns::{COLUMNS, Column};
use memhook_engine::query::Allocations;
use memhook_format::text::printable;
use std::io;

pub fn write(out: Output, allocations: &Allocations) -> io::Result<()> {
    let cells: Vec<_> = allocations.texts.iter().map(|text| cell(text)).collect();
    writeln!(out, "{}", COLUMNS.map(|(name, _)| name).join(","))?;
    let mut row = Vec::new();
    allocations.for_each(&mut |allocation| {
        use io::Write;
        let names = allocations.names_of(&allocation);
        row.clear();
        for (_, column) in COLUMNS {
            match column {
                Column::Text(text) => row.extend(cells[text(names) as usize].as_bytes()),
                Column::Number(number) => {
                    number(names, &allocation).map_or(Ok(()), |number| write!(row, "{number}"))?
                }
                Column::Flag(flag) => write!(row, "{}", flag(names, &allocation))?,
            }
            row.push(b',');
        }
        row.pop();
        row.push(b'\n');
        out.write_all(&row)
    })
}

/// A spreadsheet would run text that looks like a formula, unless an apostrophe comes first.
fn cell(text: &str) -> String {
    let is_formula = text.trim_start().starts_with(['=', '+', '-', '@']);
    let text = format!("{}{}", if is_formula { "'" } else { "" }, printable(text));
    if text.contains([',', ';', '"']) { format!("\"{}\"", text.replace('"', "\"\"")) } else { text }
}
