//! Weights as their files' headers describe them.

mod gguf;
mod safetensors;
mod tally;

pub use tally::Stored;

use super::files::{Opened, Store, Unavailable, header_failure, is_lfs_pointer};
use super::json::Object;
use anyhow::{Result, anyhow, ensure};
use memhook_common::units;
use std::io::Read;

/// A large model has over a hundred shards, each a few round trips away.
const PARALLEL_READS: usize = 8;
const MAX_VALUES: u128 = 1 << 60;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Format {
    Safetensors,
    Gguf,
}

pub struct Tensor {
    name: String,
    dtype: String,
    shape: Vec<u64>,
    values: u128,
    bytes: u128,
}

struct Header {
    tensors: Vec<Tensor>,
    /// How long the file should be.
    file_bytes: u64,
    metadata: Object,
}

#[derive(Default)]
pub struct Headers {
    pub tensors: Vec<Tensor>,
    /// A GGUF file's.
    pub metadata: Object,
    pub file_sizes_bytes: Vec<u64>,
    pub warnings: Vec<String>,
}

impl Headers {
    pub fn read(store: &Store, files: &[String], format: Format) -> Result<Self> {
        let read_each = |files: &[String]| {
            files.iter().map(|file| read_one(store, file, format)).collect::<Result<Vec<_>>>()
        };
        let batches: Vec<_> = std::thread::scope(|scope| {
            let shares = files.chunks(files.len().div_ceil(PARALLEL_READS));
            let threads: Vec<_> =
                shares.map(|share| scope.spawn(move || read_each(share))).collect();
            threads
                .into_iter()
                .map(|thread| {
                    thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
                })
                .collect()
        });
        let mut all = Self::default();
        for batch in batches {
            for (header, warning) in batch? {
                all.file_sizes_bytes.push(header.file_bytes);
                all.tensors.extend(header.tensors);
                all.metadata.extend(header.metadata);
                all.warnings.extend(warning.filter(|_| all.warnings.is_empty()));
            }
        }
        let expected = all.metadata.get("split.tensors.count").and_then(|count| count.as_u64());
        ensure!(
            expected.is_none_or(|count| count <= all.tensors.len() as u64),
            "{}: is one part of a split model; keep all parts together, under their own names",
            store.name_of(&files[0])
        );
        Ok(all)
    }
}

fn read_one(store: &Store, file: &str, format: Format) -> Result<(Header, Option<String>)> {
    let Some(Opened { name, size_bytes, mut reader }) = store.open(file)? else {
        return Err(anyhow!(
            "{}: no such file; check the name, or download the whole model",
            store.name_of(file)
        ));
    };
    let mut first_bytes = [0; 8];
    reader.read_exact(&mut first_bytes).map_err(|error| header_failure(&name, error.into()))?;
    if is_lfs_pointer(&first_bytes) {
        return Err(Unavailable(format!(
            "{name}: is a Git LFS pointer, not the weights; run `git lfs pull`"
        ))
        .into());
    }
    let header = match format {
        Format::Safetensors => safetensors::read(first_bytes, &mut reader),
        Format::Gguf => gguf::read(first_bytes, &mut reader, size_bytes),
    };
    let mut header = header.map_err(|error| header_failure(&name, error))?;
    let warning =
        size_bytes.filter(|&size_bytes| size_bytes < header.file_bytes).map(|size_bytes| {
            let (has, whole) = (units::count(size_bytes), units::count(header.file_bytes));
            format!(
                "{name}: is cut short, at {has} of {whole} bytes; the figures are those of the \
            whole file"
            )
        });
    // It may end in padding.
    header.file_bytes = header.file_bytes.max(size_bytes.unwrap_or(0));
    Ok((header, warning))
}

fn value_count(name: &str, shape: &[u64]) -> Result<u128> {
    let values = shape.iter().fold(1u128, |values, &side| values.saturating_mul(side.into()));
    ensure!(values <= MAX_VALUES, "tensor {name} is impossibly large");
    Ok(values)
}
