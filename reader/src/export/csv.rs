//! The table of allocations as RFC 4180 text.

use super::columns::{COLUMNS, Column, Sites};
use super::{Output, Subject, allocations};
use crate::names::Namer;
use memhook_format::text::printable;
use std::io;

pub fn write(out: Output, subject: &Subject, namer: &mut Namer) -> io::Result<()> {
    let sites = Sites::name_all(subject, namer);
    let cells: Vec<_> = sites.texts.values().iter().map(|text| cell(text)).collect();
    writeln!(out, "{}", COLUMNS.map(|(name, _)| name).join(","))?;
    let mut row = Vec::new();
    allocations::for_each(subject, |allocation| {
        use io::Write;
        let site = sites.of(&allocation);
        row.clear();
        for (_, column) in COLUMNS {
            match column {
                Column::Text(text) => row.extend(cells[text(site) as usize].as_bytes()),
                Column::Number(number) => {
                    number(site, &allocation).map_or(Ok(()), |number| write!(row, "{number}"))?
                }
                Column::Flag(flag) => write!(row, "{}", flag(site, &allocation))?,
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
