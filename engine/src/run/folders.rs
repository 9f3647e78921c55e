//! Which folders hold a run. Ranks may each write to a subfolder, and so do separate runs.

use super::job::Job;
use super::{Ended, Process, family};
use crate::log::{LogIndex, Storage};
use memhook_common::{files, units};
use memhook_format::header::{CHECKPOINT_EXTENSION, FILE_EXTENSION, SAMPLES_EXTENSION};
use memhook_format::note::Note;
use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};

/// Enough for `job/rank0/memhook-logs/<run>`.
const MAX_DEPTH: usize = 3;
/// A short rank may end this long before a slow one starts.
const MAX_GAP_NS: u64 = 10_000_000_000;

fn has_log_extension(path: &Path) -> bool {
    let known = [FILE_EXTENSION, SAMPLES_EXTENSION, CHECKPOINT_EXTENSION];
    path.extension().is_some_and(|it| known.iter().any(|known| it == *known))
}

pub fn log_files(folder: &Path) -> std::io::Result<Vec<PathBuf>> {
    let mut files: Vec<_> = folder.read_dir()?.flatten().map(|entry| entry.path()).collect();
    files.retain(|path| has_log_extension(path) && path.is_file());
    files.sort();
    Ok(files)
}

/// What a folder's logs take on the disk.
pub fn disk_bytes(folder: &Path) -> u64 {
    log_files(folder).unwrap_or_default().iter().map(|file| files::disk_bytes(file)).sum()
}

/// The folders at or under `root` that hold logs, and how many each.
pub fn holding_logs(root: &Path) -> BTreeMap<PathBuf, usize> {
    let (mut found, mut waiting) = (BTreeMap::new(), vec![(root.to_owned(), 0)]);
    while let Some((folder, depth)) = waiting.pop() {
        for entry in folder.read_dir().into_iter().flatten().flatten() {
            let (path, is_hidden) =
                (entry.path(), entry.file_name().as_encoded_bytes().starts_with(b"."));
            if has_log_extension(&path) && path.is_file() {
                *found.entry(folder.clone()).or_default() += 1;
            } else if depth < MAX_DEPTH
                && !is_hidden
                && entry
                    .file_type()
                    .is_ok_and(|kind| kind.is_dir() || (kind.is_symlink() && depth == 0))
            {
                waiting.push((path, depth + 1));
            }
        }
    }
    found
}

/// The second in a default folder's name.
fn date_of(folder: &Path) -> Option<String> {
    Some(folder.file_name()?.to_string_lossy().split_once("Z-")?.0.into())
}

/// Default folders are named by the second in which they start. Their files settle a tie.
pub fn newest(folders: impl Iterator<Item = PathBuf>) -> Option<PathBuf> {
    let start = |folder: PathBuf| {
        let born = |path: &PathBuf| {
            path.metadata().and_then(|file| file.created().or(file.modified())).ok()
        };
        let first_file = log_files(&folder).ok()?.iter().filter_map(born).min()?;
        Some((date_of(&folder), first_file, folder))
    };
    let runs: Vec<_> = folders.filter_map(start).collect();
    let are_all_dated = runs.iter().all(|run| run.0.is_some());
    runs.into_iter()
        .max_by_key(|run| (run.0.clone().filter(|_| are_all_dated), run.1))
        .map(|run| run.2)
}

/// One folder's share of one run, as the logs' first notes describe it.
struct Share {
    folder: PathBuf,
    processes: Vec<Process>,
    job: Job,
    /// Only a folder's newest run is read.
    is_newest: bool,
}

impl Share {
    fn all_in(folder: &Path) -> Vec<Self> {
        let head = |file| {
            let log = LogIndex::open_head(Storage::File(file)).ok()?;
            let Some(Note::Process(info)) = log.notes.first().cloned() else { return None };
            Some(Process::new(*info, log))
        };
        let files = log_files(folder).unwrap_or_default();
        let runs = family::split_runs(files.into_iter().filter_map(head).collect(), &[]);
        let share = |(age, processes): (usize, Vec<Process>)| Self {
            folder: folder.into(),
            job: Job::of(&processes),
            processes,
            is_newest: age == 0,
        };
        runs.into_iter().rev().enumerate().map(share).collect()
    }

    /// Higher for folders that are closer in the tree, and then for starts that are closer in time.
    fn closeness(&self, other: &Self) -> (usize, Reverse<u64>) {
        let [ours, theirs] = [self, other].map(|share| share.folder.parent().into_iter().flatten());
        let [start, other_start] =
            [self, other].map(|share| family::start_unix_ns(&share.processes));
        (ours.zip(theirs).take_while(|(a, b)| a == b).count(), Reverse(start.abs_diff(other_start)))
    }
}

/// On the wall clock. The end of a process that was killed is not known.
fn lifetime_ns<'a>(processes: impl Iterator<Item = &'a Process> + Clone) -> RangeInclusive<u64> {
    let end_ns = |process: &Process| match process.ended() {
        Ended::CutOff(None) => u64::MAX,
        _ => family::end_unix_ns(process),
    };
    let start_ns = processes.clone().map(|process| process.info.start_unix_ns).min();
    start_ns.unwrap_or(0)..=processes.map(end_ns).max().unwrap_or(0)
}

fn belongs(share: &Share, job: &Job, job_ns: &RangeInclusive<u64>) -> bool {
    let share_ns = lifetime_ns(share.processes.iter());
    let gap_ns =
        share_ns.start().max(job_ns.start()).saturating_sub(*share_ns.end().min(job_ns.end()));
    let shares_id = job.shares_id_with(&share.job) && !job.clashes_with(&share.job);
    let is_other_host = job.hosts.is_disjoint(&share.job.hosts);
    (job.complements(&share.job) && (shares_id || gap_ns <= MAX_GAP_NS))
        || (shares_id && is_other_host && gap_ns == 0)
}

/// The folders of one run, among those under a root.
pub struct Search {
    pub root: PathBuf,
    pub chosen: Vec<PathBuf>,
    /// No further folder is taken in.
    pub is_closed: bool,
    /// The others, with how many logs each had when it was passed over.
    passed_over: BTreeMap<PathBuf, usize>,
}

impl Search {
    pub fn new(root: &Path, first: PathBuf) -> Self {
        Self {
            root: root.into(),
            chosen: vec![first],
            is_closed: false,
            passed_over: BTreeMap::new(),
        }
    }

    /// Chooses those of `folders` that hold more of the run that `known` are of; with none known, of
    /// the first folder's newest.
    pub fn extend(&mut self, known: &[Process], mut folders: BTreeMap<PathBuf, usize>) {
        folders.retain(|folder, count| {
            !self.chosen.contains(folder) && self.passed_over.get(folder) != Some(count)
        });
        if folders.is_empty() {
            return;
        }
        let mut others = Share::all_in(&self.chosen[0]).into_iter();
        let Some(first) = others.next() else { return };
        let mut others: Vec<_> =
            others.chain(folders.keys().flat_map(|folder| Share::all_in(folder))).collect();
        others.sort_by_key(|share| Reverse(share.closeness(&first)));
        let mut members: Vec<_> = known.iter().chain(&first.processes).collect();
        let (mut job, mut job_ns) =
            (Job::of(members.iter().copied()), lifetime_ns(members.iter().copied()));
        for share in others.iter().filter(|share| share.is_newest) {
            // An earlier job with more ranks has left some that this one lacks.
            let is_of_another = || {
                let is_rival = |rival: &&Share| {
                    !rival.job.ranks.is_disjoint(&first.job.ranks)
                        && rival.job.complements(&share.job)
                };
                others
                    .iter()
                    .filter(is_rival)
                    .any(|rival| share.closeness(rival) > share.closeness(&first))
            };
            if !job.trees.is_disjoint(&share.job.trees)
                || (belongs(share, &job, &job_ns) && !is_of_another())
            {
                members.extend(&share.processes);
                job.add(&share.processes);
                job_ns = lifetime_ns(members.iter().copied());
                folders.remove(&share.folder);
                self.passed_over.remove(&share.folder);
                self.chosen.push(share.folder.clone());
            }
        }
        self.passed_over.append(&mut folders);
    }

    /// Default folders are runs of their own, and nobody expects them to be read together.
    pub fn warning(&self) -> Option<String> {
        let mut left_out = self.passed_over.keys().filter(|folder| date_of(folder).is_none());
        let (first, more_count) = (left_out.next()?.display(), left_out.count());
        let more = match more_count {
            0 => String::new(),
            count => format!(" and {}", units::counted(count, "more folder", "more folders")),
        };
        Some(format!(
            "left out {first}{more}, whose logs are not of the same job as those in {}",
            self.chosen[0].display()
        ))
    }
}
