//! The hand-over of full chunks. There is no flusher thread: whoever wins the flag does the writing.
//!
//! This file depends on nothing, so that `tests/hand_over.rs` can model-check it.

/// A bounded queue that never waits.
pub trait Queue<Spare> {
    fn try_send(&self, spare: Spare) -> Result<(), Spare>;
    fn try_recv(&self) -> Option<Spare>;
    fn length(&self) -> usize;
}

pub trait Flag {
    fn try_take(&self) -> bool;
    fn release(&self);
}

/// Each queue must have room for all the spare slots that exist.
pub struct Channel<Q, F> {
    pub full: Q,
    pub empty: Q,
    pub is_flushing: F,
}

impl<Q, F: Flag> Channel<Q, F> {
    /// Queues a slot that holds a full chunk. Then, unless another thread is flushing, it writes
    /// all that is queued. A chunk that stays in the queue is still safe in the journal. So is one
    /// that `write` refuses, because its slot is never reused.
    pub fn send<Spare>(&self, spare: Spare, mut write: impl FnMut(&mut Spare) -> bool)
    where
        Q: Queue<Spare>,
    {
        let mut deliver = |mut spare| {
            if write(&mut spare) {
                _ = self.empty.try_send(spare);
            }
        };
        _ = self.full.try_send(spare).map_err(&mut deliver);
        if self.is_flushing.try_take() {
            // Only what is there now, or busy threads could keep this one from its own work.
            let queued = self.full.length();
            std::iter::from_fn(|| self.full.try_recv()).take(queued).for_each(deliver);
            self.is_flushing.release();
        }
    }
}
