//! The table of allocations, which CSV and Parquet share.

use memhook_engine::query::{Allocation, OriginNames};

/// A position in `Allocations::texts`.
pub type Text = u32;
pub const NO_TEXT: Text = 0;

#[derive(Clone, Copy)]
pub enum Column {
    Text(fn(&OriginNames) -> Text),
    Number(fn(&OriginNames, &Allocation) -> Option<u64>),
    Flag(fn(&OriginNames, &Allocation) -> bool),
}

pub const COLUMNS: [(&str, Column); 27] = [
    ("run", Column::Text(|names| names.run)),
    ("host", Column::Text(|names| names.host)),
    ("rank", Column::Number(|names, _| names.rank.map(u64::from))),
    ("pid", Column::Number(|names, _| Some(names.pid.into()))),
    ("process", Column::Number(|_, block| Some(block.process as u64))),
    ("device", Column::Text(|names| names.device)),
    ("uuid", Column::Text(|names| names.uuid)),
    ("layer", Column::Text(|names| names.layer)),
    ("bytes", Column::Number(|_, block| Some(block.bytes))),
    ("start_ns", Column::Number(|_, block| Some(block.start_ns))),
    ("end_ns", Column::Number(|_, block| Some(block.end_ns))),
    ("lifetime_ns", Column::Number(|_, block| Some(block.end_ns - block.start_ns))),
    ("freed", Column::Flag(|_, block| block.is_freed)),
    ("start_order", Column::Number(|_, block| Some(block.start_order))),
    ("end_order", Column::Number(|_, block| Some(block.end_order))),
    ("origin", Column::Text(|names| names.line)),
    ("inherited", Column::Flag(|names, _| names.is_inherited)),
    ("function", Column::Text(|names| names.function)),
    ("library", Column::Text(|names| names.library)),
    ("operator", Column::Text(|names| names.operator)),
    ("api", Column::Text(|names| names.api)),
    ("range", Column::Text(|names| names.range)),
    ("thread", Column::Text(|names| names.thread)),
    ("role", Column::Text(|names| names.of_tensor[0])),
    ("module", Column::Text(|names| names.of_tensor[1])),
    ("phase", Column::Text(|names| names.of_tensor[2])),
    ("shape", Column::Text(|names| names.of_tensor[3])),
];
