//! Threads that decode and replay processes one batch ahead of the merge.

use super::change::Change;
use super::process::ProcessReplay;
use crossbeam_channel::{Receiver, Sender};

pub type Filled = (Box<ProcessReplay>, Vec<Change>);

pub struct Workers {
    jobs: Sender<(Filled, Sender<Filled>)>,
}

impl Workers {
    /// The threads end when this is dropped.
    pub fn start(process_count: usize) -> Self {
        // All processes' batches are held at once, and should stay in the cache.
        let batch_length = ((1 << 19) / process_count.max(1)).clamp(512, 16 << 10);
        let (jobs, waiting) = crossbeam_channel::unbounded::<(Filled, Sender<Filled>)>();
        for _ in 0..crate::system::worker_count().min(process_count.max(1)) {
            let waiting = waiting.clone();
            std::thread::spawn(move || {
                for ((mut replay, mut batch), reply) in waiting {
                    replay.fill(&mut batch, batch_length);
                    _ = reply.send((replay, batch));
                }
            });
        }
        Self { jobs }
    }

    pub fn fill(&self, replay: Box<ProcessReplay>, spare_batch: Vec<Change>) -> Receiver<Filled> {
        let (reply, filled) = crossbeam_channel::bounded(1);
        self.jobs.send(((replay, spare_batch), reply)).expect("the workers outlive the sender");
        filled
    }
}
