//! The state that a linear layer keeps for each sequence, however long.

use crate::config::{Config, HEADS, WIDTH, underivable};
use anyhow::Result;

#[derive(Clone, Copy, Default)]
pub struct State {
    /// In the type that the model computes in: mostly a convolution's last inputs.
    pub plain_values: u128,
    /// Recurrences add up errors, so they are kept in float32.
    pub float32_values: u128,
}

pub fn of_layer(config: &Config) -> Result<State> {
    let (plain_values, float32_values) = if config.has("linear_num_value_heads") {
        let net = DeltaNet::of(config)?;
        (net.channels() * net.kernel, net.value_width * net.key_size)
    } else if config.has("linear_head_dim") {
        let size = config.need("linear_head_dim")?;
        let width = config.need("linear_num_heads")? * size;
        let kernel = match config.size("linear_attn_config.short_conv_kernel_size")? {
            Some(kernel) => kernel,
            None => config.need("linear_conv_kernel_dim")?,
        };
        (3 * width * kernel, width * size)
    } else if config.has("mamba_d_state") {
        let mamba = Mamba::of(config)?;
        (mamba.channels * mamba.kernel, mamba.inner_width * mamba.state_size)
    } else if config.has("conv_L_cache") {
        (config.need(WIDTH)? * config.need("conv_L_cache")?, 0)
    } else if config.is_one_of("minimax") {
        (config.need(HEADS)? * config.head_size()?.pow(2), 0)
    } else {
        return underivable("the state of its linear layers is of an unknown kind");
    };
    Ok(State { plain_values, float32_values })
}

/// Qwen's gated linear attention.
pub struct DeltaNet {
    pub key_size: u128,
    pub key_width: u128,
    pub value_heads: u128,
    pub value_width: u128,
    pub kernel: u128,
}

impl DeltaNet {
    pub fn of(config: &Config) -> Result<Self> {
        let key_size = config.need("linear_key_head_dim")?;
        let value_heads = config.need("linear_num_value_heads")?;
        Ok(Self {
            key_size,
            key_width: key_size * config.need("linear_num_key_heads")?,
            value_heads,
            value_width: value_heads * config.need("linear_value_head_dim")?,
            kernel: config.need("linear_conv_kernel_dim")?,
        })
    }

    pub fn channels(&self) -> u128 {
        2 * self.key_width + self.value_width
    }
}

pub struct Mamba {
    pub inner_width: u128,
    pub state_size: u128,
    /// Of its convolution. Mamba 2 passes its groups' B and C through that too.
    pub channels: u128,
    pub kernel: u128,
}

impl Mamba {
    pub fn of(config: &Config) -> Result<Self> {
        let inner_width = match (config.size("mamba_d_ssm")?, config.size("mamba_num_heads")?) {
            (Some(width), _) => width,
            (None, Some(heads)) => heads * config.need("mamba_head_dim")?,
            (None, None) if config.is_one_of("falcon_mamba") && config.has("intermediate_size") => {
                config.need("intermediate_size")?
            }
            (None, None) => config.need("mamba_expand")? * config.need(WIDTH)?,
        };
        let state_size = config.need("mamba_d_state")?;
        let groups = match config.is_one_of("falcon_mamba jamba mamba zamba") {
            true => 0,
            false => config.need("mamba_n_groups")?,
        };
        let channels = inner_width + 2 * groups * state_size;
        Ok(Self { inner_width, state_size, channels, kernel: config.need("mamba_d_conv")? })
    }
}
