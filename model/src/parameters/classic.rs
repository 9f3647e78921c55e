//! Decoders from before Llama, and Mamba.

use super::{head, linear, plain_attention, plain_block, plain_feed};
use crate::cache::state::Mamba;
use crate::config::{Config, FEED_WIDTH, HEADS, WIDTH};
use anyhow::Result;

const FAMILIES: &str =
    "bloom falcon falcon_mamba gpt2 gpt_bigcode gpt_neo gpt_neox gptj mamba mamba2 mpt opt";

pub fn count(config: &Config) -> Result<Option<u128>> {
    if !config.is_one_of(FAMILIES) || config.flag("add_cross_attention") {
        return Ok(None);
    }
    let width = config.need(WIDTH)?;
    let inner_width = config.size_or(FEED_WIDTH, 4 * width)?;
    let (block, norm) = (plain_block(width, inner_width), 2 * width);
    let positions = |extra| anyhow::Ok((config.need("max_position_embeddings")? + extra) * width);
    let attention = |has_bias| {
        let key_width = config.kv_heads()? * config.head_size()?;
        anyhow::Ok(2 * linear(width, width + key_width, has_bias))
    };
    let token_width = config.size_or("word_embed_proj_dim", width)?;
    let (in_layer, outside) = match config.family() {
        "gpt2" => (block, positions(0)? + norm),
        "gpt_bigcode" => {
            (block - plain_attention(width) + attention(true)? + norm, positions(0)? + norm)
        }
        "gpt_neo" => (block - 3 * width, positions(0)? + norm),
        "gpt_neox" => (block - if config.flag("attention_bias") { 0 } else { 4 * width }, norm),
        "gptj" => (block - 4 * width - norm, norm),
        "bloom" => (block, 2 * norm),
        "mpt" => (
            4 * width * width
                + plain_feed(width, config.size_or("expansion_ratio", 4)? * width, false)
                + 2 * width,
            width,
        ),
        "opt" => {
            let projections = if token_width == width { 0 } else { 2 * token_width * width };
            (
                block,
                positions(2)?
                    + projections
                    + if config.flag("do_layer_norm_before") { norm } else { 0 },
            )
        }
        "falcon" => {
            let parallel_norms = if config.flag("new_decoder_architecture") { 2 } else { 1 };
            let norms = if config.flag("parallel_attn") {
                config.size_or("num_ln_in_parallel_attn", parallel_norms)?
            } else {
                2
            };
            let has_bias = config.flag("bias");
            (attention(has_bias)? + plain_feed(width, inner_width, has_bias) + norms * norm, norm)
        }
        _ => (mamba(config, width)? + width, width),
    };
    let tokens = config.need("vocab_size")? * token_width
        + head(config, token_width, config.is_one_of("gptj"))?;
    Ok(Some(config.layer_count()? as u128 * in_layer + outside + tokens))
}

fn mamba(config: &Config, width: u128) -> Result<u128> {
    let Mamba { inner_width, state_size, channels, kernel } = Mamba::of(config)?;
    let has_bias = config.flag("use_bias");
    let common = linear(width, inner_width + channels, has_bias)
        + linear(kernel, channels, config.flag("use_conv_bias"))
        + linear(inner_width, width, has_bias);
    if config.is_one_of("mamba2") {
        let heads = config.need(HEADS)?;
        return Ok(common + linear(width, heads, has_bias) + 3 * heads + inner_width);
    }
    let rank = match config.text("time_step_rank") {
        Some("auto") => width.div_ceil(16),
        _ => config.size_or("time_step_rank", width.div_ceil(16))?,
    };
    Ok(common + inner_width * (2 * rank + 3 * state_size + 2))
}
