//! Tells parameters from what else a checkpoint stores: masks, copies, scales, spare layers.

use super::safetensors::bits_of;
use super::{Format, Tensor};
use crate::config::Config;
use crate::dtype::Dtype;
use memhook_common::FastMap;

/// The last word of a name. These are worked out at load time, or are statistics.
const BUFFERS: &str = "
    causal_mask cos_cached e_score_correction_bias final_logits_bias inv_freq masked_bias
    num_batches_tracked position_ids relative_position_index running_mean running_var sin_cached
    token_type_ids _float_tensor";
/// Whole names: GGUF's rotary tables, and a tensor that T5 stores but never loads.
const OTHER_BUFFERS: &str = "
    rope_factors_long.weight rope_factors_short.weight rope_freqs.weight
    decoder.block.0.layer.1.EncDecAttention.relative_attention_bias.weight";

/// Any word of a name. These take memory, but only say how to read a quantised tensor.
const SCALES: &str = "
    SCB absmax activation_scale biases g_idx input_global_scale input_scale input_zero_point k_scale
    nested_absmax nested_quant_map quant_map quant_state qzeros scales v_scale weight_format
    weight_g_idx weight_global_scale weight_scale weight_scale_2 weight_scale_inv weight_shape
    weight_zero_point";

/// Endings of the names under which a tied output layer is stored again.
const HEADS: [&str; 6] = [
    "lm_head.weight",
    "embed_out.weight",
    "proj_out.weight",
    "predictions.decoder.weight",
    "lm_head.decoder.weight",
    "vocab_projector.weight",
];

/// The ending of a copy's name, and that of its original.
const COPIES: [(&str, &str); 4] = [
    ("encoder.embed_tokens.weight", "shared.weight"),
    ("decoder.embed_tokens.weight", "shared.weight"),
    ("predictions.decoder.bias", "predictions.bias"),
    ("lm_head.decoder.bias", "lm_head.bias"),
];

#[derive(Default)]
pub struct Stored {
    /// None if they are packed in an unknown way.
    pub parameters: Option<u128>,
    pub bytes: u128,
    /// Largest first.
    pub bytes_by_type: Vec<(String, u128)>,
    /// Of layers that guess further tokens, which only speculative decoding loads.
    pub drafting_bytes: u128,
}

impl Stored {
    pub fn tally(tensors: &[Tensor], format: Format, whole: &Config) -> Self {
        let text = whole.text_part();
        let by_name: FastMap<_, _> =
            tensors.iter().map(|tensor| (tensor.name.as_str(), tensor)).collect();
        let layer_count = text.layer_count().ok().filter(|_| text.has("num_nextn_predict_layers"));
        let mut stored = Self { parameters: Some(0), ..Self::default() };
        for tensor in tensors {
            if is_buffer(tensor) || is_copy(tensor, tensors, &text) {
                continue;
            }
            if is_drafting(tensor, layer_count) {
                stored.drafting_bytes += tensor.bytes;
                continue;
            }
            let parameters = match format {
                Format::Gguf => Some(tensor.values),
                Format::Safetensors => unpacked(tensor, &by_name, whole),
            };
            stored.parameters = stored.parameters.zip(parameters).map(|(sum, more)| sum + more);
            stored.bytes += tensor.bytes;
            match stored.bytes_by_type.iter_mut().find(|(dtype, _)| *dtype == tensor.dtype) {
                Some((_, bytes)) => *bytes += tensor.bytes,
                None => stored.bytes_by_type.push((tensor.dtype.clone(), tensor.bytes)),
            }
        }
        stored.bytes_by_type.sort_by_key(|&(_, bytes)| std::cmp::Reverse(bytes));
        stored
    }

    /// The commonest type that a model can compute in.
    pub fn float_type(&self) -> Option<Dtype> {
        let mut types = self.bytes_by_type.iter().filter_map(|(name, _)| Dtype::parse(name).ok());
        types.find(|dtype| !dtype.is_quantised())
    }
}

fn is_among(word: &str, words: &str) -> bool {
    words.split_ascii_whitespace().any(|known| known == word)
}

fn is_buffer(tensor: &Tensor) -> bool {
    let last_word = tensor.name.rsplit('.').next().unwrap_or_default();
    let is_mask =
        last_word == "bias" && matches!(tensor.shape[..], [1, 1, rows, columns] if rows == columns);
    is_mask
        || tensor.dtype == "BOOL"
        || is_among(last_word, BUFFERS)
        || is_among(&tensor.name, OTHER_BUFFERS)
}

fn is_copy(tensor: &Tensor, tensors: &[Tensor], config: &Config) -> bool {
    let is_head = |tensor: &Tensor| HEADS.iter().any(|end| tensor.name.ends_with(end));
    let mut twins = tensors.iter().filter(|other| other.shape == tensor.shape);
    match COPIES.iter().find(|(copy, _)| tensor.name.ends_with(copy)) {
        Some((_, original)) => twins.any(|twin| twin.name.ends_with(original)),
        None => {
            is_head(tensor)
                && config.flag("tie_word_embeddings")
                && twins.any(|twin| !is_head(twin))
        }
    }
}

/// They are stored under `mtp`, or numbered on from the last real layer.
fn is_drafting(tensor: &Tensor, layer_count: Option<usize>) -> bool {
    let numbered = ["model.layers.", "model.language_model.layers.", "blk."];
    let rest = numbered.iter().find_map(|start| tensor.name.strip_prefix(start));
    let index = rest.and_then(|rest| rest.split('.').next()?.parse::<usize>().ok());
    tensor.name.split('.').any(|word| word == "mtp" || word == "mtp_layers")
        || index.zip(layer_count).is_some_and(|(index, count)| index >= count)
}

/// How many parameters a tensor stands for.
fn unpacked(tensor: &Tensor, by_name: &FastMap<&str, &Tensor>, config: &Config) -> Option<u128> {
    let (module, last_word) = tensor.name.rsplit_once('.').unwrap_or(("", &tensor.name));
    let beside = |word: &str| by_name.get(format!("{module}.{word}").as_str());
    let is_of_experts = |ends: &[&str]| ends.iter().any(|end| last_word.ends_with(end));
    if tensor.name.split('.').any(|word| is_among(word, SCALES))
        || is_of_experts(&["_scales", "proj_scale", "_scale_inv"])
    {
        return Some(0);
    }
    if !tensor.dtype.starts_with(['I', 'U']) {
        return Some(tensor.values);
    }
    let setting = |key: &str| {
        let mut places =
            ["quantization_config", "text_config.quantization_config", "quantization"].into_iter();
        places.find_map(|place| config.get(&format!("{place}.{key}")))
    };
    let number =
        |key| setting(key)?.as_u64().and_then(|number| u16::try_from(number).ok()).map(u128::from);
    let stored_bits = tensor.values * bits_of(&tensor.dtype)?;
    let has_4_bits = [
        "weight.quant_state.bitsandbytes__nf4",
        "weight.quant_state.bitsandbytes__fp4",
        "weight_scale_2",
        "weight_global_scale",
    ];
    let bits = match last_word {
        "qweight" => match beside("g_idx") {
            // GPTQ has one index for each input, whatever this layer's width in bits.
            Some(inputs) => return Some(inputs.values * u128::from(*tensor.shape.last()?)),
            None => number("bits").or(number("w_bit"))?,
        },
        _ if last_word.ends_with("blocks")
            || has_4_bits.iter().any(|word| beside(word).is_some()) =>
        {
            4
        }
        "weight_packed" => {
            let groups = setting("config_groups")?.as_object()?.values();
            let widths: Vec<_> =
                groups.filter_map(|group| group["weights"]["num_bits"].as_u64()).collect();
            (*widths.first().filter(|&first| widths.iter().all(|width| width == first))?).into()
        }
        // MLX has one scale for each group, and may set both numbers for each layer.
        "weight" if tensor.dtype == "U32" => {
            let own =
                config.get("quantization").and_then(|layers| layers[module]["group_size"].as_u64());
            return beside("scales")?
                .values
                .checked_mul(own.map(u128::from).or(number("group_size"))?)
                .filter(|&values| values <= stored_bits);
        }
        "weight"
            if tensor.dtype == "U8"
                && setting("quant_method").is_some_and(|method| method == "bitnet") =>
        {
            2
        }
        "weight"
            if tensor.dtype == "I8"
                && setting("quant_method").is_none_or(|method| method != "fp8") =>
        {
            8
        }
        // A few whole numbers are an index or a counter.
        _ if tensor.shape.len() < 2 => return Some(0),
        _ => return None,
    };
    stored_bits.checked_div(bits)
}
