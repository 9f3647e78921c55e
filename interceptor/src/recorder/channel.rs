//! The hand-over of full chunks. There is no flusher thread: whoever wins the flag does the writing.
//!
//! This file depends on nothing, so that `tests/hand_over.rs` can model-check it.

/// A bounded queue that never waits.
pub trait Queue<Parcel> {
    fn try_send(&self, parcel: Parcel) -> Result<(), Parcel>;
    fn try_recv(&self) -> Option<Parcel>;
    fn length(&self) -> usize;
}

pub trait Flag {
    fn try_take(&self) -> bool;
    fn release(&self);
}

/// Each queue must have room for all the parcels that exist.
pub struct Channel<Q, F> {
    pub full: Q,
    pub empty: Q,
    pub is_flushing: F,
}

impl<Q, F: Flag> Channel<Q, F> {
    /// Queues `parcel`, and unless another thread is flushing, writes what is queued. A parcel that
    /// stays behind is safe in the journal. So is one that `write` refuses, as it is never reused.
    pub fn send<Parcel>(&self, parcel: Parcel, mut write: impl FnMut(&mut Parcel) -> bool)
    where
        Q: Queue<Parcel>,
    {
        let mut deliver = |mut parcel| {
            if write(&mut parcel) {
                _ = self.empty.try_send(parcel);
            }
        };
        _ = self.full.try_send(parcel).map_err(&mut deliver);
        if self.is_flushing.try_take() {
            // Only what is there now, or busy threads could keep this one from its own work.
            let queued = self.full.length();
            std::iter::from_fn(|| self.full.try_recv()).take(queued).for_each(deliver);
            self.is_flushing.release();
        }
    }
}
