//! Other tools' traces. Each becomes a log in memory, which is then read like a recording.

mod tensorflow;
mod torch;
mod trace;

use crate::log::{LogIndex, Storage};
use anyhow::{Result, bail};
use std::io::Read;
use std::path::Path;

/// Enough to tell a file's kind, so that a large foreign one is not read whole.
const HEAD_BYTES: u64 = 64 << 10;

const COMPRESSED: [(&[u8], &str); 5] = [
    (b"\x1f\x8b", "gzip"),
    (b"\x28\xb5\x2f\xfd", "zstd"),
    (b"\xfd7zXZ", "xz"),
    (b"BZh", "bzip2"),
    (b"PK\x03\x04", "zip"),
];

/// Gives one log for each process that the trace covers.
pub fn open(path: &Path) -> Result<Vec<LogIndex>> {
    let (mut file, mut bytes) = (std::fs::File::open(path)?, Vec::new());
    file.by_ref().take(HEAD_BYTES).read_to_end(&mut bytes)?;
    let read = if torch::is_pickle(&bytes) {
        torch::read
    } else if tensorflow::is_run_metadata(&bytes) {
        tensorflow::read
    } else if let Some((_, tool)) = COMPRESSED.iter().find(|kind| bytes.starts_with(kind.0)) {
        bail!("this is not a memhook log but a {tool} file; if it holds a trace, unpack it first")
    } else {
        bail!(
            "this is not a memhook log, a PyTorch memory snapshot or a TensorFlow RunMetadata; \
             give one of those, or the folder that holds a run's .memhook files"
        )
    };
    file.read_to_end(&mut bytes)?;
    let name = path.display().to_string();
    let to_log = |trace: trace::Trace| {
        let bytes = trace.into_log(&name)?.into();
        Ok(LogIndex::open(Storage::Memory { name: name.clone(), bytes })?)
    };
    read(&bytes)?.into_iter().map(to_log).collect()
}
