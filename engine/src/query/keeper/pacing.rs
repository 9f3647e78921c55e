//! Decides from the folder's size when to replay, how far, and when to write a checkpoint.

use super::Keeping;
use crate::run::{Ended, KeeperLocks, Process, disk_bytes, end_unix_ns};
use anyhow::{Context, Result};
use memhook_common::files;
use std::path::{Path, PathBuf};
use std::time::Duration;

/// The replay stays at least this far behind, so that all processes' events have reached their logs.
const MIN_LAG_NS: u64 = 10_000_000;
/// How long a process that has marked its end may hold the replay up while it closes its log.
const CLOSING_NS: u64 = 700_000_000;
const TRIES_FOR_READERS: usize = 25;
const MILLISECOND_NS: u64 = 1_000_000;
/// About the most that a program can log.
const FASTEST_BYTES_PER_SECOND: f64 = 200e6;
/// With more, workers are folded even if the checkpoint is small.
const MAX_LISTED_PROCESSES: usize = 1024;

/// Why the folder has grown beyond one and a half times its bound.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Overrun {
    /// The live blocks, the answers and the threads' journals alone take so much.
    LiveSet,
    Behind,
    Reader,
}

#[derive(Default)]
pub struct Worked {
    pub overrun: Option<Overrun>,
    /// `work` should be called again at once.
    pub has_more: bool,
}

pub struct Keeper {
    folder: PathBuf,
    tree: Option<String>,
    keep_bytes: u64,
    /// From when the folder has a log.
    locks: Option<KeeperLocks>,
    keeping: Option<Keeping>,
    /// The size of the folder's logs when it was last worked on.
    seen_bytes: Option<u64>,
}

/// The run's files.
struct Usage {
    total_bytes: u64,
    checkpoint_bytes: u64,
    replayed_bytes: u64,
    unread_bytes: u64,
}

impl Usage {
    /// What no checkpoint can give up.
    fn fixed_bytes(&self) -> u64 {
        self.total_bytes.saturating_sub(self.replayed_bytes + self.unread_bytes)
    }

    /// For a moment there are two checkpoints, so room is left for the second.
    fn full_bytes(&self, keep_bytes: u64) -> u64 {
        keep_bytes
            .saturating_sub(self.checkpoint_bytes)
            .clamp(keep_bytes / 10 * 7, keep_bytes / 10 * 9)
    }

    /// How much is left unread, for the recent past.
    fn recent_bytes(&self, keep_bytes: u64) -> u64 {
        (self.full_bytes(keep_bytes).saturating_sub(self.fixed_bytes()) / 2).max(keep_bytes / 8)
    }

    /// A checkpoint costs in proportion to its size, and must give up enough to be worth that.
    fn is_checkpoint_due(&self, keep_bytes: u64) -> bool {
        self.total_bytes >= self.full_bytes(keep_bytes)
            && self.replayed_bytes >= (keep_bytes / 8).max(self.checkpoint_bytes / 2)
    }
}

impl Keeper {
    /// With a `tree`, it keeps the run of that process tree, and else the folder's newest.
    pub fn new(folder: &Path, tree: Option<&str>, keep_bytes: u64) -> Self {
        let (folder, tree) = (folder.into(), tree.map(String::from));
        Self { folder, tree, keep_bytes, locks: None, keeping: None, seen_bytes: None }
    }

    /// How often to ask `is_due`.
    pub fn interval(&self) -> Duration {
        Duration::from_secs_f64(
            (self.keep_bytes as f64 / 8.0 / FASTEST_BYTES_PER_SECOND).clamp(0.004, 0.25),
        )
    }

    /// Whether `work` may have something to do. This only looks at the files' sizes.
    pub fn is_due(&self, has_program_ended: bool) -> bool {
        let bytes = disk_bytes(&self.folder);
        let has_grown =
            self.seen_bytes.is_none_or(|seen| bytes.abs_diff(seen) >= self.keep_bytes / 16);
        (bytes > 0 && self.locks.is_none())
            || (bytes > self.keep_bytes / 4 && (has_grown || has_program_ended))
    }

    /// Goes as far as one checkpoint. It does nothing while another follower has the folder. After an
    /// error, the next call starts from the checkpoint on disk.
    pub fn work(&mut self) -> Result<Worked> {
        let locks = match &self.locks {
            Some(locks) => locks,
            None => self
                .locks
                .insert(KeeperLocks::open(&self.folder).context("cannot write in the folder")?),
        };
        let bytes = disk_bytes(&self.folder);
        if !locks.take_over().context("cannot lock the folder")? || bytes <= self.keep_bytes / 4 {
            return Ok(Worked::default());
        }
        let mut keeping = match self.keeping.take() {
            Some(mut keeping) => keeping.refresh().map(|()| keeping)?,
            None => Keeping::open(&self.folder, self.tree.as_deref(), self.keep_bytes)?,
        };
        self.seen_bytes = None;
        let worked = self.work_on(&mut keeping, bytes)?;
        self.keeping = Some(keeping);
        Ok(worked)
    }

    fn work_on(&mut self, keeping: &mut Keeping, folder_bytes: u64) -> Result<Worked> {
        let (keep_bytes, most_bytes) = (self.keep_bytes, self.keep_bytes / 2 * 3);
        if !self.pay(keeping)? {
            let overrun = (self.usage(keeping).total_bytes > most_bytes).then_some(Overrun::Reader);
            return Ok(Worked { overrun, has_more: true });
        }
        let (limit_ns, mut usage) = (limit_ns(keeping), self.usage(keeping));
        // Far behind, it makes checkpoints on its way.
        let stage_bytes = keep_bytes.max(2 * usage.checkpoint_bytes).max(usage.unread_bytes / 4);
        while usage.unread_bytes > usage.recent_bytes(keep_bytes)
            && usage.replayed_bytes < stage_bytes
        {
            // Only a replay knows times, so it goes by small parts of the time that is left.
            let next_ns = keeping.replay.next_time_ns().unwrap_or(keeping.reached_ns);
            let until_ns = (next_ns + limit_ns.saturating_sub(next_ns) / 16 + 1)
                .next_multiple_of(MILLISECOND_NS);
            if until_ns > limit_ns {
                break;
            }
            keeping.advance_to(until_ns);
            usage = self.usage(keeping);
        }
        if !usage.is_checkpoint_due(keep_bytes) {
            self.seen_bytes = Some(folder_bytes);
            let overrun = (usage.fixed_bytes() > most_bytes).then_some(Overrun::LiveSet);
            return Ok(Worked { overrun, has_more: false });
        }
        let is_crowded = usage.checkpoint_bytes > keep_bytes / 8
            || keeping.run().processes.len() > MAX_LISTED_PROCESSES;
        let checkpoint_bytes =
            keeping.write_checkpoint(is_crowded).context("cannot write a checkpoint")?;
        let highest_bytes = self.usage(keeping).total_bytes + usage.checkpoint_bytes;
        self.pay(keeping)?;
        let least_bytes = usage.fixed_bytes() - usage.checkpoint_bytes.min(usage.fixed_bytes())
            + 2 * checkpoint_bytes;
        let reason = if least_bytes > keep_bytes { Overrun::LiveSet } else { Overrun::Behind };
        Ok(Worked { overrun: (highest_bytes > most_bytes).then_some(reason), has_more: true })
    }

    /// False if readers are in the way.
    fn pay(&self, keeping: &mut Keeping) -> Result<bool> {
        let Some(locks) = self.locks.as_ref().filter(|_| !keeping.debt.is_paid()) else {
            return Ok(true);
        };
        for _ in 0..TRIES_FOR_READERS {
            if let Some(paid) = locks.without_readers(|| keeping.give_up_events())? {
                return paid
                    .map(|()| true)
                    .context("cannot make holes in the logs, as this file system may have none");
            }
            std::thread::sleep(Duration::from_millis(1));
        }
        Ok(false)
    }

    fn usage(&self, keeping: &Keeping) -> Usage {
        let (run, outcomes) = (keeping.run(), &keeping.replay.so_far().outcomes);
        let checkpoint_bytes = files::disk_bytes(&keeping.checkpoint_path);
        let owed_bytes: u64 = keeping.debt.spent_files().map(files::disk_bytes).sum();
        let mut usage = Usage {
            total_bytes: checkpoint_bytes + owed_bytes,
            checkpoint_bytes,
            replayed_bytes: 0,
            unread_bytes: 0,
        };
        let of_processes = run
            .processes
            .iter()
            .enumerate()
            .map(|(id, it)| (&*it.log, outcomes.get(&id).map(|it| it.is_complete)));
        for (log, is_complete) in of_processes
            .chain(run.samples.iter().map(|it| (&it.log, None)))
            .filter(|it| !it.0.has_no_file)
        {
            let file_bytes = log.storage.own_file().map_or(0, files::disk_bytes);
            usage.total_bytes += file_bytes;
            let passed_bytes = keeping.debt.unsaved_bytes(log).min(file_bytes);
            let (replayed_bytes, unread_bytes) = match (is_complete, log.is_being_written) {
                (Some(true), _) => (file_bytes, 0),
                (Some(false), _) => (passed_bytes, 0),
                (None, true) => (passed_bytes, log.chunk_bytes()),
                (None, false) => (passed_bytes, file_bytes - passed_bytes),
            };
            (usage.replayed_bytes, usage.unread_bytes) =
                (usage.replayed_bytes + replayed_bytes, usage.unread_bytes + unread_bytes);
        }
        usage
    }
}

/// How far the replay may go, with all that happened until then in the logs.
fn limit_ns(keeping: &Keeping) -> u64 {
    let (processes, present_ns) = (&keeping.run().processes, keeping.follower.present_ns());
    let end_ns = |it: &Process| {
        it.start_ns.saturating_add(end_unix_ns(it).saturating_sub(it.info.start_unix_ns))
    };
    if processes.iter().all(|it| !it.log.is_being_written) {
        return processes
            .iter()
            .filter(|it| !it.log.has_no_file)
            .map(end_ns)
            .max()
            .unwrap_or(0)
            .min(present_ns);
    }
    let closing =
        processes.iter().filter(|it| it.log.is_being_written && it.ended() != Ended::Running);
    let closing_ns = closing.map(end_ns).filter(|it| present_ns.saturating_sub(*it) < CLOSING_NS);
    closing_ns.fold(present_ns.saturating_sub(MIN_LAG_NS), u64::min)
}
