//! What transformers assumes where a config is silent. Tests hold these against its classes.

use serde_json::Value;

type Table = [(&'static str, &'static str)];

/// Families, and `field=value` for each default. Earlier rows win.
#[rustfmt::skip]
const DEFAULTS: &Table = &[
    ("bart bert bloom cohere cohere2 distilbert ernie4_5 falcon falcon_mamba gemma gemma2 gemma3 \
      gemma3_text gemma3n gemma3n_text gemma4 gemma4_text gpt2 gpt_bigcode gpt_neo lfm2 mamba \
      marian mbart minicpm3 modernbert mpt mt5 opt paligemma pegasus roberta smollm3 starcoder2 \
      t5 vaultgemma whisper xglm xlm-roberta", "tie_word_embeddings=true"),
    ("bart marian mbart mt5 pegasus t5 umt5 whisper", "is_encoder_decoder=true"),

    ("gemma gemma2 gemma3_text gemma3n_text gemma4_text qwen3_next qwen3_5_text qwen3_5_moe_text \
      qwen4_text qwen4_moe_text vaultgemma", "head_dim=256"),
    ("deepseek_v4", "head_dim=512"),
    ("ernie4_5 glm glm4 helium llama4_text minimax_m2 minimax_m3_vl_text ministral3 qwen3 \
      qwen3_vl_text seed_oss", "head_dim=128"),
    ("gpt_oss mt5 t5 umt5", "head_dim=64"),
    ("gpt_oss llama4_text ministral3 mistral mixtral phimoe", "num_key_value_heads=8"),
    ("gemma2 gemma3_text gemma4_text", "num_key_value_heads=4"),
    ("falcon gpt_bigcode", "multi_query=true"),

    ("cohere2 exaone4 gemma2 gemma3_text ministral mistral olmo3 \
      vaultgemma", "sliding_window=4096"),
    ("gemma3n_text gemma4_text", "sliding_window=512"),
    ("gpt_oss", "sliding_window=128"),
    ("gemma2 gpt_oss vaultgemma", "sliding_window_pattern=2"),
    ("cohere2 exaone4 exaone_moe olmo3", "sliding_window_pattern=4"),
    ("gemma3n_text", "sliding_window_pattern=5 num_kv_shared_layers=15"),
    ("gemma3_text gemma4_text", "sliding_window_pattern=6"),
    ("gemma4_text gemma4_unified_text", "global_head_dim=512"),
    ("qwen2 qwen2_moe qwen2_vl qwen2_vl_text qwen2_5_vl qwen2_5_vl_text qwen3 qwen3_moe smollm3",
     "use_sliding_window=false"),
    ("qwen2 qwen2_moe qwen3", "max_window_layers=28"),
    ("llama4_text", "attention_chunk_size=8192 no_rope_layer_interval=4"),
    ("smollm3", "no_rope_layer_interval=4"),
    ("qwen3_next qwen3_5_text qwen3_5_moe_text qwen4_text qwen4_moe_text \
      olmo_hybrid", "full_attention_interval=4"),
    ("jamba", "attn_layer_period=8 attn_layer_offset=4"),
    ("bamba falcon_h1 falcon_mamba granitemoehybrid jamba mamba mamba2 zamba \
      zamba2", "mamba_expand=2 mamba_d_conv=4"),
    ("deepseek_v2 deepseek_v3 deepseek_v32", "q_lora_rank=1536"),

    ("qwen2 qwen2_moe qwen2_vl qwen2_vl_text qwen2_5_vl qwen2_5_vl_text", "qkv_bias=true"),
    ("glm glm4 gpt_neox gpt_oss seed_oss", "attention_bias=true"),
    ("starcoder2", "use_bias=true"),
    ("falcon", "parallel_attn=true"),
    ("gemma4_text", "hidden_size_per_layer_input=256 vocab_size_per_layer_input=262144"),
    ("falcon_mamba mamba mamba2", "use_conv_bias=true"),
    ("opt", "do_layer_norm_before=true"),
    ("siglip_vision_model", "vision_use_head=true"),
    ("llava llava_next", "multimodal_projector_bias=true"),
];

#[rustfmt::skip]
const DEFAULT_SIZES: &Table = &[
    ("llama", "intermediate_size=11008 max_position_embeddings=2048"),
    ("mistral", "intermediate_size=14336 max_position_embeddings=131072"),
    ("llama mistral", "vocab_size=32000"),
    ("qwen2", "intermediate_size=22016 vocab_size=151936 max_position_embeddings=32768"),
    ("llama mistral qwen2", "hidden_size=4096 num_hidden_layers=32 num_attention_heads=32"),
    ("gemma", "hidden_size=3072 num_hidden_layers=28 num_attention_heads=16 \
      intermediate_size=24576"),
    ("gemma gemma2", "vocab_size=256000 max_position_embeddings=8192"),
    ("gemma3_text", "vocab_size=262208 max_position_embeddings=131072"),
    ("gemma2 gemma3_text", "hidden_size=2304 num_hidden_layers=26 num_attention_heads=8 \
      intermediate_size=9216"),
    ("clip_vision_model", "patch_size=32"),
    ("clip_vision_model siglip_vision_model",
     "hidden_size=768 num_hidden_layers=12 intermediate_size=3072 image_size=224 patch_size=16"),
];

/// The family of a nested config that names none.
pub fn of_part(whole: &str, key: &str) -> String {
    match (whole, key) {
        ("llava" | "llava_next", "text_config") => "llama".into(),
        ("llava" | "llava_next", _) => "clip_vision_model".into(),
        ("paligemma", "text_config") => "gemma".into(),
        ("gemma3" | "paligemma", "vision_config") => "siglip_vision_model".into(),
        (_, "text_config") => format!("{whole}_text"),
        _ => whole.into(),
    }
}

pub fn defaults(family: &str) -> impl Iterator<Item = (&'static str, Value)> + use<> {
    look_up(DEFAULTS, family).into_iter()
}

pub fn default_sizes(family: &str) -> impl Iterator<Item = (&'static str, Value)> + use<> {
    look_up(DEFAULT_SIZES, family).into_iter()
}

fn look_up(table: &Table, family: &str) -> Vec<(&'static str, Value)> {
    let rows = table.iter().filter(|(families, _)| families.split(' ').any(|name| name == family));
    let pairs =
        rows.flat_map(|(_, pairs)| pairs.split(' ')).filter_map(|pair| pair.split_once('='));
    pairs.filter_map(|(key, value)| Some((key, value.parse().ok()?))).collect()
}
