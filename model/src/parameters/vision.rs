//! The vision tower of a language model, with what joins the two.

use super::{gated_feed, linear, not_known, plain_attention, plain_block};
use crate::config::{Config, FEED_WIDTH, HEADS, WIDTH};
use anyhow::Result;

const COLOURS: u128 = 3;

pub fn count(whole: &Config, text_width: u128) -> Result<u128> {
    let Some(tower) = whole.part("vision_config").filter(|_| !whole.has("audio_config")) else {
        return not_known(whole);
    };
    let has_bias = whole.flag("multimodal_projector_bias");
    let projector =
        |inputs| linear(inputs, text_width, has_bias) + linear(text_width, text_width, has_bias);
    let width = || tower.need(WIDTH);
    Ok(match whole.family() {
        "qwen2_vl" | "qwen2_5_vl" | "qwen3_vl" | "qwen3_vl_moe" | "qwen3_5" | "qwen3_5_moe" => {
            qwen(&tower, whole.family(), text_width)?
        }
        "gemma3" => transformer(&tower)? + width()? * (text_width + 1),
        "gemma4" => gemma4(&tower)? + width()? * text_width,
        "paligemma" => transformer(&tower)? + linear(width()?, text_width, true),
        "llava" | "llava_next" => {
            let features = whole.list("vision_feature_layer").map_or(1, Vec::len) as u128;
            let newline = if whole.is_one_of("llava_next") { text_width } else { 0 };
            transformer(&tower)? + projector(features * width()?) + newline
        }
        "mistral3" => {
            let merger = (whole.size_or("spatial_merge_size", 2)? * width()?).pow(2) + width()?;
            transformer(&tower)? + merger + projector(width()?)
        }
        "llama4" => {
            let mut clip = tower.clone();
            clip.set("model_type", "clip_vision_model");
            let adapter = tower.need(FEED_WIDTH)? * tower.need("projector_input_dim")?
                + tower.need("projector_output_dim")?.pow(2);
            transformer(&clip)? + adapter + tower.need("vision_output_dim")? * text_width
        }
        _ => return not_known(whole),
    })
}

fn transformer(tower: &Config) -> Result<u128> {
    let (width, inner_width) = (tower.need(WIDTH)?, tower.need(FEED_WIDTH)?);
    let (layers, patch_side) = (tower.layer_count()? as u128, tower.need("patch_size")?);
    let patches = COLOURS * patch_side.pow(2) * width;
    if tower.is_one_of("pixtral") {
        return Ok(patches
            + width
            + layers * (4 * width * width + gated_feed(width, inner_width, false) + 2 * width));
    }
    let block = plain_block(width, inner_width);
    let common = patches + (tower.need("image_size")? / patch_side).pow(2) * width + layers * block;
    match tower.family() {
        "clip_vision_model" => Ok(common + 6 * width),
        "siglip_vision_model" => {
            Ok(common + 3 * width + if tower.flag("vision_use_head") { block - width } else { 0 })
        }
        _ => not_known(tower),
    }
}

fn qwen(tower: &Config, family: &str, text_width: u128) -> Result<u128> {
    let width = tower.need(if family == "qwen2_vl" { "embed_dim" } else { WIDTH })?;
    let patch_values =
        COLOURS * tower.size_or("temporal_patch_size", 2)? * tower.need("patch_size")?.pow(2);
    let merged_width = width * tower.size_or("spatial_merge_size", 2)?.pow(2);
    let merger =
        linear(merged_width, merged_width + tower.size_or("out_hidden_size", text_width)?, true);
    let (block, rest) = match family {
        "qwen2_vl" => (plain_block(width, width * tower.size_or("mlp_ratio", 4)?), 2 * width),
        "qwen2_5_vl" => {
            (plain_attention(width) + gated_feed(width, tower.need(FEED_WIDTH)?, true), width)
        }
        _ => {
            let taps =
                tower.list("deepstack_visual_indexes").filter(|_| family.starts_with("qwen3_vl"));
            let tap_mergers = taps.map_or(0, Vec::len) as u128 * (merger + 2 * merged_width);
            let positions = tower.need("num_position_embeddings")?;
            (plain_block(width, tower.need(FEED_WIDTH)?), (positions + 3) * width + tap_mergers)
        }
    };
    Ok(patch_values * width + tower.need("depth")? * block + merger + rest)
}

fn gemma4(tower: &Config) -> Result<u128> {
    let (width, head_size) = (tower.need(WIDTH)?, tower.head_size()?);
    let attention =
        2 * width * head_size * (tower.need(HEADS)? + tower.kv_heads()?) + 2 * head_size;
    let block = attention + gated_feed(width, tower.need(FEED_WIDTH)?, false) + 4 * width;
    let inputs =
        COLOURS * tower.need("patch_size")?.pow(2) + 2 * tower.need("position_embedding_size")?;
    Ok(inputs * width + tower.layer_count()? as u128 * block)
}
