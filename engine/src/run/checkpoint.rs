//! The file that stands for all that a bounded run has given up: a manifest, the state of a replay,
//! and the answers so far. Each is a section of its own, which only a question that needs it unpacks.

use super::{Manifest, Run};
use crate::log::{LogIndex, LogWriter, Storage};
use anyhow::{Context, Result, bail, ensure};
use memhook_format::header::{CHECKPOINT_EXTENSION, Ending, Field, HEADER_BYTES};
use memhook_format::note::Note;
use memhook_format::settings::file_name_part;
use serde::Serialize;
use serde::de::DeserializeOwned;
use std::io::{self, BufWriter, Cursor, Write};
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

/// The sections are the engine's own structures, field by field. A change to one of those needs a new
/// version, and a way to read the old one: the golden logs have a checkpoint of each.
const VERSION: u32 = 1;
const COMPRESSION_LEVEL: i32 = 1;

/// In the file's order, after the manifest.
#[derive(Clone, Copy)]
pub enum Section {
    Replay = 1,
    Measures,
    Growth,
    Sampled,
    Moments,
    Outline,
    StepRows,
}

pub struct Checkpoint {
    pub storage: Storage,
    /// The whole file, as it may be replaced at any time.
    pub bytes: Arc<[u8]>,
    pub(crate) manifest: Manifest,
    sections: Vec<Range<usize>>,
}

impl Checkpoint {
    pub(super) fn is_at(storage: &Storage) -> bool {
        storage.file_name().rsplit_once('.').is_some_and(|it| it.1 == CHECKPOINT_EXTENSION)
    }

    /// Where the one of this run is, or will be.
    pub(crate) fn path_for(run: &Run) -> Option<PathBuf> {
        let known = run.checkpoint.as_ref().and_then(|it| it.storage.own_file());
        let name = file_name_part(run.processes[0].info.tree.as_bytes());
        known
            .map(PathBuf::from)
            .or(Some(run.folder()?.join(format!("{name}.{CHECKPOINT_EXTENSION}"))))
    }

    /// By the file as it is now, which may be newer than the one that the run was opened with.
    pub(crate) fn present_whole_from_ns(run: &Run) -> u64 {
        let head =
            Self::path_for(run).and_then(|path| LogIndex::open_head(Storage::File(path)).ok());
        match head.as_ref().and_then(|head| head.notes.first()) {
            Some(Note::Checkpoint { whole_from_ns, .. }) => *whole_from_ns,
            _ => 0,
        }
    }

    /// Passes over files of other kinds.
    pub(super) fn open_each(storages: impl Iterator<Item = Storage>) -> Result<Vec<Self>> {
        let open = |storage: Storage| Self::open(&storage).with_context(|| storage.name());
        storages.filter(Self::is_at).map(open).collect()
    }

    fn open(storage: &Storage) -> Result<Self> {
        const DAMAGED: &str = "this checkpoint is damaged, and the run's events mean nothing without it; copy it again";
        let (file, mut bytes) = (storage.open()?, Vec::new());
        file.read(0, file.length_bytes()? as usize, &mut bytes)?;
        let bytes: Arc<[u8]> = bytes.into();
        let head =
            LogIndex::open_head(Storage::Memory { name: storage.name(), bytes: bytes.clone() })?;
        let Some(Note::Checkpoint { version, section_bytes, sections_crc, .. }) =
            head.notes.first()
        else {
            bail!(DAMAGED)
        };
        ensure!(*version <= VERSION, "this checkpoint is of a later release; upgrade memhook");
        let mut end = head.header.get(Field::CommittedBytes) as usize;
        ensure!(bytes.get(end..).map(crc32fast::hash) == Some(*sections_crc), DAMAGED);
        let mut next = |length: &u64| {
            let start = end;
            end = end.saturating_add(*length as usize);
            start..end
        };
        let sections: Vec<_> = section_bytes.iter().map(&mut next).collect();
        ensure!(end == bytes.len() && sections.len() > Section::StepRows as usize, DAMAGED);
        let manifest = serde_json::from_slice(&zstd::decode_all(&bytes[sections[0].clone()])?)?;
        Ok(Self { storage: storage.clone(), bytes, manifest, sections })
    }

    pub(crate) fn section<T: DeserializeOwned>(&self, section: Section) -> T {
        let plain = zstd::decode_all(&self.bytes[self.sections[section as usize].clone()]);
        let value = plain.ok().and_then(|plain| postcard::from_bytes(&plain).ok());
        value.expect("a checkpoint whose version and checksum are right can be read")
    }

    pub(crate) fn pack_section(value: &impl Serialize) -> Result<Vec<u8>> {
        let encoder = zstd::Encoder::new(Vec::new(), COMPRESSION_LEVEL)?;
        let buffered = postcard::to_io(value, BufWriter::with_capacity(64 << 10, encoder))?;
        Ok(buffered.into_inner().map_err(io::IntoInnerError::into_error)?.finish()?)
    }

    /// `sections` are packed, and in the order of `Section`.
    pub(crate) fn write(
        output: &mut impl Write,
        manifest: &Manifest,
        mut sections: Vec<Vec<u8>>,
    ) -> io::Result<()> {
        sections
            .insert(0, zstd::encode_all(&serde_json::to_vec(manifest)?[..], COMPRESSION_LEVEL)?);
        let mut crc = crc32fast::Hasher::new();
        sections.iter().for_each(|section| crc.update(section));
        let section_bytes = sections.iter().map(|section| section.len() as u64).collect();
        let note = Note::Checkpoint {
            version: VERSION,
            whole_from_ns: manifest.whole_from_ns,
            section_bytes,
            sections_crc: crc.finalize(),
        };
        let head = LogWriter::new(Cursor::new(Vec::with_capacity(HEADER_BYTES)), &note)?;
        output.write_all(&head.finish(Ending::Unknown, None)?.into_inner())?;
        sections.iter().try_for_each(|section| output.write_all(section))
    }

    /// Those of the processes that have been replayed to their end.
    pub(super) fn logs_without_files(&self) -> impl Iterator<Item = LogIndex> {
        self.manifest.processes.iter().filter_map(|member| {
            let (header, notes) = member.head.clone()?;
            let name = member.file_name.clone();
            let storage = match self.storage.folder() {
                Some(folder) => Storage::File(folder.join(name)),
                None => Storage::Memory { name, bytes: Arc::default() },
            };
            Some(LogIndex::without_file(storage, header, notes))
        })
    }
}
