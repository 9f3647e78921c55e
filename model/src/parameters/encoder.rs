//! Encoders, alone or with a decoder.

use super::{gated_feed, head, labels, linear, plain_attention, plain_block, plain_feed};
use crate::config::{Config, FEED_WIDTH, HEADS, WIDTH, underivable};
use anyhow::Result;

pub fn count(config: &Config) -> Result<Option<u128>> {
    let is_whole =
        config.class().is_empty() || config.class().ends_with("ForConditionalGeneration");
    match config.family() {
        "bert" | "distilbert" | "roberta" | "xlm-roberta" => bert(config).map(Some),
        "t5" | "mt5" if is_whole => t5(config).map(Some),
        "bart" | "mbart" | "whisper" if is_whole => bart(config).map(Some),
        _ => Ok(None),
    }
}

fn bert(config: &Config) -> Result<u128> {
    let (width, vocabulary) = (config.need(WIDTH)?, config.need("vocab_size")?);
    let is_distilled = config.is_one_of("distilbert");
    let token_types = if is_distilled { 0 } else { config.size_or("type_vocab_size", 2)? };
    let embeddings =
        (vocabulary + config.need("max_position_embeddings")? + token_types + 2) * width;
    let dense = linear(width, width, true);
    let top = match config.class().split_once("For").map(|(_, task)| task) {
        None if !config.flag("is_decoder") => {
            if is_distilled {
                0
            } else {
                dense
            }
        }
        Some("MaskedLM") => dense + 2 * width + head(config, width, true)?,
        Some("SequenceClassification") => dense + linear(width, labels(config)?, true),
        Some("TokenClassification" | "QuestionAnswering") => linear(width, labels(config)?, true),
        _ => return underivable(format!("the tensors of {} are not known", config.class())),
    };
    Ok(embeddings
        + config.layer_count()? as u128 * plain_block(width, config.need(FEED_WIDTH)?)
        + top)
}

fn t5(config: &Config) -> Result<u128> {
    let (width, heads) = (config.need(WIDTH)?, config.need(HEADS)?);
    let attention = 4 * width * heads * config.head_size()? + width;
    let is_gated = config
        .text("feed_forward_proj")
        .map_or(config.is_one_of("mt5"), |kind| kind.starts_with("gated"));
    let feed =
        if is_gated { gated_feed } else { plain_feed }(width, config.need(FEED_WIDTH)?, false)
            + width;
    let once_in_stack = config.size_or("relative_attention_num_buckets", 32)? * heads + width;
    Ok(config.need("num_layers")? * (attention + feed)
        + config.layer_count()? as u128 * (2 * attention + feed)
        + 2 * once_in_stack
        + super::in_embeddings(config)?)
}

fn bart(config: &Config) -> Result<u128> {
    let (width, positions) = (config.need(WIDTH)?, config.need("max_position_embeddings")?);
    let encoder =
        config.need("encoder_layers")? * plain_block(width, config.need("encoder_ffn_dim")?);
    let in_decoder_layer =
        plain_block(width, config.need("decoder_ffn_dim")?) + plain_attention(width);
    let decoder_layers = config.layer_count()? as u128;
    let layers = encoder + decoder_layers * in_decoder_layer + super::in_embeddings(config)?;
    if !config.is_one_of("whisper") {
        let norms = if config.is_one_of("mbart") { 4 } else { 2 };
        return Ok(layers + 2 * (positions + 2) * width + norms * 2 * width);
    }
    let convolutions =
        linear(3 * config.need("num_mel_bins")?, width, true) + linear(3 * width, width, true);
    let missing_key_biases = (config.need("encoder_layers")? + 2 * decoder_layers) * width;
    Ok(layers + convolutions + (positions + config.need("max_source_positions")? + 4) * width
        - missing_key_biases)
}
