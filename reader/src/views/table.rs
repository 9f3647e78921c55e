//! Plain tables, indented under their heading.

use comfy_table::{CellAlignment, presets};
use memhook_format::text::printable;
use std::io::{self, Write};

pub struct Table {
    table: comfy_table::Table,
    alignments: &'static str,
}

impl Table {
    /// `alignments` has an `l` or an `r` for each column.
    pub fn new(alignments: &'static str) -> Self {
        let mut table = comfy_table::Table::new();
        table.load_style(presets::NOTHING);
        Self { table, alignments }
    }

    pub fn row(&mut self, cells: impl IntoIterator<Item = impl AsRef<str>>) -> &mut Self {
        self.table.add_row(cells.into_iter().map(|cell| printable(cell.as_ref())));
        self
    }

    /// A row with only its last cell, if there is such a text.
    pub fn note(&mut self, text: Option<String>) {
        let blanks = std::iter::repeat_n(String::new(), self.alignments.len() - 1);
        if let Some(text) = text {
            self.row(blanks.chain([text]));
        }
    }

    pub fn write(&mut self, out: &mut dyn Write) -> io::Result<()> {
        for (column, alignment) in self.table.column_iter_mut().zip(self.alignments.chars()) {
            column.set_padding((2, 0)).set_cell_alignment(if alignment == 'r' {
                CellAlignment::Right
            } else {
                CellAlignment::Left
            });
        }
        self.table.lines().try_for_each(|line| writeln!(out, "{}", line.trim_end()))
    }
}
