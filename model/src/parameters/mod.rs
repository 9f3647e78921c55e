//! Parameters from a config alone, for the families whose every tensor is known.

mod classic;
mod decoder;
mod encoder;
mod vision;

use super::config::{Config, WIDTH, underivable};
use anyhow::Result;

pub fn count(whole: &Config) -> Result<u128> {
    let text = whole.text_part();
    let towers = match whole.has_text_part() || whole.has("vision_config") {
        true => vision::count(whole, text.need(WIDTH)?)?,
        false => 0,
    };
    for count_if_known in [decoder::count, classic::count, encoder::count] {
        if let Some(count) = count_if_known(&text)? {
            return Ok(count + towers);
        }
    }
    not_known(&text)
}

/// The tables that turn tokens into vectors and back, which quantisation leaves alone.
pub fn in_embeddings(config: &Config) -> Result<u128> {
    let width = config.need(WIDTH)?;
    Ok(config.need("vocab_size")? * width + head(config, width, false)?)
}

fn not_known<T>(config: &Config) -> Result<T> {
    underivable(match config.family() {
        "" => "the config has no model_type".into(),
        family => format!("the tensors of {family} are not known"),
    })
}

fn linear(inputs: u128, outputs: u128, has_bias: bool) -> u128 {
    (inputs + u128::from(has_bias)) * outputs
}

/// Two linear layers, out to `inner_width` and back.
fn plain_feed(width: u128, inner_width: u128, has_bias: bool) -> u128 {
    linear(width, inner_width, has_bias) + linear(inner_width, width, has_bias)
}

fn gated_feed(width: u128, inner_width: u128, has_bias: bool) -> u128 {
    plain_feed(width, inner_width, has_bias) + linear(width, inner_width, has_bias)
}

/// Four square projections with biases, and a layer norm.
fn plain_attention(width: u128) -> u128 {
    4 * linear(width, width, true) + 2 * width
}

/// The layer of BERT, GPT-2 and ViT.
fn plain_block(width: u128, inner_width: u128) -> u128 {
    plain_attention(width) + plain_feed(width, inner_width, true) + 2 * width
}

fn labels(config: &Config) -> Result<u128> {
    match config.get("id2label").and_then(|labels| labels.as_object()) {
        Some(labels) => Ok(labels.len() as u128),
        None => config.size_or("num_labels", 2),
    }
}

/// What the saved class puts on top of a decoder.
fn head(config: &Config, width: u128, has_bias: bool) -> Result<u128> {
    let (class, vocabulary) = (config.class(), config.need("vocab_size")?);
    if class.ends_with("Classification") {
        Ok(linear(width, labels(config)?, class.contains("Token")))
    } else if class.ends_with("Model") && !class.ends_with("HeadModel") {
        Ok(0)
    } else {
        Ok(linear(if config.flag("tie_word_embeddings") { 0 } else { width }, vocabulary, has_bias))
    }
}
