//! Threads that decode and replay processes one batch ahead of the merge.

use super::change::Change;
use super::process::ProcessReplay;
use crossbeam_channel::{Receiver, Sender};

pub type Filled = (Box<ProcessReplay>, Vec<Change>);

struct Job {
    to_fill: Filled,
    batch_length: usize,
    pause_ns: u64,
    reply: Sender<Filled>,
}

pub struct Workers {
    jobs: Sender<Job>,
    /// How many processes have been started and have not ended.
    pub active_count: usize,
    /// No batch has a later change.
    pub pause_ns: u64,
}

impl Workers {
    /// The threads end when this is dropped.
    pub fn start(process_count: usize) -> Self {
        let (jobs, waiting) = crossbeam_channel::unbounded::<Job>();
        for _ in 0..memhook_common::worker_count().min(process_count.max(1)) {
            let waiting = waiting.clone();
            std::thread::spawn(move || {
                for Job { to_fill: (mut replay, mut batch), batch_length, pause_ns, reply } in
                    waiting
                {
                    replay.fill(&mut batch, batch_length, pause_ns);
                    _ = reply.send((replay, batch));
                }
            });
        }
        Self { jobs, active_count: 0, pause_ns: u64::MAX }
    }

    pub fn fill(&self, replay: Box<ProcessReplay>, spare_batch: Vec<Change>) -> Receiver<Filled> {
        let (reply, filled) = crossbeam_channel::bounded(1);
        // All active processes' batches are held at once; but each costs a switch of threads.
        let batch_length = ((1 << 21) / self.active_count.max(1)).clamp(2048, 6 << 10);
        let job =
            Job { to_fill: (replay, spare_batch), batch_length, pause_ns: self.pause_ns, reply };
        self.jobs.send(job).expect("the workers outlive the sender");
        filled
    }
}
