//! Sparse attention keeps a second, smaller cache, by which it picks or sums up older tokens.

use super::layers::{Kind, Layer};
use super::{Attention, Form};
use crate::config::{Config, underivable};
use anyhow::Result;

pub struct Summary {
    pub attention: Attention,
    /// The tokens of a group that is not yet complete, which wait in a buffer of fixed size.
    pub pending_values: u128,
}

pub fn of_layer(layer: &Layer, index: usize) -> Result<Option<Summary>> {
    let config = &layer.config;
    let (values_per_entry, tokens_per_entry, pending_per_token) = match layer.kind {
        Kind::Indexed if config.has("indexer_compress_ratio") => {
            if config.list("ple_layer_ids").is_some_and(|layers| !layers.is_empty()) {
                return underivable("the state of its n-gram embeddings is not known");
            }
            let size = config.need("indexer_head_dim")?;
            (size, config.need("indexer_compress_ratio")?, size + 2 * rotary_size(config)?)
        }
        Kind::Indexed => match config.list("indexer_types").and_then(|types| types.get(index)) {
            Some(kind) if kind == "shared" => return Ok(None),
            None if config.size_or("index_topk_freq", 1)? > 1
                || config.has("index_topk_pattern") =>
            {
                return underivable("the config does not list which layers share an index");
            }
            _ => (config.need("index_head_dim")?, 1, 0),
        },
        // Each token waits with its gate. Where groups overlap, two wait, at twice the width.
        Kind::Compressed => {
            let size = config.head_size()? + config.need("index_head_dim")?;
            (size, config.size_or("compress_rates.compressed_sparse_attention", 4)?, 8 * size)
        }
        Kind::HeavilyCompressed => {
            let size = config.head_size()?;
            (size, config.size_or("compress_rates.heavily_compressed_attention", 128)?, 2 * size)
        }
        _ => return Ok(None),
    };
    let attention = Attention { values_per_entry, form: Form::Summary { tokens_per_entry } };
    Ok(Some(Summary { attention, pending_values: tokens_per_entry * pending_per_token }))
}

fn rotary_size(config: &Config) -> Result<u128> {
    let share =
        config.get("rope_parameters.partial_rotary_factor").and_then(|share| share.as_f64());
    Ok((config.head_size()? as f64 * share.unwrap_or(1.0).min(1.0)) as u128)
}
