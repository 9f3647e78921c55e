//! The table of allocations as Parquet, written one row group at a time.

use super::Output;
use super::columns::{COLUMNS, Column, NO_TEXT};
use memhook_engine::query::{Allocation, Allocations};
use memhook_engine::run::Run;
use parquet::basic::{Compression, Encoding, ZstdLevel};
use parquet::data_type::{BoolType, ByteArray, ByteArrayType, DataType, Int64Type};
use parquet::errors::{ParquetError, Result};
use parquet::file::metadata::KeyValue;
use parquet::file::properties::WriterProperties;
use parquet::file::writer::{SerializedColumnWriter, SerializedFileWriter};
use parquet::schema::parser::parse_message_type;
use std::io;

const ROWS_PER_GROUP: usize = 1 << 18;

pub fn write(out: Output, run: &Run, allocations: &Allocations) -> io::Result<()> {
    let texts: Vec<_> = allocations.texts.iter().map(|text| text.as_str().into()).collect();
    let (mut file, mut rows) = (begin(out).map_err(to_io_error)?, Vec::new());
    allocations.for_each(&mut |allocation| {
        if rows.len() == ROWS_PER_GROUP {
            write_group(&mut file, allocations, &texts, &rows).map_err(to_io_error)?;
            rows.clear();
        }
        rows.push(allocation);
        Ok(())
    })?;
    write_group(&mut file, allocations, &texts, &rows).map_err(to_io_error)?;
    if let from_ns @ 1.. = run.whole_from_ns() {
        file.append_key_value_metadata(KeyValue::new(
            "whole_from_ns".into(),
            Some(from_ns.to_string()),
        ));
    }
    if run.is_simulated() {
        file.append_key_value_metadata(KeyValue::new("simulated".into(), Some("true".into())));
    }
    file.close().map(drop).map_err(to_io_error)
}

/// A full disk or a closed pipe is to be reported as in any other format.
fn to_io_error(error: ParquetError) -> io::Error {
    match error {
        ParquetError::External(cause) => cause.downcast().map_or_else(io::Error::other, |io| *io),
        other => other.into(),
    }
}

fn begin(out: Output) -> Result<SerializedFileWriter<Output>> {
    let fields = COLUMNS.map(|(name, column)| match column {
        Column::Text(_) => format!("optional binary {name} (STRING);"),
        Column::Number(_) => format!("optional int64 {name};"),
        Column::Flag(_) => format!("optional boolean {name};"),
    });
    let schema = parse_message_type(&format!("message allocations {{ {} }}", fields.concat()))?;
    let mut properties =
        WriterProperties::builder().set_compression(Compression::ZSTD(ZstdLevel::default()));
    // These rise from row to row, which a dictionary cannot use.
    for name in ["start_order", "end_order"] {
        properties = properties
            .set_column_dictionary_enabled(name.into(), false)
            .set_column_encoding(name.into(), Encoding::DELTA_BINARY_PACKED);
    }
    SerializedFileWriter::new(out, schema.into(), properties.build().into())
}

fn write_group(
    file: &mut SerializedFileWriter<Output>,
    allocations: &Allocations,
    texts: &[ByteArray],
    rows: &[Allocation],
) -> Result<()> {
    let mut group = file.next_row_group()?;
    for (_, column) in COLUMNS {
        let writer = group.next_column()?.expect("the schema has every column");
        let rows = rows.iter().map(|row| (allocations.names_of(row), row));
        match column {
            Column::Text(text) => write_column::<ByteArrayType>(
                writer,
                rows.map(|(names, _)| text(names))
                    .map(|id| (id != NO_TEXT).then(|| texts[id as usize].clone())),
            ),
            Column::Number(number) => write_column::<Int64Type>(
                writer,
                rows.map(|(names, row)| number(names, row).map(|number| number as i64)),
            ),
            Column::Flag(flag) => {
                write_column::<BoolType>(writer, rows.map(|(names, row)| Some(flag(names, row))))
            }
        }?;
    }
    group.close().map(drop)
}

fn write_column<Type: DataType>(
    mut writer: SerializedColumnWriter,
    cells: impl Iterator<Item = Option<Type::T>>,
) -> Result<()> {
    let mut is_present = Vec::new();
    let values: Vec<_> =
        cells.inspect(|cell| is_present.push(i16::from(cell.is_some()))).flatten().collect();
    writer.typed::<Type>().write_batch(&values, Some(&is_present), None)?;
    writer.close()
}
