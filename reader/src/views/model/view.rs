//! What the text and the JSON share.

use memhook_model::compare::Measured;
use memhook_model::estimate::Estimate;
use memhook_model::weights::{Format, Stored};

const NOT_INCLUDED: &str = "Activations, the CUDA context and the allocator's slack are not \
    included: leave room for them.";
const INFERENCE_ONLY: &str = "What fits is for inference only: training also needs gradients, \
    optimizer state and saved activations.";

pub struct View<'a> {
    pub estimate: Estimate<'a>,
    pub budget_bytes: Option<u64>,
    pub measured: Option<Measured>,
}

impl View<'_> {
    pub(super) fn notes(&self) -> impl Iterator<Item = &str> {
        let of_fit = self.budget_bytes.map(|_| INFERENCE_ONLY);
        self.estimate.notes.iter().map(String::as_str).chain(of_fit).chain([NOT_INCLUDED])
    }

    pub(super) fn counted_from(&self) -> &'static str {
        match &self.estimate.model.stored {
            Some((Format::Gguf, _)) => "gguf",
            Some((_, Stored { parameters: Some(_), .. })) => "safetensors",
            _ => "config",
        }
    }
}
