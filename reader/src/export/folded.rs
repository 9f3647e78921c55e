//! One line for each stack, as flame graph tools read them: `outer;inner bytes`.

use super::Output;
use memhook_engine::query::Row;
use memhook_format::text::printable;
use std::io;

/// `rows` are grouped by stack.
pub fn write(out: Output, rows: &[Row]) -> io::Result<()> {
    rows.iter().try_for_each(|row| writeln!(out, "{} {}", printable(&row.label.name), row.bytes))
}
