//! A model's configuration, under one spelling for each field and with its family's defaults.

mod families;
mod from_gguf;

use super::json::Object;
use anyhow::{Result, bail, ensure};
use serde_json::Value;
use std::collections::BTreeMap;
use std::rc::Rc;

/// No real size comes near this, and a product of five still fits 128 bits.
const MAX_COUNT: u64 = 1 << 25;
const MAX_LAYERS: u128 = 4096;

pub const LAYERS: &str = "num_hidden_layers";
pub const WIDTH: &str = "hidden_size";
pub const HEADS: &str = "num_attention_heads";
pub const KV_HEADS: &str = "num_key_value_heads";
pub const FEED_WIDTH: &str = "intermediate_size";

/// Each field, and the spellings that it is taken from, best first. A decoder's own come first.
#[rustfmt::skip]
const SPELLINGS: [(&str, &str); 16] = [
    (LAYERS, "num_decoder_layers decoder_layers num_hidden_layers n_layer n_layers num_layers \
      num_transformer_layers"),
    (WIDTH, "hidden_size n_embd n_embed d_model dim model_dim"),
    (HEADS, "decoder_attention_heads num_decoder_attention_heads num_attention_heads n_head \
      n_heads num_heads attention_heads num_query_heads"),
    (KV_HEADS, "attn_config.kv_n_heads num_key_value_heads num_kv_heads n_head_kv n_kv_heads \
      num_query_groups"),
    ("head_dim", "attention_head_dim head_dim d_kv kv_channels"),
    (FEED_WIDTH, "intermediate_size n_inner ffn_dim ffn_hidden_size d_ff hidden_dim"),
    ("max_position_embeddings", "max_target_positions max_position_embeddings n_positions \
      max_seq_len seq_length model_max_length n_ctx"),
    ("layer_types", "layer_types layers_block_type"),
    ("num_experts", "num_experts num_local_experts n_routed_experts"),
    ("dtype", "dtype torch_dtype"),
    ("mamba_d_state", "mamba_d_state ssm_state_size state_size"),
    ("mamba_d_conv", "mamba_d_conv conv_kernel"),
    ("mamba_expand", "mamba_expand expand"),
    ("mamba_n_groups", "mamba_n_groups mamba_ngroups n_groups"),
    ("linear_num_heads", "linear_attn_config.num_heads linear_num_heads"),
    ("linear_head_dim", "linear_attn_config.head_dim linear_head_dim"),
];

/// Null here means "none". Anywhere else it reads as if the field were left out.
const NULLABLE: [&str; 5] = [
    "sliding_window",
    "attention_chunk_size",
    "q_lora_rank",
    KV_HEADS,
    "num_global_key_value_heads",
];

const TEXT_PARTS: [&str; 6] = [
    "thinker_config.text_config",
    "text_config",
    "llm_config",
    "language_config",
    "decoder.text_config",
    "decoder",
];

/// A figure does not follow from a config that is otherwise sound.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Underivable(pub String);

pub fn underivable<T>(reason: impl Into<String>) -> Result<T> {
    Err(Underivable(reason.into()).into())
}

#[derive(Clone, Default)]
pub struct Config {
    /// Each layer gets a copy, so long lists are shared.
    fields: BTreeMap<String, Rc<Value>>,
}

impl Config {
    pub fn new(fields: Object) -> Self {
        let mut config = Self::default();
        fields.into_iter().for_each(|(key, value)| config.set(&key, value));
        for (field, spellings) in SPELLINGS {
            if let Some(value) = spellings.split(' ').find_map(|spelling| config.get(spelling)) {
                config.set(field, value.clone());
            }
        }
        config.fill_in(families::defaults(config.family()));
        config
    }

    /// A nested config. transformers leaves out even its sizes, where they are the defaults.
    pub fn part(&self, key: &str) -> Option<Self> {
        let mut fields = self.get(key)?.as_object()?.clone();
        if fields.get("model_type").is_none_or(Value::is_null) {
            fields.insert("model_type".into(), families::of_part(self.family(), key).into());
        }
        let mut part = Self::new(fields);
        part.fill_in(families::default_sizes(part.family()));
        Some(part)
    }

    /// The part that generates text, with what the whole says about it.
    pub fn text_part(&self) -> Self {
        let Some(mut text) = TEXT_PARTS.iter().find_map(|key| self.part(key)) else {
            return self.clone();
        };
        for key in ["dtype", "architectures"] {
            if let Some(value) = self.get(key) {
                text.set(key, value.clone());
            }
        }
        if self.flag("is_encoder_decoder") {
            text.set("is_encoder_decoder", true);
        }
        // The whole decides, but LLaVA and its kin also heed their text model.
        if let Some(is_tied) = self.get("tie_word_embeddings").and_then(Value::as_bool)
            && (is_tied || !self.family().starts_with("llava"))
        {
            text.set("tie_word_embeddings", is_tied);
        }
        text
    }

    pub fn has_text_part(&self) -> bool {
        TEXT_PARTS.iter().any(|key| self.get(key).is_some_and(Value::is_object))
    }

    /// As one layer sees it.
    pub fn of_layer(&self, index: usize) -> Self {
        let mut layer = self.clone();
        for key in [HEADS, KV_HEADS, FEED_WIDTH] {
            if let Some(value) = self.list(key).and_then(|values| values.get(index)) {
                layer.set(key, value.clone());
            }
        }
        let overrides =
            self.get("per_layer_config").and_then(Value::as_object).into_iter().flatten();
        for (_, fields) in overrides.filter(|(key, _)| key.parse() == Ok(index)) {
            for (key, value) in fields.as_object().into_iter().flatten() {
                layer.set(key, value.clone());
            }
        }
        layer
    }

    fn fill_in(&mut self, defaults: impl Iterator<Item = (&'static str, Value)>) {
        for (key, value) in defaults {
            if !(self.has(key) || NULLABLE.contains(&key) && self.fields.contains_key(key)) {
                self.set(key, value);
            }
        }
    }

    pub fn set(&mut self, key: &str, value: impl Into<Value>) {
        self.fields.insert(key.into(), Rc::new(value.into()));
    }

    /// Dots in `path` lead into nested objects.
    pub fn get(&self, path: &str) -> Option<&Value> {
        let mut keys = path.split('.');
        let first = self.fields.get(keys.next()?).map(Rc::as_ref);
        keys.fold(first, |value, key| value?.get(key)).filter(|value| !value.is_null())
    }

    pub fn has(&self, path: &str) -> bool {
        self.get(path).is_some()
    }

    /// The fields that turn something on.
    pub fn keys_in_use(&self) -> impl Iterator<Item = &str> {
        let is_off = |value: &Value| value.is_null() || *value == false || *value == 0;
        self.fields.iter().filter(move |(_, value)| !is_off(value)).map(|(key, _)| key.as_str())
    }

    pub fn text(&self, path: &str) -> Option<&str> {
        self.get(path)?.as_str()
    }

    pub fn list(&self, path: &str) -> Option<&Vec<Value>> {
        self.get(path)?.as_array()
    }

    pub fn lists(&self, path: &str, number: usize) -> bool {
        self.list(path).is_some_and(|numbers| numbers.contains(&number.into()))
    }

    pub fn flag(&self, path: &str) -> bool {
        self.get(path).is_some_and(|value| {
            *value == true
                || *value == 1
                || value.as_str().is_some_and(|text| text.eq_ignore_ascii_case("true"))
        })
    }

    pub fn count(&self, path: &str) -> Result<Option<u128>> {
        let Some(value) = self.get(path) else { return Ok(None) };
        if value.is_array() {
            return underivable(format!("{path} is a list"));
        }
        match value.as_f64().or_else(|| value.as_str()?.trim().parse().ok()) {
            Some(number) if number.fract() == 0.0 && (0.0..=MAX_COUNT as f64).contains(&number) => {
                Ok(Some(number as u128))
            }
            _ => bail!(
                "{path} is {}, not a whole number up to {MAX_COUNT}",
                memhook_common::units::shortened(&value.to_string(), 40)
            ),
        }
    }

    /// Zero stands for "not set" in many configs.
    pub fn size(&self, path: &str) -> Result<Option<u128>> {
        Ok(self.count(path)?.filter(|&size| size > 0))
    }

    pub fn size_or(&self, path: &str, default: u128) -> Result<u128> {
        Ok(self.size(path)?.unwrap_or(default))
    }

    pub fn need(&self, path: &str) -> Result<u128> {
        match self.count(path)? {
            Some(0) => bail!("{path} is 0"),
            Some(size) => Ok(size),
            None => underivable(format!("the config has no {path}")),
        }
    }

    pub fn family(&self) -> &str {
        self.text("model_type").unwrap_or_default()
    }

    pub fn is_one_of(&self, families: &str) -> bool {
        families.split_ascii_whitespace().any(|family| family == self.family())
    }

    /// The class that was saved, such as `LlamaForCausalLM`.
    pub fn class(&self) -> &str {
        self.list("architectures").and_then(|classes| classes.first()?.as_str()).unwrap_or_default()
    }

    pub fn layer_count(&self) -> Result<usize> {
        let pattern = self.text("hybrid_override_pattern").map(str::len);
        let count = match pattern.or(self.list("layer_types").map(Vec::len)) {
            Some(count) if self.is_one_of("nemotron_h") || !self.has(LAYERS) => count as u128,
            // Each of its blocks attends twice.
            _ if self.is_one_of("longcat_flash") && self.has("num_layers") => {
                2 * self.need("num_layers")?
            }
            _ => self.need(LAYERS)?,
        };
        ensure!(count <= MAX_LAYERS, "{LAYERS} is {count}, more than any model has");
        Ok(count as usize)
    }

    pub fn kv_heads(&self) -> Result<u128> {
        let is_multi_query = self.flag("multi_query") && !self.flag("new_decoder_architecture")
            || self.text("attn_config.attn_type") == Some("multiquery_attention");
        match self.size(KV_HEADS)? {
            _ if is_multi_query => Ok(1),
            _ if self.flag("multi_query_attention") => self.size_or("multi_query_group_num", 1),
            Some(heads) => Ok(heads),
            None => self.need(HEADS),
        }
    }

    /// In a list by layer, 0 marks a layer that does not attend. Elsewhere it means "not set".
    pub fn lists_no_heads_at(&self, index: usize) -> bool {
        let is_zero = |key| {
            self.list(key).and_then(|heads| heads.get(index)).is_some_and(|heads| *heads == 0)
        };
        is_zero(HEADS) || is_zero(KV_HEADS)
    }

    pub fn head_size(&self) -> Result<u128> {
        match self.size("head_dim")? {
            Some(size) => Ok(size),
            None => Ok(self.need(WIDTH)? / self.need(HEADS)?),
        }
    }
}
