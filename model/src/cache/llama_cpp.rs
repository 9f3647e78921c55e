//! The cache that llama.cpp allocates for a model with sliding windows, with its default options.
//! It is larger than the windows are. tests/test_model_llama_cpp.py holds this against its log.

use super::{Cache, Form};
use crate::Derived;
use crate::config::Config;

/// The number of tokens that a layer has room for is a multiple of this.
const PADDING_TOKENS: u128 = 256;
/// Beside its window, a layer has room for the tokens that are read at once: `--ubatch-size`.
const MICRO_BATCH_TOKENS: u128 = 512;
/// llama.cpp takes no other size for Llama 4's chunks, whatever the file says.
const LLAMA4_CHUNK_TOKENS: u128 = 8192;

const WINDOWS_HEEDED: &str = "cohere2 gemma2 gemma3_text gemma4_text gpt_oss olmo2";
const WINDOWS_IGNORED: &str = "llama ministral3 phi3 starcoder2";

/// Of one sequence.
pub fn values_at(cache: &Cache, config: &Config, context_tokens: u128) -> Derived<u128> {
    let tokens_of = |form| match form {
        Form::Full => Ok(context_tokens),
        Form::Window { .. } if config.is_one_of(WINDOWS_IGNORED) => Ok(context_tokens),
        Form::Window { tokens }
            if config.is_one_of(WINDOWS_HEEDED)
                || config.is_one_of("llama4_text") && tokens == LLAMA4_CHUNK_TOKENS =>
        {
            Ok(context_tokens.min(tokens + MICRO_BATCH_TOKENS))
        }
        _ => Err("how it keeps this architecture's windows is not known".to_owned()),
    };
    let of_groups = cache.groups.iter().map(|&(attention, layer_count)| {
        let tokens = tokens_of(attention.form)?.next_multiple_of(PADDING_TOKENS);
        Ok(attention.values_per_entry * tokens * layer_count as u128)
    });
    of_groups.sum()
}
