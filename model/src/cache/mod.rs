//! What a model keeps between tokens, counted in values, as transformers' own cache holds them.

mod families;
pub mod layers;
pub mod llama_cpp;
mod sparse;
pub mod state;

use super::config::Config;
use anyhow::Result;
use families::Standing;
use layers::{Kind, Layer};
use state::State;

#[derive(Default)]
pub struct Cache {
    /// Layers that are alike, and how many there are of each.
    pub groups: Vec<(Attention, usize)>,
    pub state: State,
    pub sharing_layers: usize,
    pub cross_values_per_source_token: u128,
    /// The family is not known, and was taken for an ordinary one.
    pub is_assumed: bool,
}

/// What one layer keeps of the tokens that it has read.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Attention {
    pub values_per_entry: u128,
    pub form: Form,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Form {
    Full,
    Latent,
    Window {
        tokens: u128,
    },
    /// Beside a layer's keys and values: one entry for each group of tokens.
    Summary {
        tokens_per_entry: u128,
    },
}

impl Attention {
    /// While its window is not full.
    pub fn values_per_token(self) -> u128 {
        match self.form {
            Form::Summary { tokens_per_entry } => self.values_per_entry.div_ceil(tokens_per_entry),
            _ => self.values_per_entry,
        }
    }

    fn values_at(self, context_tokens: u128) -> u128 {
        let entries = match self.form {
            Form::Full | Form::Latent => context_tokens,
            // The token being read completes a window, so one fewer is kept.
            Form::Window { tokens } => context_tokens.min(tokens - 1),
            Form::Summary { tokens_per_entry } => context_tokens.div_ceil(tokens_per_entry),
        };
        self.values_per_entry * entries
    }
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
        }
        if !kind.attends() {
            return Ok(());
        }
        if layer.is_sharing {
            self.sharing_layers += 1;
            return Ok(());
        }
        let (values_per_entry, unbounded) = match config.size("kv_lora_rank")? {
            Some(size) => (size + config.size_or("qk_rope_head_dim", 0)?, Form::Latent),
            None => {
                let key_size = config.head_size()?;
                (
                    config.kv_heads()? * (key_size + config.size_or("v_head_dim", key_size)?),
                    Form::Full,
                )
            }
        };
        if kind == Kind::CrossOnly
            || config.flag("is_encoder_decoder")
            || config.flag("add_cross_attention")
        {
            self.cross_values_per_source_token += values_per_entry;
        }
        let form = match kind {
            Kind::CrossOnly => return Ok(()),
            Kind::Sliding | Kind::Compressed | Kind::HeavilyCompressed => {
                Form::Window { tokens: config.need("sliding_window")? }
            }
            Kind::Chunked => Form::Window { tokens: config.need("attention_chunk_size")? },
            _ => unbounded,
        };
        self.add_to_group(Attention { values_per_entry, form });
        if let Some(summary) = sparse::of_layer(layer, index)? {
            self.state.plain_values += summary.pending_values;
            self.add_to_group(summary.attention);
        }
        Ok(())
    }

    fn add_to_group(&mut self, attention: Attention) {
        match self.groups.iter_mut().find(|(known, _)| *known == attention) {
            Some((_, count)) => *count += 1,
            None => self.groups.push((attention, 1)),
        }
    }

    pub fn has(&self, is_wanted: impl Fn(Form) -> bool) -> bool {
        self.groups.iter().any(|(attention, _)| is_wanted(attention.form))
    }

    pub fn has_windows(&self) -> bool {
        self.has(|form| matches!(form, Form::Window { .. }))
    }

    pub fn values_per_token(&self) -> u128 {
        self.groups
            .iter()
            .map(|&(attention, count)| attention.values_per_token() * count as u128)
            .sum()
    }

    pub fn values_at(&self, context_tokens: u128) -> u128 {
        self.groups
            .iter()
            .map(|&(attention, count)| attention.values_at(context_tokens) * count as u128)
            .sum()
    }
}
