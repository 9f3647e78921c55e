//! From the path that the user gave to opened files.

use crate::log::{LogError, LogIndex, Storage};
use anyhow::{Context, Result, anyhow, bail};
use memhook_format::header::{FILE_EXTENSION, Field, SAMPLES_EXTENSION};
use memhook_format::note::Note;
use memhook_format::settings::DEFAULT_PARENT_FOLDER;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

const HOW_TO_RECORD: &str = "record one with `memhook run -- COMMAND`";

#[derive(Default)]
pub struct Found {
    pub logs: Vec<LogIndex>,
    /// One for each file that was passed over.
    pub warnings: Vec<String>,
}

pub fn log_files(folder: &Path) -> std::io::Result<Vec<PathBuf>> {
    let mut files: Vec<_> = folder.read_dir()?.flatten().map(|entry| entry.path()).collect();
    files.retain(|path| {
        path.extension()
            .is_some_and(|extension| extension == FILE_EXTENSION || extension == SAMPLES_EXTENSION)
            && path.is_file()
    });
    files.sort();
    Ok(files)
}

pub fn newest_run_folder() -> Result<PathBuf> {
    newest_under(Path::new(DEFAULT_PARENT_FOLDER)).with_context(|| {
        format!("{DEFAULT_PARENT_FOLDER}/: no run here; give a log's path, or {HOW_TO_RECORD}")
    })
}

/// Folders are named by the second in which they start. Their files settle a tie.
fn newest_under(parent: &Path) -> Option<PathBuf> {
    let start = |folder: PathBuf| {
        let born = |path: &PathBuf| {
            path.metadata().and_then(|file| file.created().or(file.modified())).ok()
        };
        let first_file = log_files(&folder).ok()?.iter().filter_map(born).min()?;
        let second = folder
            .file_name()?
            .to_string_lossy()
            .split_once("Z-")
            .map(|(second, _)| second.to_owned());
        Some((second, first_file, folder))
    };
    let runs: Vec<_> =
        parent.read_dir().ok()?.flatten().filter_map(|entry| start(entry.path())).collect();
    let are_all_dated = runs.iter().all(|run| run.0.is_some());
    runs.into_iter()
        .max_by_key(|run| (run.0.clone().filter(|_| are_all_dated), run.1))
        .map(|run| run.2)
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
    let files = log_files(path).with_context(|| shown.to_string())?;
    if files.is_empty() {
        let inner = newest_under(path)
            .with_context(|| format!("{shown}: no .{FILE_EXTENSION} file here; {HOW_TO_RECORD}"))?;
        return open(&inner);
    }
    let mut found = open_all(files.into_iter().map(Storage::File).collect())?;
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
            Ok(Found { logs: crate::import::open(path).with_context(name)?, warnings: Vec::new() })
        }
        log => unpack(log.with_context(name)?),
    }
}

/// A pack gives its members too.
fn unpack(log: LogIndex) -> Result<Found> {
    let (Some(Note::Pack { members }), Some(path)) = (log.notes.first(), log.storage.own_file())
    else {
        return Ok(Found { logs: vec![log], warnings: Vec::new() });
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
        for _ in 0..crate::system::worker_count().min(storages.len()) {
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
            Err(error) => found.warnings.push(format!("{}: {error}", storages[position].name())),
        }
    }
    match found.warnings.first() {
        Some(first) if found.logs.is_empty() => bail!("{first}"),
        _ => Ok(found),
    }
}
