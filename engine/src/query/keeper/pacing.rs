//! Decides from the folder's size when to replay, how far, and when to write a checkpoint.

use super::Keeping;
use super::usage::Usage;
use crate::run::{Ended, KeeperLocks, Process, disk_bytes, end_unix_ns};
use anyhow::{Context, Result};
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
        if !self.release_pending(keeping)? {
            let overrun = (Usage::of(keeping).total_bytes > most_bytes).then_some(Overrun::Reader);
            return Ok(Worked { overrun, has_more: true });
        }
        let usage = self.replay_old_events(keeping);
        if !usage.is_checkpoint_due(keep_bytes) {
            self.seen_bytes = Some(folder_bytes);
            let overrun = (usage.fixed_bytes() > most_bytes).then_some(Overrun::LiveSet);
            return Ok(Worked { overrun, has_more: false });
        }
        let is_crowded = usage.checkpoint_bytes > keep_bytes / 8
            || keeping.run().processes.len() > MAX_LISTED_PROCESSES;
        let checkpoint_bytes =
            keeping.write_checkpoint(is_crowded).context("cannot write a checkpoint")?;
        let highest_bytes = Usage::of(keeping).total_bytes + usage.checkpoint_bytes;
        self.release_pending(keeping)?;
        let least_bytes = usage.fixed_bytes() - usage.checkpoint_bytes.min(usage.fixed_bytes())
            + 2 * checkpoint_bytes;
        let reason = if least_bytes > keep_bytes { Overrun::LiveSet } else { Overrun::Behind };
        // When a run is cut down after its end, a large folder does not mean that the follower fell
        // behind.
        let is_news =
            reason == Overrun::LiveSet || self.tree.is_some() || keeping.follower.is_running();
        Ok(Worked {
            overrun: (highest_bytes > most_bytes && is_news).then_some(reason),
            has_more: true,
        })
    }

    /// Replays until only the recent past is unread. The replay can stop at a time, but not at a
    /// number of bytes. So it goes in strides of time, and sizes each by how many bytes the last
    /// one covered.
    fn replay_old_events(&self, keeping: &mut Keeping) -> Usage {
        let (limit_ns, mut usage, mut stride_ns) =
            (limit_ns(keeping), Usage::of(keeping), MILLISECOND_NS);
        // A follower that is far behind stops after this much, to write a checkpoint and free some
        // room.
        let stage_bytes =
            self.keep_bytes.max(2 * usage.checkpoint_bytes).max(usage.unread_bytes / 4);
        let excess_bytes =
            |usage: &Usage| usage.unread_bytes.saturating_sub(usage.recent_bytes(self.keep_bytes));
        while excess_bytes(&usage) > 0 && usage.replayed_bytes < stage_bytes {
            let next_ns = keeping.replay.next_time_ns().unwrap_or(keeping.reached_ns);
            stride_ns = stride_ns.min(limit_ns.saturating_sub(next_ns) / 8).max(1);
            let until_ns = (next_ns + stride_ns).next_multiple_of(MILLISECOND_NS);
            if until_ns > limit_ns {
                break;
            }
            keeping.advance_to(until_ns);
            let unread_bytes = std::mem::replace(&mut usage, Usage::of(keeping)).unread_bytes;
            let passed_bytes = unread_bytes.saturating_sub(usage.unread_bytes);
            stride_ns =
                if 2 * passed_bytes < excess_bytes(&usage) { 2 * stride_ns } else { stride_ns / 4 };
        }
        usage
    }

    /// Frees the room that the last checkpoint has replaced. False if readers hold the lock.
    fn release_pending(&self, keeping: &mut Keeping) -> Result<bool> {
        let Some(locks) = self.locks.as_ref().filter(|_| !keeping.pending.is_empty()) else {
            return Ok(true);
        };
        for _ in 0..TRIES_FOR_READERS {
            if let Some(released) = locks.without_readers(|| keeping.give_up_events())? {
                return released
                    .map(|()| true)
                    .context("cannot make holes in the logs, as this file system may have none");
            }
            std::thread::sleep(Duration::from_millis(1));
        }
        Ok(false)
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
