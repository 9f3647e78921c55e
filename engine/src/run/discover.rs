//! From the path that the user gave to opened files.

use super::copies;
use super::folders::{self, Search, log_files};
use crate::log::{LogError, LogIndex, Storage};
use anyhow::{Context, Result, anyhow, bail};
use memhook_format::header::{FILE_EXTENSION, Field};
use memhook_format::note::Note;
use memhook_format::settings::DEFAULT_PARENT_FOLDER;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

const HOW_TO_RECORD: &str = "record one with `memhook run -- COMMAND`";

#[derive(Default)]
pub struct Found {
    pub logs: Vec<LogIndex>,
    /// Why each file that cannot be read was passed over.
    pub unreadable: Vec<String>,
    pub warnings: Vec<String>,
    /// Where the logs were looked for, unless a file was named.
    pub search: Option<Search>,
}

pub fn newest_run_folder() -> Result<PathBuf> {
    folders::newest(folders::holding_logs(Path::new(DEFAULT_PARENT_FOLDER)).into_keys())
        .with_context(|| {
            format!("{DEFAULT_PARENT_FOLDER}/: no run here; give a log's path, or {HOW_TO_RECORD}")
        })
}

pub fn open(path: &Path) -> Result<Found> {
    let shown = path.display();
    let kind = path.metadata().map_err(|error| {
        anyhow!("{shown}: {}; check the path, or {HOW_TO_RECORD}", error.kind())
    })?;
    if kind.is_file() {
        return open_file(path);
    }
    if !kind.is_dir() {
        bail!("{shown}: this is neither a file nor a folder; save the log to a file first");
    }
    let own_files = log_files(path).with_context(|| shown.to_string())?;
    let all = folders::holding_logs(path);
    let first =
        if own_files.is_empty() { folders::newest(all.keys().cloned()) } else { Some(path.into()) };
    let first = first
        .with_context(|| format!("{shown}: no .{FILE_EXTENSION} file here; {HOW_TO_RECORD}"))?;
    let mut search = Search::new(path, first);
    search.extend(&[], all);
    let mut found = open_folders(&search.chosen)?;
    found.warnings.extend(search.warning());
    Ok(Found { search: Some(search), ..found })
}

pub fn open_folders(folders: &[PathBuf]) -> Result<Found> {
    let files = folders.iter().flat_map(|folder| log_files(folder).unwrap_or_default());
    let mut found = open_all(files.map(Storage::File).collect())?;
    found.warnings = copies::drop_copies(&mut found.logs);
    // A pack that was saved beside its logs would count them twice.
    let is_pack = |log: &LogIndex| matches!(log.notes.first(), Some(Note::Pack { .. }));
    match found.logs.iter().all(is_pack).then(|| found.logs.pop()).flatten() {
        Some(pack) => unpack(pack),
        None => {
            found.logs.retain(|log| !is_pack(log));
            Ok(found)
        }
    }
}

fn open_file(path: &Path) -> Result<Found> {
    let name = || path.display().to_string();
    match LogIndex::open(Storage::File(path.into())) {
        Err(LogError::Foreign) => {
            Ok(Found { logs: crate::import::open(path).with_context(name)?, ..Found::default() })
        }
        log => unpack(log.with_context(name)?),
    }
}

/// A pack gives its members too.
fn unpack(log: LogIndex) -> Result<Found> {
    let (Some(Note::Pack { members }), Some(path)) = (log.notes.first(), log.storage.own_file())
    else {
        return Ok(Found { logs: vec![log], ..Found::default() });
    };
    let mut end = log.header.get(Field::CommittedBytes);
    let parts = members.iter().map(|member| {
        let start = end;
        end = end.saturating_add(member.length_bytes);
        Storage::Part {
            path: path.into(),
            name: member.name.clone(),
            start,
            length_bytes: member.length_bytes,
        }
    });
    let mut found = open_all(parts.collect())?;
    found.logs.push(log);
    Ok(found)
}

/// Opens logs in parallel. It is an error only if none opens, or if one is from a later release.
fn open_all(storages: Vec<Storage>) -> Result<Found> {
    let (waiting, opened) = (Mutex::new(storages.iter().enumerate()), Mutex::new(Vec::new()));
    let next = || waiting.lock().ok()?.next();
    std::thread::scope(|scope| {
        for _ in 0..memhook_common::worker_count().min(storages.len()) {
            scope.spawn(|| {
                while let Some((position, storage)) = next() {
                    let log = LogIndex::open(storage.clone());
                    opened.lock().expect("no worker panics").push((position, log));
                }
            });
        }
    });
    let mut opened = opened.into_inner().expect("no worker panics");
    opened.sort_by_key(|(position, _)| *position);
    let mut found = Found::default();
    for (position, log) in opened {
        match log {
            Ok(log) => found.logs.push(log),
            Err(error @ LogError::Newer(_)) => bail!("{}: {error}", storages[position].name()),
            Err(error) => found.unreadable.push(format!("{}: {error}", storages[position].name())),
        }
    }
    match found.unreadable.first() {
        Some(first) if found.logs.is_empty() => bail!("{first}"),
        _ => Ok(found),
    }
}
