//! Whose cache is known, who keeps none, and when a stranger's config can be taken at its word.

use crate::config::{Config, KV_HEADS, underivable};
use anyhow::Result;

/// Tests compare each with the tensors that transformers makes.
const CHECKED: &str = "
    afmoe apertus arcee axk2 bailing_hybrid bamba bart biogpt bitnet bloom codegen cohere cohere2
    cohere2_moe ctrl cwm dbrx deepseek_v2 deepseek_v3 deepseek_v32 deepseek_v4 diffllama doge
    dots1 ernie4_5 ernie4_5_moe exaone4 exaone_moe falcon falcon_h1 falcon_mamba flex_olmo gemma
    gemma2 gemma3_text gemma3n_text gemma4_text gemma4_unified_text glm glm4 glm4_moe
    glm4_moe_lite glm_moe_dsa gpt2 gpt_bigcode gpt_neo gpt_neox gpt_oss gptj granite granitemoe
    granitemoehybrid granitemoeshared helium hunyuan_v1_dense hunyuan_v1_moe hy_v4 jamba
    kimi_linear lfm2 lfm2_moe lfm3 llama llama4_text longcat_flash longt5 mamba mamba2 marian
    mbart mimo_v2_flash minicpm3 minimax minimax_m2 minimax_m3_vl_text ministral ministral3
    mistral mixtral mllama_text_model mpt mt5 nemotron nemotron_h olmo olmo2 olmo3 olmo_hybrid
    olmoe opt pegasus persimmon phi phi3 phimoe qwen2 qwen2_5_vl qwen2_5_vl_text qwen2_moe
    qwen2_vl qwen2_vl_text qwen3 qwen3_5_moe_text qwen3_5_text qwen3_moe qwen3_next
    qwen3_vl_moe_text qwen3_vl_text qwen4_moe_text qwen4_text seed_oss smollm3 stablelm starcoder2
    t5 umt5 vaultgemma whisper xglm zamba zamba2";

const ENCODERS: &str = "
    albert beit bert camembert clip clip_text_model clip_vision_model convnext deberta deberta-v2
    deit detr dinov2 distilbert electra hubert longformer modernbert mpnet nomic_bert resnet roberta
    siglip siglip_text_model siglip_vision_model swin timm_wrapper vit wav2vec2 wavlm xlm-roberta";

const ENCODER_CLASSES: [&str; 6] = [
    "ForMaskedLM",
    "ForImageClassification",
    "ForCTC",
    "ForObjectDetection",
    "Segmentation",
    "EncoderModel",
];

const DECODER_CLASSES: [&str; 3] = ["ForCausalLM", "LMHeadModel", "ForConditionalGeneration"];

/// A field with one of these in its name changes what a cache holds, in its family's own way.
const TELLING_WORDS: &str = "
    block_configs block_types chunkwise cla_ compress cross_layer hybrid index_head kv_reuse
    kv_shar kv_source linear_att loop lsh_ mamba mem_len per_layer_config prompt_length recurren
    rescale_every rwkv ssm_ swa_";

pub enum Standing {
    Checked,
    /// Not known, but its config speaks of nothing unusual.
    Ordinary,
    KeepsNoCache,
}

pub fn standing(config: &Config) -> Result<Standing> {
    let is_class = |endings: &[&str]| endings.iter().any(|end| config.class().ends_with(end));
    let is_decoder = config.flag("is_decoder");
    // Only BERT's kin have token types.
    let is_encoder =
        config.is_one_of(ENCODERS) || config.has("type_vocab_size") && !is_class(&DECODER_CLASSES);
    if is_encoder && !is_decoder || is_class(&ENCODER_CLASSES) {
        return Ok(Standing::KeepsNoCache);
    }
    if config.is_one_of(CHECKED) {
        return Ok(Standing::Checked);
    }
    let is_telling = |key: &&str| {
        TELLING_WORDS.split_ascii_whitespace().any(|word| key.contains(word))
            && config
                .get(key)
                .and_then(|value| value.as_object())
                .is_none_or(|fields| !fields.is_empty())
    };
    if let Some(key) = config.keys_in_use().find(is_telling) {
        return underivable(format!("this architecture is not known, nor what its {key} does"));
    }
    if is_decoder || is_class(&DECODER_CLASSES) || config.has(KV_HEADS) || config.flag("use_cache")
    {
        return Ok(Standing::Ordinary);
    }
    underivable("this architecture is not known, and nothing says that it generates text")
}
