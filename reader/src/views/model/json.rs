//! `model --json`

use super::view::View;
use crate::views::JSON_SCHEMA;
use memhook_model::compare::Measured;
use memhook_model::estimate::Estimate;
use memhook_model::save;
use serde_json::{Map, Value, json};

fn number(figure: Option<u128>) -> Option<u64> {
    figure?.try_into().ok()
}

fn most(range: Option<(u128, u128)>) -> Option<u64> {
    number(range.map(|(_, most)| most))
}

impl View<'_> {
    pub fn to_json(&self) -> Value {
        let (estimate, model) = (&self.estimate, self.estimate.model);
        let reasons = [
            ("parameters", model.parameters().err()),
            ("weight_bytes", estimate.weight_bytes.clone().err()),
            ("kv_bytes", model.cache.as_ref().err().cloned()),
            ("llama_cpp_kv_bytes", estimate.llama_cpp_kv_bytes().and_then(Result::err)),
            (
                "difference_bytes",
                self.measured.as_ref().and_then(|run| run.difference_bytes(estimate).err()),
            ),
        ];
        let unknown: Map<_, _> =
            reasons.into_iter().filter_map(|(key, why)| Some((key.into(), why?.into()))).collect();
        let fit = self.budget_bytes.and_then(|bytes| estimate.fit(bytes).ok()).map(|fit| {
            json!({
                "budget_bytes": self.budget_bytes,
                "max_context": number(fit.context_tokens),
                "at_model_limit": fit.is_at_model_limit,
                "max_batch": number(fit.batch),
            })
        });
        let compare = self.measured.as_ref().map(|measured| compare_json(measured, estimate));
        let mut all = json!({
            "schema": JSON_SCHEMA,
            "name": model.name,
            "model_type": model.model_type(),
            "parameters": number(model.parameters().ok()),
            "counted_from": model.parameters().ok().map(|_| self.counted_from()),
            "weight_bytes": number(estimate.weight_bytes.clone().ok()),
            "kv_dtype": estimate.kv_dtype.name,
            "context": number(estimate.context_tokens),
            "batch": number(Some(estimate.batch)),
            "kv_bytes_per_token": number(estimate.kv_bytes_per_token()),
            "kv_bytes": number(estimate.kv_bytes()),
            "llama_cpp_kv_bytes": number(estimate.llama_cpp_kv_bytes().and_then(Result::ok)),
            "state_bytes": number(estimate.state_bytes()),
            "cross_bytes_per_source_token": number(estimate.cross_bytes_per_source_token()),
            "cross_bytes": number(estimate.cross_bytes()),
            "total_bytes": number(estimate.total_bytes()),
            "num_key_value_heads": most(model.kv_heads()),
            "fit": fit,
            "compare": compare,
            "unknown": unknown,
            "notes": self.notes().collect::<Vec<_>>(),
            "warnings": model.warnings,
        });
        for (key, figure) in save::figures(estimate) {
            all[key] = figure;
        }
        all
    }
}

fn compare_json(measured: &Measured, estimate: &Estimate) -> Value {
    let mut fields = json!({
        "device": measured.device,
        "layer": measured.layer,
        "peak_bytes": measured.peak_bytes,
        "difference_bytes": measured.difference_bytes(estimate).ok(),
    });
    if let bytes @ 1.. = measured.mapped_weight_bytes(estimate) {
        fields["mapped_weight_bytes"] = json!(number(Some(bytes)));
    }
    fields
}
