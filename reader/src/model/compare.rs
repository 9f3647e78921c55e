//! An estimate beside the peak of a recorded run.

use super::Derived;
use super::estimate::Estimate;
use super::view::{number, size};
use crate::units;
use crate::views::table::Table;
use serde_json::{Value, json};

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
    fn mapped_weight_bytes(&self, estimate: &Estimate) -> u128 {
        let stored_bytes = estimate.model.stored.as_ref().map_or(0, |(_, stored)| stored.bytes);
        stored_bytes.min(self.mapped.of_model_bytes.into())
    }

    pub(super) fn difference_bytes(&self, estimate: &Estimate) -> Derived<i64> {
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

    pub(super) fn to_json(&self, estimate: &Estimate) -> Value {
        let mut fields = json!({
            "device": self.device,
            "layer": self.layer,
            "peak_bytes": self.peak_bytes,
            "difference_bytes": self.difference_bytes(estimate).ok(),
        });
        if let bytes @ 1.. = self.mapped_weight_bytes(estimate) {
            fields["mapped_weight_bytes"] = json!(number(Some(bytes)));
        }
        fields
    }

    pub(super) fn table(&self, estimate: &Estimate) -> Table {
        let mut table = Table::new("lrl");
        table.row(["Measured peak", &units::bytes(self.peak_bytes), &self.label]);
        if let bytes @ 1.. = self.mapped_weight_bytes(estimate) {
            table.row(["Mapped weights", &size(bytes), "beside the heap, at its peak"]);
        }
        table.row(["Estimate", &estimate.total_bytes().map_or("unknown".into(), size)]);
        match self.difference_bytes(estimate) {
            Ok(bytes) => {
                let meaning = match bytes {
                    0 => "",
                    1.. => "activations and all else that the estimate leaves out",
                    _ => {
                        "the run held less: check --context, --batch, --dtype, --device and --layer"
                    }
                };
                table.row(["Difference", &units::signed_bytes(bytes), meaning])
            }
            Err(why) => table.row(["Difference", "unknown", &why]),
        };
        table
    }
}
