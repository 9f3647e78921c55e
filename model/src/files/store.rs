//! A model's files: in a folder, on the hub, or in the hub's local cache with the rest on the hub.

use super::hub::{Hub, Unavailable};
use super::opened::{MAX_TEXT_BYTES, Opened};
use anyhow::{Context, Result, ensure};
use std::fs::File;
use std::io::{self, Read};
use std::path::PathBuf;

pub struct Store {
    pub folder: Option<PathBuf>,
    pub hub: Option<Hub>,
}

impl Store {
    pub fn local_path(&self, file: &str) -> Option<PathBuf> {
        Some(self.folder.as_ref()?.join(file)).filter(|path| path.exists())
    }

    pub fn name_of(&self, file: &str) -> String {
        match (self.local_path(file), &self.hub) {
            (None, Some(hub)) => hub.name_of(file),
            _ => self.folder.clone().unwrap_or_default().join(file).display().to_string(),
        }
    }

    pub fn open(&self, file: &str) -> Result<Option<Opened<'_>>> {
        match (self.local_path(file), &self.hub) {
            (Some(path), _) => {
                let name = self.name_of(file);
                let file = File::open(path).with_context(|| format!("{name}: cannot be read"))?;
                let size_bytes =
                    file.metadata().ok().filter(|about| about.is_file()).map(|about| about.len());
                Ok(Some(Opened { name, size_bytes, reader: Box::new(file) }))
            }
            (None, Some(hub)) => Ok(hub.open(file)?),
            (None, None) => Ok(None),
        }
    }

    pub fn read(&self, file: &str) -> Result<Option<Vec<u8>>> {
        if let (None, Some(hub)) = (self.local_path(file), &self.hub) {
            return Ok(hub.read(file)?);
        }
        let Some(Opened { name, size_bytes, reader }) = self.open(file)? else { return Ok(None) };
        ensure!(
            size_bytes.unwrap_or(0) <= MAX_TEXT_BYTES,
            "{name}: too large for a config; give a config.json, a .safetensors or .gguf file, \
             or their folder"
        );
        let mut bytes = Vec::new();
        reader
            .take(MAX_TEXT_BYTES)
            .read_to_end(&mut bytes)
            .with_context(|| format!("{name}: cannot be read"))?;
        Ok(Some(bytes))
    }

    pub fn list_local(&self) -> Vec<String> {
        let entries =
            self.folder.iter().flat_map(|folder| folder.join(".").read_dir()).flatten().flatten();
        let mut names: Vec<_> =
            entries.filter_map(|entry| entry.file_name().into_string().ok()).collect();
        names.retain(|name| !name.starts_with('.'));
        names.sort();
        names
    }
}

/// Says what a failure to read the header of the file `name` means.
pub fn header_failure(name: &str, error: anyhow::Error) -> anyhow::Error {
    let io_error = error.downcast_ref::<io::Error>();
    if let Some(Unavailable(cause)) = io_error.and_then(|error| error.get_ref()?.downcast_ref()) {
        return Unavailable(cause.clone()).into();
    }
    let cause = match io_error.map(io::Error::kind) {
        Some(io::ErrorKind::UnexpectedEof) => "the file ends inside it".into(),
        Some(_) => return error.context(format!("{name}: cannot be read")),
        None => error.to_string(),
    };
    anyhow::anyhow!("{name}: damaged header: {cause}; download the file again")
}

/// What a clone without Git LFS leaves in place of each large file.
pub fn is_lfs_pointer(first_bytes: &[u8; 8]) -> bool {
    first_bytes == b"version "
}
