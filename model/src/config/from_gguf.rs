//! Says a GGUF file's metadata in the words of a config.json.

use super::{Config, HEADS, KV_HEADS, LAYERS, WIDTH};
use crate::json::Object;
use anyhow::{Result, ensure};
use serde_json::{Value, json};

#[rustfmt::skip]
const FAMILIES: [(&str, &str); 24] = [
    ("chatglm", "glm"), ("command-r", "cohere"), ("deepseek2", "deepseek_v2"),
    ("falcon-h1", "falcon_h1"), ("gemma3", "gemma3_text"), ("gemma3n", "gemma3n_text"),
    ("gemma4", "gemma4_text"), ("glm4moe", "glm4_moe"), ("gpt-oss", "gpt_oss"),
    ("gptneox", "gpt_neox"), ("granitehybrid", "granitemoehybrid"), ("lfm2moe", "lfm2_moe"),
    ("llama4", "llama4_text"), ("mistral3", "ministral3"), ("nemotron_h_moe", "nemotron_h"),
    ("phi2", "phi"), ("qwen2moe", "qwen2_moe"), ("qwen2vl", "qwen2_vl"), ("qwen3moe", "qwen3_moe"),
    ("qwen3next", "qwen3_next"), ("qwen3vl", "qwen3_vl_text"), ("qwen35", "qwen3_5_text"),
    ("qwen35moe", "qwen3_5_moe_text"), ("starcoder", "gpt_bigcode"),
];

const FIELDS: [(&str, &str); 17] = [
    ("block_count", LAYERS),
    ("decoder_block_count", "num_decoder_layers"),
    ("embedding_length", WIDTH),
    ("context_length", "max_position_embeddings"),
    ("attention.head_count", HEADS),
    ("attention.head_count_kv", KV_HEADS),
    ("attention.key_length", "head_dim"),
    ("attention.value_length", "v_head_dim"),
    ("attention.kv_lora_rank", "kv_lora_rank"),
    ("attention.sliding_window_pattern", "sliding_window_pattern"),
    ("attention.shared_kv_layers", "num_kv_shared_layers"),
    ("rope.dimension_count", "qk_rope_head_dim"),
    ("full_attention_interval", "full_attention_interval"),
    ("nextn_predict_layers", "num_nextn_predict_layers"),
    ("shortconv.l_cache", "conv_L_cache"),
    ("attention.indexer.key_length", "index_head_dim"),
    ("wkv.head_size", "rwkv_head_size"),
];

const MAMBA_FIELDS: [(&str, &str); 4] = [
    ("ssm.conv_kernel", "mamba_d_conv"),
    ("ssm.inner_size", "mamba_d_ssm"),
    ("ssm.state_size", "mamba_d_state"),
    ("ssm.group_count", "mamba_n_groups"),
];

/// Qwen's linear attention borrows Mamba's keys.
const DELTA_NET_FIELDS: [(&str, &str); 5] = [
    ("ssm.conv_kernel", "linear_conv_kernel_dim"),
    ("ssm.state_size", "linear_key_head_dim"),
    ("ssm.state_size", "linear_value_head_dim"),
    ("ssm.group_count", "linear_num_key_heads"),
    ("ssm.time_step_rank", "linear_num_value_heads"),
];

impl Config {
    pub fn from_gguf(metadata: &Object) -> Result<Self> {
        let name = metadata.get("general.architecture").and_then(Value::as_str).unwrap_or_default();
        let get = |key: &str| metadata.get(&format!("{name}.{key}"));
        let renamed = FAMILIES.iter().find(|(theirs, _)| *theirs == name);
        let family = renamed.map_or(name, |(_, ours)| ours);
        let state_fields =
            if family.starts_with("qwen3") { &DELTA_NET_FIELDS[..] } else { &MAMBA_FIELDS };
        let mut fields = Object::from_iter([("model_type".into(), family.into())]);
        for (theirs, ours) in FIELDS.iter().chain(state_fields) {
            fields.extend(get(theirs).map(|value| (ours.to_string(), value.clone())));
        }
        // Where GGUF is silent about these, no family's default applies.
        fields.entry(KV_HEADS).or_insert(Value::Null);
        if family == "gemma3_text" {
            fields.insert("sliding_window".into(), Value::Null);
        }
        fields.insert("multi_query".into(), false.into());
        if let Some(window) = get("attention.sliding_window") {
            let is_chunked = family == "llama4_text";
            fields.insert(
                if is_chunked { "attention_chunk_size" } else { "sliding_window" }.into(),
                window.clone(),
            );
        }
        let is_encoder = matches!(family, "bert" | "t5encoder")
            || get("attention.causal") == Some(&false.into());
        let class = if is_encoder { "EncoderModel" } else { "ForCausalLM" };
        fields.insert("architectures".into(), json!([class]));

        let mut config = Self::new(fields);
        let Some(block_count) = config.size(LAYERS)? else { return Ok(config) };
        config.set(
            LAYERS,
            block_count.saturating_sub(config.size_or("num_nextn_predict_layers", 0)?) as u64,
        );
        let layers = 0..config.layer_count()?;
        let is_zero_at =
            |key: &str, index: usize| get(key).is_some_and(|values| values[index] == 0);
        let is_sliding_at = |index: usize| {
            get("attention.sliding_window_pattern")
                .is_some_and(|flags| flags[index] == true || flags[index] == 1)
        };
        let pattern_length = config.list("sliding_window_pattern").map(Vec::len);
        if let Some(length) = pattern_length {
            ensure!(
                length >= layers.end,
                "sliding_window_pattern names {length} layers of {}",
                layers.end
            );
        }
        let has_pattern = pattern_length.is_some();
        if has_pattern || layers.clone().any(|index| config.lists_no_heads_at(index)) {
            let kind_at = |index| match config.lists_no_heads_at(index) {
                false if is_sliding_at(index) => "sliding_attention",
                false => "full_attention",
                true if config.has("conv_L_cache") => "conv",
                true if family == "deci"
                    || family == "nemotron_h" && !is_zero_at("feed_forward_length", index) =>
                {
                    "mlp"
                }
                true => "linear_attention",
            };
            config.set("layer_types", layers.clone().map(kind_at).collect::<Value>());
        }
        let narrow = get("attention.key_length_swa")
            .map(|size| json!({"head_dim": size, "v_head_dim": get("attention.value_length_swa")}));
        let sliding = layers.filter(|&index| is_sliding_at(index));
        let overrides = sliding.filter_map(|index| Some((index.to_string(), narrow.clone()?)));
        config.set("per_layer_config", overrides.collect::<Object>());
        Ok(config)
    }
}
