//! Which kind each layer is. Recent configs list them, and older ones give a rule.

use crate::config::{Config, KV_HEADS, underivable};
use anyhow::{Result, ensure};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Full,
    Sliding,
    Chunked,
    /// Full attention with a second, small cache of keys that picks the tokens to attend to.
    Indexed,
    /// A window, and an index and a summary of all that came before.
    Compressed,
    /// A window, and a coarser summary.
    HeavilyCompressed,
    /// Linear attention, a state-space layer or a convolution: a state of fixed size.
    Linear,
    /// Linear, and full attention too.
    Hybrid,
    CrossOnly,
    FeedForward,
}

impl Kind {
    pub fn attends(self) -> bool {
        !matches!(self, Self::Linear | Self::FeedForward)
    }
}

pub struct Layer {
    pub kind: Kind,
    /// It reads an earlier layer's cache, and keeps none.
    pub is_sharing: bool,
    pub config: Config,
}

pub fn layers(config: &Config) -> Result<Vec<Layer>> {
    let count = config.layer_count()?;
    let first_sharing = count.saturating_sub(config.size_or("num_kv_shared_layers", 0)? as usize);
    let layer_at = |index| {
        let has_no_heads = config.lists_no_heads_at(index);
        let mut config = config.of_layer(index);
        let kind = match kind_of(&config, index, count)? {
            Kind::Full if config.has("indexer_compress_ratio") => Kind::Indexed,
            kind => kind,
        };
        if has_no_heads && kind.attends() {
            return underivable(format!(
                "layer {index} has no heads, and what it does instead is not known"
            ));
        }
        adapt(&mut config, kind)?;
        Ok(Layer { kind, is_sharing: index >= first_sharing, config })
    };
    (0..count).map(layer_at).collect()
}

/// Families whose heads differ by the kind of layer.
fn adapt(config: &mut Config, kind: Kind) -> Result<()> {
    if kind == Kind::Full && !config.has("per_layer_config") {
        if let Some(size) = config.size("global_head_dim")? {
            config.set("head_dim", size as u64);
        }
        if let Some(heads) = config.size("num_global_key_value_heads")?
            && config.flag("attention_k_eq_v")
        {
            config.set(KV_HEADS, heads as u64);
        }
    }
    if kind == Kind::Sliding && config.is_one_of("mimo_v2_flash") {
        config.set(KV_HEADS, 2 * config.kv_heads()? as u64);
    }
    Ok(())
}

fn kind_of(config: &Config, index: usize, count: usize) -> Result<Kind> {
    if config.is_one_of("gemma4_text gemma4_unified_text") && index + 1 == count {
        return Ok(Kind::Full);
    }
    if config.lists("cross_attention_layers", index) {
        return Ok(Kind::CrossOnly);
    }
    if let Some(names) = config.list("layer_types") {
        ensure!(names.len() >= count, "layer_types names {} layers of {count}", names.len());
        return named(names[index].as_str().unwrap_or("null"));
    }
    if config.is_one_of("deepseek_v4") {
        return match config.list("compress_ratios").and_then(|ratios| ratios.get(index)?.as_u64()) {
            Some(0) => Ok(Kind::Sliding),
            Some(4) => Ok(Kind::Compressed),
            Some(128) => Ok(Kind::HeavilyCompressed),
            _ => underivable("the config does not say how each layer compresses"),
        };
    }
    if let Some(pattern) = config.text("hybrid_override_pattern") {
        return named(pattern.get(index..=index).unwrap_or(pattern));
    }
    match linear_rule(config, index)? {
        Some(kind) => Ok(kind),
        None if config.has("sparse_attention_config") => {
            underivable("the config does not list its layer_types")
        }
        None if config.has("index_head_dim") && config.has("kv_lora_rank") => Ok(Kind::Indexed),
        None => window_rule(config, index),
    }
}

fn named(name: &str) -> Result<Kind> {
    Ok(match name {
        "full_attention" | "attention" | "*" => Kind::Full,
        "sliding_attention" => Kind::Sliding,
        "chunked_attention" => Kind::Chunked,
        "indexed_attention"
        | "deepseek_sparse_attention"
        | "minimax_m3_sparse"
        | "qwen_sparse_attention" => Kind::Indexed,
        "compressed_sparse_attention" => Kind::Compressed,
        "heavily_compressed_attention" => Kind::HeavilyCompressed,
        "linear_attention" | "mamba" | "conv" | "M" => Kind::Linear,
        "hybrid" => Kind::Hybrid,
        "mlp" | "moe" | "-" | "E" => Kind::FeedForward,
        _ => return underivable(format!("layers of the type {name} are not known")),
    })
}

/// None for a model without linear layers.
fn linear_rule(config: &Config, index: usize) -> Result<Option<Kind>> {
    let is_full = if config.is_one_of("mamba mamba2 falcon_mamba") {
        false
    } else if config.is_one_of("falcon_h1") {
        return Ok(Some(Kind::Hybrid));
    } else if let Some(interval) = config.size("full_attention_interval")? {
        (index as u128 + 1).is_multiple_of(interval)
    } else if config.is_one_of("jamba") {
        index as u128 % config.need("attn_layer_period")?
            == config.size_or("attn_layer_offset", 0)?
    } else if config.is_one_of("bamba") {
        config.lists("attn_layer_indices", index)
    } else if config.has("full_attn_idxs") {
        config.lists("full_attn_idxs", index)
    } else if config.has("linear_attn_config.full_attn_layers") {
        config.lists("linear_attn_config.full_attn_layers", index + 1)
    } else if let Some(kinds) = config.list("attn_type_list") {
        kinds.get(index).is_some_and(|kind| *kind == 1)
    } else if config.has("mamba_d_state")
        || config.has("linear_head_dim")
        || config.has("linear_num_value_heads")
        || config.is_one_of("minimax")
    {
        return underivable("the config does not say which layers attend");
    } else {
        return Ok(None);
    };
    Ok(Some(if is_full { Kind::Full } else { Kind::Linear }))
}

fn window_rule(config: &Config, index: usize) -> Result<Kind> {
    let is_every = |key| anyhow::Ok((index as u128 + 1).is_multiple_of(config.need(key)?));
    let has_rope = || match config.list("no_rope_layers").and_then(|flags| flags.get(index)) {
        Some(flag) => anyhow::Ok(*flag != 0),
        None => Ok(!is_every("no_rope_layer_interval")?),
    };
    if config.size("attention_chunk_size")?.is_some() {
        return Ok(if has_rope()? { Kind::Chunked } else { Kind::Full });
    }
    let is_off = config.has("use_sliding_window") && !config.flag("use_sliding_window")
        || config.get("sliding_window").is_some_and(|window| *window == -1);
    if is_off || config.size("sliding_window")?.is_none() {
        return Ok(Kind::Full);
    }
    let first_windowed = config.size_or("max_window_layers", 0)? as usize;
    let letters = config.text("sliding_window_pattern").filter(|text| text.contains('L'));
    let is_sliding = match (config.family(), letters) {
        ("qwen2_moe", _) => index.is_multiple_of(2) && index < first_windowed,
        ("qwen3_moe", _) => true,
        ("smollm3", _) => !has_rope()?,
        ("afmoe", _) => !is_every("global_attn_every_n_layers")?,
        (_, Some(letters)) => letters.as_bytes()[index % letters.len()] == b'L',
        _ if config.has("sliding_window_pattern") => !is_every("sliding_window_pattern")?,
        _ if config.has("max_window_layers") => index >= first_windowed,
        _ if config.is_one_of(WINDOWED_THROUGHOUT) => true,
        _ => return underivable("the config does not say which layers have the sliding window"),
    };
    Ok(if is_sliding { Kind::Sliding } else { Kind::Full })
}

const WINDOWED_THROUGHOUT: &str =
    "doge llama ministral ministral3 mistral mixtral moshi phi3 phi4_multimodal phimoe starcoder2";
