//! What a model keeps between tokens, counted in values, as transformers' own cache holds them.

mod families;
pub mod layers;
pub mod state;

use super::config::{Config, underivable};
use anyhow::Result;
use families::Standing;
use layers::{Kind, Layer};
use state::State;

#[derive(Default)]
pub struct Cache {
    /// Layers that are alike, and how many there are of each.
    pub groups: Vec<(Attention, usize)>,
    pub state: State,
    pub linear_layers: usize,
    pub sharing_layers: usize,
    pub cross_values_per_source_token: u128,
    /// The family is not known, and was taken for an ordinary one.
    pub is_assumed: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Attention {
    pub values_per_token: u128,
    pub window_tokens: Option<u128>,
    pub is_latent: bool,
}

impl Cache {
    pub fn of(config: &Config) -> Result<Self> {
        let mut cache = Self::default();
        match families::standing(config)? {
            Standing::KeepsNoCache => return Ok(cache),
            Standing::Ordinary => cache.is_assumed = true,
            Standing::Checked => {}
        }
        for (index, layer) in layers::layers(config)?.iter().enumerate() {
            cache.add(index, layer)?;
        }
        Ok(cache)
    }

    fn add(&mut self, index: usize, layer: &Layer) -> Result<()> {
        let (kind, config) = (layer.kind, &layer.config);
        if matches!(kind, Kind::Linear | Kind::Hybrid) {
            let state = state::of_layer(config)?;
            self.state.plain_values += state.plain_values;
            self.state.float32_values += state.float32_values;
            self.linear_layers += 1;
        }
        if matches!(kind, Kind::Linear | Kind::FeedForward) {
            return Ok(());
        }
        if layer.is_sharing {
            self.sharing_layers += 1;
            return Ok(());
        }
        let latent_size = config.size("kv_lora_rank")?;
        let mut values_per_token = match latent_size {
            Some(size) => size + config.size_or("qk_rope_head_dim", 0)?,
            None => {
                let key_size = config.head_size()?;
                config.kv_heads()? * (key_size + config.size_or("v_head_dim", key_size)?)
            }
        };
        if kind == Kind::CrossOnly
            || config.flag("is_encoder_decoder")
            || config.flag("add_cross_attention")
        {
            self.cross_values_per_source_token += values_per_token;
        }
        let mut window_tokens = None;
        match kind {
            Kind::CrossOnly => return Ok(()),
            Kind::Sliding => window_tokens = Some(config.need("sliding_window")?),
            Kind::Chunked => window_tokens = Some(config.need("attention_chunk_size")?),
            Kind::Indexed => values_per_token += index_values(config, index)?,
            _ => {}
        }
        let attention =
            Attention { values_per_token, window_tokens, is_latent: latent_size.is_some() };
        match self.groups.iter_mut().find(|(known, _)| *known == attention) {
            Some((_, count)) => *count += 1,
            None => self.groups.push((attention, 1)),
        }
        Ok(())
    }

    /// While no window is full.
    pub fn values_per_token(&self) -> u128 {
        self.groups
            .iter()
            .map(|&(attention, count)| attention.values_per_token * count as u128)
            .sum()
    }

    pub fn values_at(&self, context_tokens: u128) -> u128 {
        let of_group = |&(attention, count): &(Attention, usize)| {
            // The token being read completes a window, so one fewer is kept.
            let kept = attention
                .window_tokens
                .map_or(context_tokens, |window| context_tokens.min(window - 1));
            attention.values_per_token * kept * count as u128
        };
        self.groups.iter().map(of_group).sum()
    }
}

fn index_values(config: &Config, index: usize) -> Result<u128> {
    match config.list("indexer_types").and_then(|types| types.get(index)) {
        _ if !config.has("kv_lora_rank") => {
            underivable("its sparse attention is of an unknown kind")
        }
        Some(kind) if kind == "shared" => Ok(0),
        None if config.size_or("index_topk_freq", 1)? > 1 || config.has("index_topk_pattern") => {
            underivable("the config does not list which layers share an index")
        }
        _ => config.need("index_head_dim"),
    }
}
