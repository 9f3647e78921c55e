//! What a bounded run's files take, and what follows from that for its follower.

use super::Keeping;
use memhook_common::files;

pub struct Usage {
    pub total_bytes: u64,
    pub checkpoint_bytes: u64,
    pub replayed_bytes: u64,
    pub unread_bytes: u64,
}

impl Usage {
    pub fn of(keeping: &Keeping) -> Self {
        let (run, outcomes) = (keeping.run(), &keeping.replay.so_far().outcomes);
        let checkpoint_bytes = files::disk_bytes(&keeping.checkpoint_path);
        let total_bytes =
            checkpoint_bytes + keeping.pending.spent_files().map(files::disk_bytes).sum::<u64>();
        let mut usage = Self { total_bytes, checkpoint_bytes, replayed_bytes: 0, unread_bytes: 0 };
        let of_processes = run.processes.iter().enumerate().map(|(id, it)| {
            let is_spent = outcomes.get(&id).is_some_and(|it| it.is_complete);
            (&*it.log, is_spent, it.start_ns >= keeping.reached_ns && !it.log.is_being_written)
        });
        let all = of_processes.chain(run.samples.iter().map(|it| (&it.log, false, false)));
        for (log, is_spent, is_all_ahead) in all.filter(|it| !it.0.has_no_file) {
            let file_bytes = log.storage.own_file().map_or(0, files::disk_bytes);
            usage.total_bytes += file_bytes;
            // A log's journal goes only with the whole file.
            usage.replayed_bytes +=
                if is_spent { file_bytes } else { keeping.pending.unsaved_bytes(log) };
            usage.unread_bytes += match (is_spent, is_all_ahead) {
                (true, _) => 0,
                (_, true) => file_bytes,
                _ => log.chunk_bytes(),
            };
        }
        usage
    }

    /// What no checkpoint can give up.
    pub fn fixed_bytes(&self) -> u64 {
        self.total_bytes.saturating_sub(self.replayed_bytes + self.unread_bytes)
    }

    /// For a moment there are two checkpoints, so room is left for the second.
    pub fn full_bytes(&self, keep_bytes: u64) -> u64 {
        keep_bytes
            .saturating_sub(self.checkpoint_bytes)
            .clamp(keep_bytes / 10 * 7, keep_bytes / 10 * 9)
    }

    /// How much is left unread, for the recent past.
    pub fn recent_bytes(&self, keep_bytes: u64) -> u64 {
        (self.full_bytes(keep_bytes).saturating_sub(self.fixed_bytes()) / 3).max(keep_bytes / 8)
    }

    /// A checkpoint costs in proportion to its size, and must give up enough to be worth that.
    pub fn is_checkpoint_due(&self, keep_bytes: u64) -> bool {
        self.total_bytes >= self.full_bytes(keep_bytes)
            && self.replayed_bytes >= (keep_bytes / 8).max(self.checkpoint_bytes / 2)
    }
}
