//! Where a log's bytes are. Files are opened for each use, so any number of logs needs few descriptors.

use memhook_common::files;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

#[derive(Clone)]
pub enum Storage {
    File(PathBuf),
    /// A member of a pack.
    Part {
        path: PathBuf,
        name: String,
        start: u64,
        length_bytes: u64,
    },
    /// An imported trace.
    Memory {
        name: String,
        bytes: Arc<[u8]>,
    },
}

pub enum Opened<'a> {
    File { file: File, start: u64, limit_bytes: u64 },
    Memory(&'a [u8]),
}

impl Storage {
    /// For messages.
    pub fn name(&self) -> String {
        match self {
            Self::File(path) => path.display().to_string(),
            Self::Part { path, name, .. } => format!("{name} in {}", path.display()),
            Self::Memory { name, .. } => name.clone(),
        }
    }

    /// Without its folder, or its pack.
    pub fn file_name(&self) -> String {
        match self {
            Self::File(path) => path.file_name().unwrap_or_default().to_string_lossy().into(),
            Self::Part { name, .. } | Self::Memory { name, .. } => name.clone(),
        }
    }

    /// The file that is this log and nothing else.
    pub fn own_file(&self) -> Option<&Path> {
        if let Self::File(path) = self { Some(path) } else { None }
    }

    /// Where that file is.
    pub fn folder(&self) -> Option<&Path> {
        self.own_file()?.parent()
    }

    pub fn open(&self) -> io::Result<Opened<'_>> {
        Ok(match self {
            Self::File(path) => {
                Opened::File { file: File::open(path)?, start: 0, limit_bytes: u64::MAX }
            }
            Self::Part { path, start, length_bytes, .. } => {
                Opened::File { file: File::open(path)?, start: *start, limit_bytes: *length_bytes }
            }
            Self::Memory { bytes, .. } => Opened::Memory(bytes),
        })
    }
}

impl Opened<'_> {
    pub fn length_bytes(&self) -> io::Result<u64> {
        Ok(match self {
            Self::File { file, start, limit_bytes } => {
                file.metadata()?.len().saturating_sub(*start).min(*limit_bytes)
            }
            Self::Memory(bytes) => bytes.len() as u64,
        })
    }

    pub fn is_being_written(&self) -> bool {
        matches!(self, Self::File { file, start: 0, .. } if files::is_being_written(file))
    }

    /// Replaces `buffer` by up to `length` bytes from `offset`; fewer only at the end of the log.
    pub fn read(&self, offset: u64, length: usize, buffer: &mut Vec<u8>) -> io::Result<()> {
        match self {
            Self::File { file, start, limit_bytes } => {
                buffer.resize(limit_bytes.saturating_sub(offset).min(length as u64) as usize, 0);
                let mut filled = 0;
                while filled < buffer.len() {
                    match file.read_at(
                        &mut buffer[filled..],
                        start.saturating_add(offset + filled as u64),
                    )? {
                        0 => buffer.truncate(filled),
                        count => filled += count,
                    }
                }
            }
            Self::Memory(bytes) => {
                let rest = bytes.get(offset as usize..).unwrap_or_default();
                buffer.clear();
                buffer.extend(&rest[..length.min(rest.len())]);
            }
        }
        Ok(())
    }
}
