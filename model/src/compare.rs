//! An estimate beside the peak of a recorded run.

use super::Derived;
use super::estimate::Estimate;

/// One account's peak in a recorded run.
pub struct Measured {
    pub label: String,
    pub device: String,
    pub layer: String,
    pub peak_bytes: u64,
    /// For a heap. Weights that a program maps, as llama.cpp does by default, lie outside it.
    pub mapped: MappedFiles,
}

/// What the host had mapped when its heap peaked.
#[derive(Clone, Copy, Default)]
pub struct MappedFiles {
    /// Of the model's weight files, each counted once.
    pub of_model_bytes: u64,
    pub all_bytes: u64,
}

impl Measured {
    /// Without the files' headers, which are mapped with them.
    pub fn mapped_weight_bytes(&self, estimate: &Estimate) -> u128 {
        let stored_bytes = estimate.model.stored.as_ref().map_or(0, |(_, stored)| stored.bytes);
        stored_bytes.min(self.mapped.of_model_bytes.into())
    }

    pub fn difference_bytes(&self, estimate: &Estimate) -> Derived<i64> {
        let total_bytes = estimate.total_bytes().ok_or("the estimate is unknown")?;
        let could_hold_weights =
            |&bytes: &u128| (1..=self.mapped.all_bytes.into()).contains(&bytes);
        if estimate.model.stored.is_none() && estimate.weight_bytes.iter().any(could_hold_weights) {
            return Err(
                "the run mapped files that may be the weights; give the file that it loaded".into(),
            );
        }
        let held_bytes = u128::from(self.peak_bytes) + self.mapped_weight_bytes(estimate);
        match (i64::try_from(held_bytes), i64::try_from(total_bytes)) {
            (Ok(held_bytes), Ok(total_bytes)) => Ok(held_bytes - total_bytes),
            _ => Err("it is too large".into()),
        }
    }
}
