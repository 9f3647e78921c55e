//! A model's counts as bytes, for one choice of types, context and batch.

use super::cache::{Cache, llama_cpp};
use super::dtype::{Dtype, FLOAT16, FLOAT32};
use super::weights::Format;
use super::{Derived, Model, parameters};
use memhook_common::units;

/// The largest context or batch that can be asked for. A search that reaches it found no limit.
pub const MAX_TOKENS: u64 = 1 << 40;

pub struct Choices {
    pub dtype: Option<Dtype>,
    pub kv_dtype: Option<Dtype>,
    pub context_tokens: Option<u64>,
    pub source_tokens: Option<u64>,
    pub batch: u64,
}

pub struct Estimate<'a> {
    pub model: &'a Model,
    /// None where the weights are counted as they are stored.
    pub weight_dtype: Option<Dtype>,
    pub weight_bytes: Derived<u128>,
    pub kv_dtype: Dtype,
    compute_dtype: Dtype,
    pub context_tokens: Option<u128>,
    /// None where it is as long as the context.
    source_tokens: Option<u128>,
    pub batch: u128,
    /// What was assumed, or left out.
    pub notes: Vec<String>,
}

pub struct Fit {
    pub budget_bytes: u128,
    /// At the chosen batch, and at most the model's own limit. None if nothing limits it.
    pub context_tokens: Option<u128>,
    pub is_at_model_limit: bool,
    /// At the chosen context. None without one, or if nothing limits it.
    pub batch: Option<u128>,
}

impl<'a> Estimate<'a> {
    pub fn new(model: &'a Model, choices: &Choices) -> Self {
        let mut notes = Vec::new();
        let stated = model.config.text("dtype").and_then(|name| Dtype::parse(name).ok());
        let own = match &model.stored {
            Some((Format::Gguf, _)) => Some(FLOAT16),
            Some((_, stored)) => stated.or(stored.float_type()),
            None => stated,
        };
        let dtype = choices.dtype.or(own).unwrap_or_else(|| {
            notes.push(
                "The config names no type, so float32 is assumed; --dtype sets another.".into(),
            );
            FLOAT32
        });
        let compute_dtype =
            [Some(dtype), own].into_iter().flatten().find(|dtype| !dtype.is_quantised());
        let mut estimate = Self {
            model,
            weight_dtype: Some(dtype),
            weight_bytes: model.parameters().map(|count| dtype.bytes(count)),
            kv_dtype: choices.kv_dtype.unwrap_or(dtype),
            compute_dtype: compute_dtype.unwrap_or(FLOAT16),
            context_tokens: choices.context_tokens.map(u128::from).or(model.max_context_tokens()),
            source_tokens: choices.source_tokens.map(u128::from).or(model
                .config
                .size("max_source_positions")
                .ok()
                .flatten()),
            batch: choices.batch.into(),
            notes,
        };
        if choices.dtype.is_none() {
            estimate.take_weights_as_stored();
        } else if dtype.is_quantised() {
            estimate.notes.push(format!(
                "Every weight is counted as {}. Real quantised models \
                keep some tensors wider, and are larger.",
                dtype.name
            ));
            if choices.kv_dtype.is_none() {
                estimate.notes.push(
                    "The cache follows --dtype. Most runtimes keep it in 16 \
                    bits: add --kv-dtype float16."
                        .into(),
                );
            }
        }
        estimate.add_notes();
        estimate
    }

    fn take_weights_as_stored(&mut self) {
        let model = self.model;
        if let Some((_, stored)) = &model.stored {
            (self.weight_dtype, self.weight_bytes) = (None, Ok(stored.bytes));
            return;
        }
        let configs = [&model.whole, &model.config];
        let Some(config) = configs
            .iter()
            .find(|config| config.has("quantization_config") || config.has("quantization"))
        else {
            return;
        };
        let Ok(count) = model.parameters() else { return };
        let is_plain_fp8 = config.text("quantization_config.quant_method") == Some("fp8")
            && !model.whole.has("vision_config");
        match parameters::in_embeddings(&model.config) {
            Ok(wide) if is_plain_fp8 => {
                self.weight_dtype = Dtype::parse("float8").ok();
                self.weight_bytes = Ok(count - wide + self.compute_dtype.bytes(wide));
                self.notes.push(
                    "The weights' size is approximate: one byte each, but for the \
                    embeddings, and no scales."
                        .into(),
                );
            }
            _ => {
                self.weight_bytes = Err(
                    "they are quantised, and only their files say which; give those, or --dtype"
                        .into(),
                )
            }
        }
    }

    fn add_notes(&mut self) {
        let model = self.model;
        if self.cache().is_some_and(|cache| cache.is_assumed) {
            self.notes.push(
                "This architecture is not known. Its cache is worked out from the \
                usual fields of a config."
                    .into(),
            );
        }
        if self.cache().is_some_and(Cache::has_windows) {
            self.notes.push(
                "Windowed layers stop growing once full. A runtime that keeps their \
                old tokens needs more."
                    .into(),
            );
        }
        if let Some((_, stored)) =
            model.stored.as_ref().filter(|(_, stored)| stored.drafting_bytes > 0)
        {
            let size = units::wide_bytes(stored.drafting_bytes);
            self.notes.push(format!(
                "The files also hold {size} of multi-token prediction layers, which are left out."
            ));
        }
        if let Some(limit) =
            model.max_context_tokens().filter(|&limit| self.context_tokens > Some(limit))
        {
            self.notes.push(format!(
                "The context is longer than the {} tokens that the config allows.",
                units::wide_count(limit)
            ));
        }
    }

    pub fn cache(&self) -> Option<&'a Cache> {
        self.model.cache.as_ref().ok()
    }

    pub fn kv_bytes_per_token(&self) -> Option<u128> {
        Some(self.kv_dtype.bytes(self.cache()?.values_per_token()))
    }

    pub fn cross_bytes_per_source_token(&self) -> Option<u128> {
        Some(self.kv_dtype.bytes(self.cache()?.cross_values_per_source_token))
    }

    /// Of one sequence.
    pub fn state_bytes(&self) -> Option<u128> {
        let state = self.cache()?.state;
        Some(self.compute_dtype.bytes(state.plain_values) + FLOAT32.bytes(state.float32_values))
    }

    pub fn source_tokens(&self) -> Option<u128> {
        self.source_tokens.or(self.context_tokens)
    }

    pub fn kv_bytes(&self) -> Option<u128> {
        self.kv_bytes_at(self.context_tokens, self.batch)
    }

    /// None but for a GGUF file with windows, where it differs most from `kv_bytes`.
    pub fn llama_cpp_kv_bytes(&self) -> Option<Derived<u128>> {
        let is_gguf = matches!(self.model.stored, Some((Format::Gguf, _)));
        let cache = self.cache().filter(|cache| is_gguf && cache.has_windows())?;
        let values = llama_cpp::values_at(cache, &self.model.config, self.context_tokens?);
        Some(values.map(|values| self.kv_dtype.bytes(values.saturating_mul(self.batch))))
    }

    pub fn cross_bytes(&self) -> Option<u128> {
        self.cross_bytes_at(self.context_tokens, self.batch)
    }

    pub fn total_bytes(&self) -> Option<u128> {
        self.total_bytes_at(self.context_tokens, self.batch)
    }

    fn kv_bytes_at(&self, context_tokens: Option<u128>, batch: u128) -> Option<u128> {
        let cache = self.cache()?;
        let tokens = context_tokens.or(cache.groups.is_empty().then_some(0))?;
        Some(self.kv_dtype.bytes(cache.values_at(tokens).saturating_mul(batch)))
    }

    fn cross_bytes_at(&self, context_tokens: Option<u128>, batch: u128) -> Option<u128> {
        let values = self.cache()?.cross_values_per_source_token;
        let tokens = self.source_tokens.or(context_tokens).or((values == 0).then_some(0))?;
        Some(self.kv_dtype.bytes(values.saturating_mul(tokens * batch)))
    }

    fn total_bytes_at(&self, context_tokens: Option<u128>, batch: u128) -> Option<u128> {
        let parts = [
            self.weight_bytes.clone().ok()?,
            self.kv_bytes_at(context_tokens, batch)?,
            self.cross_bytes_at(context_tokens, batch)?,
            self.state_bytes()?.saturating_mul(batch),
        ];
        Some(parts.into_iter().fold(0, u128::saturating_add))
    }

    pub fn fit(&self, budget_bytes: u64) -> Derived<Fit> {
        self.weight_bytes.as_ref().map_err(|_| "the weights' size is unknown")?;
        self.cache().ok_or("the cache's size is unknown")?;
        let budget_bytes = u128::from(budget_bytes);
        let fits = |tokens, batch| {
            self.total_bytes_at(tokens, batch).is_some_and(|bytes| bytes <= budget_bytes)
        };
        let longest = largest(|tokens| fits(Some(tokens), self.batch));
        let limit = self
            .model
            .max_context_tokens()
            .filter(|&limit| longest.is_none_or(|longest| longest >= limit));
        Ok(Fit {
            budget_bytes,
            context_tokens: limit.or(longest),
            is_at_model_limit: limit.is_some(),
            batch: self
                .total_bytes()
                .and_then(|_| largest(|batch| fits(self.context_tokens, batch))),
        })
    }
}

/// The largest number that fits, which is 0 if none does. None if they all do.
fn largest(fits: impl Fn(u128) -> bool) -> Option<u128> {
    let (mut fitting, mut too_large) = (0, u128::from(MAX_TOKENS));
    if fits(too_large) {
        return None;
    }
    while too_large - fitting > 1 {
        let middle = fitting.midpoint(too_large);
        *(if fits(middle) { &mut fitting } else { &mut too_large }) = middle;
    }
    Some(fitting)
}
