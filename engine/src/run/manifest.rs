//! Which processes a checkpoint is of, and what is gone from each of their files.

use super::{Process, Run, family};
use crate::log::{GivenUp, LogError, LogIndex, Storage};
use anyhow::{Context, Result};
use memhook_format::header::Header;
use memhook_format::note::Note;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};

/// A process's log is known by its pid and start, since its file's name may come again. A sampler's
/// file is known by its name.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum LogIdentity {
    Process(u32, u64),
    Sampler(String),
}

impl LogIdentity {
    pub fn of(log: &LogIndex) -> Self {
        match log.notes.first() {
            Some(Note::Process(info)) => Self::Process(info.pid, info.start_monotonic_ns),
            _ => Self::Sampler(log.storage.file_name()),
        }
    }
}

#[derive(Serialize, Deserialize)]
pub struct Member {
    identity: LogIdentity,
    pub file_name: String,
    start_ns: u64,
    /// Once its file is gone.
    pub head: Option<(Header, Vec<Note>)>,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Manifest {
    pub whole_from_ns: u64,
    pub folded_count: u64,
    pub trees: BTreeSet<String>,
    /// In the order of their ids.
    pub processes: Vec<Member>,
    /// For each file that the checkpoint goes on in.
    pub given_up: Vec<(LogIdentity, GivenUp)>,
    /// The files that are deleted once it is written. A kill may leave some.
    pub spent: BTreeSet<LogIdentity>,
}

impl Manifest {
    pub fn of(
        run: &Run,
        whole_from_ns: u64,
        folded_count: u64,
        spent: BTreeSet<LogIdentity>,
    ) -> Self {
        let member = |Process { log, start_ns, .. }: &Process| Member {
            identity: LogIdentity::of(log),
            file_name: log.storage.file_name(),
            start_ns: *start_ns,
            head: log.has_no_file.then(|| (log.header.clone(), log.notes.clone())),
        };
        Self {
            whole_from_ns,
            folded_count,
            trees: run.processes.iter().map(|process| process.info.tree.clone()).collect(),
            processes: run.processes.iter().map(member).collect(),
            given_up: run.logs().map(|log| (LogIdentity::of(log), log.given_up.clone())).collect(),
            spent,
        }
    }

    pub(super) fn goes_on_in(&self, log: &LogIndex) -> bool {
        self.given_up.iter().any(|it| it.0 == LogIdentity::of(log))
    }

    pub fn has_spent(&self, log: &LogIndex) -> bool {
        self.spent.contains(&LogIdentity::of(log))
    }

    /// Gives its own processes their ids and times of old. Any others follow.
    pub(super) fn place(&self, processes: Vec<Process>) -> Result<Vec<Process>> {
        let by_identity = processes.into_iter().map(|it| (LogIdentity::of(&it.log), it));
        let mut waiting: BTreeMap<_, _> = by_identity.collect();
        let mut take = |Member { identity, file_name, start_ns, .. }: &Member| {
            let process = waiting.remove(identity).with_context(|| {
                format!("{file_name} is missing or cannot be read, and the run's checkpoint goes on in it")
            })?;
            Ok(Process { start_ns: *start_ns, ..process })
        };
        let mut placed = self.processes.iter().map(&mut take).collect::<Result<Vec<_>>>()?;
        let mut later: Vec<_> = waiting.into_values().collect();
        later.iter_mut().for_each(|it| it.start_ns = family::start_ns_beside(&placed, &it.info));
        later.sort_by_key(|process| (process.start_ns, process.info.pid));
        placed.append(&mut later);
        Ok(placed)
    }
}

/// `None` for a file that one of the checkpoints has replaced.
pub(super) fn open_log(
    manifests: &[&Manifest],
    storage: &Storage,
    copies_payloads: bool,
) -> Result<Option<LogIndex>, LogError> {
    let mut given_up = None;
    if !manifests.is_empty() {
        let head = LogIndex::open_head(storage.clone())?;
        if manifests.iter().any(|manifest| manifest.has_spent(&head)) {
            return Ok(None);
        }
        let (identity, mut all) =
            (LogIdentity::of(&head), manifests.iter().flat_map(|it| &it.given_up));
        given_up = all.find(|it| it.0 == identity).map(|(_, given_up)| match storage {
            // A pack has its logs without their holes.
            Storage::Part { .. } => GivenUp::default(),
            _ => given_up.clone(),
        });
    }
    LogIndex::open_around(storage.clone(), given_up, copies_payloads).map(Some)
}
