//! Llama and its descendants, which differ in their norms, biases and experts.

use super::{gated_feed, head, linear, plain_feed};
use crate::cache::layers::{Kind, Layer, layers};
use crate::cache::state::DeltaNet;
use crate::config::{Config, FEED_WIDTH, HEADS, WIDTH};
use anyhow::Result;

const FAMILIES: &str = "
    arcee cohere cohere2 deepseek_v2 deepseek_v3 deepseek_v32 ernie4_5 exaone4 gemma gemma2
    gemma3_text gemma4_text glm glm4 glm4_moe glm4_moe_lite gpt_oss granite granitemoe helium
    kimi_k2 llama llama4_text minicpm3 minimax_m2 ministral ministral3 mistral mixtral olmo olmo2
    olmo3 olmoe phi phi3 phimoe qwen2 qwen2_5_vl qwen2_5_vl_text qwen2_moe qwen2_vl qwen2_vl_text
    qwen3 qwen3_5_moe_text qwen3_5_text qwen3_moe qwen3_next qwen3_vl_moe_text qwen3_vl_text
    seed_oss smollm3 stablelm starcoder2 vaultgemma";

const NORM_EACH_HEAD: &str = "
    exaone4 gemma3_text gemma4_text qwen3 qwen3_5_moe_text qwen3_5_text qwen3_moe qwen3_next
    qwen3_vl_moe_text qwen3_vl_text";
const NORM_ALL_HEADS: &str = "minimax_m2 olmo2 olmo3 olmoe";
const GATE_ATTENTION: &str = "qwen3_5_moe_text qwen3_5_text qwen3_next";

pub fn count(config: &Config) -> Result<Option<u128>> {
    if !config.is_one_of(FAMILIES) {
        return Ok(None);
    }
    let width = config.need(WIDTH)?;
    let norm = match config.family() {
        "olmo" => 0,
        "phi" | "phimoe" | "stablelm" | "starcoder2" => 2 * width,
        _ => width,
    };
    let norms_in_layer = match config.family() {
        "cohere" | "cohere2" | "phi" => 1,
        "stablelm" if config.flag("use_parallel_residual") => 1,
        "gemma2" | "gemma3_text" | "gemma4_text" | "glm4" => 4,
        _ => 2,
    };
    let has_head_bias = config.is_one_of("phi") || config.flag("lm_head_bias");
    let mut total = config.need("vocab_size")? * width + norm + head(config, width, has_head_bias)?;
    let layers = layers(config)?;
    for (index, layer) in layers.iter().enumerate() {
        total += norms_in_layer * norm + feed_forward(layer, index, width)?;
        total += match layer.kind {
            Kind::Linear => delta_net(&layer.config, width)?,
            _ if config.has("kv_lora_rank") => latent_attention(layer, width)?,
            _ => attention(layer, width)?,
        };
    }
    if let Some(size) = config.size("hidden_size_per_layer_input")? {
        let in_layer = (config.need("vocab_size_per_layer_input")? + 3 * width) * size + width;
        total += layers.len() as u128 * in_layer + size;
    }
    Ok(Some(total))
}

fn attention(layer: &Layer, width: u128) -> Result<u128> {
    let config = &layer.config;
    let (heads, size) = (config.need(HEADS)?, config.head_size()?);
    let (query_width, key_width) = (heads * size, config.kv_heads()? * size);
    let has_biases =
        config.flag("attention_bias") || config.flag("use_bias") || config.is_one_of("phi");
    let has_input_bias = has_biases || config.flag("qkv_bias") || config.flag("use_qkv_bias");
    let has_output_bias = match config.family() {
        "glm" | "glm4" | "glm4_moe" | "helium" => false,
        "seed_oss" => config.flag("attention_out_bias"),
        family => has_biases && !family.starts_with("qwen2"),
    };
    let (query_norm, key_norm) = match config.family() {
        _ if config.is_one_of(NORM_EACH_HEAD) => (size, size),
        _ if config.is_one_of(NORM_ALL_HEADS) => (query_width, key_width),
        "glm4_moe" if config.flag("use_qk_norm") => (size, size),
        "cohere" if config.flag("use_qk_norm") => (query_width, key_width),
        "stablelm" if config.flag("qk_layernorm") => (query_width, key_width),
        "phi" if config.flag("qk_layernorm") => (2 * size, 2 * size),
        _ => (0, 0),
    };
    let queries = if config.is_one_of(GATE_ATTENTION) { 2 } else { 1 };
    let key_and_value =
        if layer.kind == Kind::Full && config.flag("attention_k_eq_v") { 1 } else { 2 };
    let own_keys = key_and_value * linear(width, key_width, has_input_bias) + key_norm;
    let sinks = if config.is_one_of("gpt_oss") { heads } else { 0 };
    Ok(queries * linear(width, query_width, has_input_bias)
        + query_norm
        + if layer.is_sharing { 0 } else { own_keys }
        + linear(query_width, width, has_output_bias)
        + sinks)
}

fn latent_attention(layer: &Layer, width: u128) -> Result<u128> {
    let config = &layer.config;
    let (heads, rank, has_bias) =
        (config.need(HEADS)?, config.need("kv_lora_rank")?, config.flag("attention_bias"));
    let (plain_size, rope_size) =
        (config.need("qk_nope_head_dim")?, config.need("qk_rope_head_dim")?);
    let value_size = config.size_or("v_head_dim", width / heads)?;
    let query_width = heads * (plain_size + rope_size);
    let query = match config.size("q_lora_rank")? {
        Some(rank) => linear(width, rank, has_bias) + rank + rank * query_width,
        None => width * query_width,
    };
    let mut indexer = 0;
    if layer.kind == Kind::Indexed {
        let (heads, size) = (config.need("index_n_heads")?, config.need("index_head_dim")?);
        indexer = config.need("q_lora_rank")? * heads * size + (width + 2) * size + width * heads;
    }
    Ok(query
        + linear(width, rank + rope_size, has_bias)
        + rank
        + rank * heads * (plain_size + value_size)
        + linear(heads * value_size, width, has_bias)
        + indexer)
}

fn delta_net(config: &Config, width: u128) -> Result<u128> {
    let net = DeltaNet::of(config)?;
    let inputs = width * (net.channels() + net.value_width + 2 * net.value_heads);
    let decay_and_norm = 2 * net.value_heads + net.value_width / net.value_heads;
    Ok(inputs + net.channels() * net.kernel + decay_and_norm + net.value_width * width)
}

fn feed_forward(layer: &Layer, index: usize, width: u128) -> Result<u128> {
    let config = &layer.config;
    let has_bias =
        config.flag("mlp_bias") || config.flag("use_bias") || config.is_one_of("gpt_oss phi");
    let gated = |inner_width| gated_feed(width, inner_width, has_bias);
    let dense = || {
        anyhow::Ok(match config.family() {
            "arcee" | "phi" | "starcoder2" => plain_feed(width, config.need(FEED_WIDTH)?, has_bias),
            "llama4_text" => gated(config.need("intermediate_size_mlp")?),
            _ if layer.is_sharing && config.flag("use_double_wide_mlp") => {
                gated(2 * config.need(FEED_WIDTH)?)
            }
            _ => gated(config.need(FEED_WIDTH)?),
        })
    };
    if !has_experts(config, index)? {
        return dense();
    }
    let experts = config.need("num_experts")?;
    let expert_width = match config.size("moe_intermediate_size")? {
        Some(width) => width,
        None => config.need(FEED_WIDTH)?,
    };
    let beside_experts = match (config.family(), config.size("shared_expert_intermediate_size")?) {
        ("gemma4_text", _) => dense()? + 4 * width + experts,
        ("llama4_text", _) => gated(expert_width),
        (_, Some(shared_width)) => gated(shared_width) + width,
        (_, None) => gated(expert_width) * config.size_or("n_shared_experts", 0)?,
    };
    Ok(experts * gated(expert_width) + linear(width, experts, has_bias) + beside_experts)
}

fn has_experts(config: &Config, index: usize) -> Result<bool> {
    let is_every = |key| anyhow::Ok((index as u128 + 1).is_multiple_of(config.size_or(key, 1)?));
    let is_always_sparse = config.is_one_of("gpt_oss granitemoe minimax_m2 mixtral olmoe phimoe");
    let listed = config.list("mlp_layer_types").and_then(|kinds| kinds.get(index));
    Ok(match (config.family(), listed) {
        ("gemma4_text", _) => config.flag("enable_moe_block"),
        _ if config.size("num_experts")?.is_none() => is_always_sparse,
        (_, Some(kind)) => kind == "sparse",
        _ if config.has("moe_layers") => config.lists("moe_layers", index),
        _ => {
            index as u128 >= config.size_or("first_k_dense_replace", 0)?
                && !config.lists("mlp_only_layers", index)
                && is_every("decoder_sparse_step")?
                && is_every("interleave_moe_layer_step")?
        }
    })
}
