//! From the path that the user gave to opened files.

use super::folders::{self, Search, log_files};
use super::locks::{self, ReadersLock};
use super::{Checkpoint, copies, manifest};
use crate::log::{LogError, LogIndex, Storage};
use anyhow::{Context, Result, anyhow, bail};
use memhook_format::header::{FILE_EXTENSION, Field};
use memhook_format::note::Note;
use memhook_format::settings::DEFAULT_PARENT_FOLDER;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

const HOW_TO_RECORD: &str = "record one with `memhook run -- COMMAND`";
const MAX_COPIED_BYTES: u64 = 64 << 20;

#[derive(Default)]
pub struct Found {
    pub logs: Vec<LogIndex>,
    pub checkpoints: Vec<Checkpoint>,
    pub lock: Option<ReadersLock>,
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
    // A checkpoint stands for the past of its own folder alone.
    let mut left_out = None;
    if let Some(bounded) = search.chosen.iter().find(|it| is_bounded(it)).cloned() {
        left_out = (search.chosen.len() > 1).then(|| format!("only {} is read, as each folder of this job was bounded by itself; give another, or record all ranks into one", bounded.display()));
        (search.chosen, search.is_closed) = (vec![bounded], true);
    }
    let mut found = open_folders(&search.chosen, true)?;
    found.warnings.extend(search.warning().into_iter().chain(left_out));
    Ok(Found { search: Some(search), ..found })
}

fn is_bounded(folder: &Path) -> bool {
    locks::has_keeper(folder)
        || log_files(folder)
            .unwrap_or_default()
            .into_iter()
            .any(|it| Checkpoint::is_at(&Storage::File(it)))
}

/// For its follower, which takes in no other folder.
pub fn open_alone(folder: &Path) -> Result<Found> {
    let mut search = Search::new(folder, folder.into());
    search.is_closed = true;
    let found = open_folders(&search.chosen, false)?;
    Ok(Found { search: Some(search), ..found })
}

fn open_folders(folders: &[PathBuf], is_reader: bool) -> Result<Found> {
    let lock = folders.first().filter(|_| is_reader).and_then(|it| ReadersLock::take(it));
    let files = || folders.iter().flat_map(|folder| log_files(folder).unwrap_or_default());
    // What fits in memory is copied there, so that the follower need not wait for the answer.
    let copies_payloads = lock.is_some()
        && locks::has_keeper(&folders[0])
        && folders::disk_bytes(&folders[0]) <= MAX_COPIED_BYTES;
    // A checkpoint may name logs that were made just before it, so they are listed after it is read.
    let checkpoints = Checkpoint::open_each(files().map(Storage::File))?;
    let mut found = open_all(files().map(Storage::File).collect(), checkpoints, copies_payloads)?;
    found.lock = lock.filter(|_| !copies_payloads);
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
    match LogIndex::open_if_whole(Storage::File(path.into())) {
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
    let parts: Vec<_> = parts.collect();
    let checkpoints = Checkpoint::open_each(parts.iter().cloned())?;
    let mut found = open_all(parts, checkpoints, false)?;
    found.logs.push(log);
    Ok(found)
}

/// Opens logs in parallel. It is an error only if none opens, or if one is from a later release.
fn open_all(
    mut storages: Vec<Storage>,
    checkpoints: Vec<Checkpoint>,
    copies_payloads: bool,
) -> Result<Found> {
    storages.retain(|storage| !Checkpoint::is_at(storage));
    let manifests: Vec<_> = checkpoints.iter().map(|it| &it.manifest).collect();
    let (waiting, opened) = (Mutex::new(storages.iter().enumerate()), Mutex::new(Vec::new()));
    let next = || waiting.lock().ok()?.next();
    std::thread::scope(|scope| {
        for _ in 0..memhook_common::worker_count().min(storages.len()) {
            scope.spawn(|| {
                while let Some((position, storage)) = next() {
                    let log = manifest::open_log(&manifests, storage, copies_payloads).transpose();
                    opened.lock().expect("no worker panics").extend(log.map(|it| (position, it)));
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
            Err(error @ (LogError::Newer(_) | LogError::WithoutCheckpoint)) => {
                bail!("{}: {error}", storages[position].name())
            }
            Err(error) => found.unreadable.push(format!("{}: {error}", storages[position].name())),
        }
    }
    match found.unreadable.first() {
        Some(first) if found.logs.is_empty() => bail!("{first}"),
        _ => Ok(Found { checkpoints, ..found }),
    }
}
