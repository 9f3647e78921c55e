"""The architectures that are compared with transformers, as changes to its default configs."""

from dataclasses import dataclass, field

CONTEXT, SOURCE, BATCH, WINDOW = 9, 7, 2, 5


@dataclass
class Case:
    family: str
    changes: dict = field(default_factory=dict)
    model_class: str = ""
    has_parameters: bool = True
    variant: str = ""

    @property
    def name(self):
        return "-".join(filter(None, [self.family, self.variant]))


def cases(families, layers=2, has_parameters=True, variant="", model_class="", **changes):
    if layers:
        changes["num_hidden_layers"] = layers
    return [Case(name, changes, model_class, has_parameters, variant) for name in families.split()]


def cache_only(families, layers=2, **changes):
    return cases(families, layers, has_parameters=False, **changes)


def nested(family, text=None, has_parameters=True, **changes):
    text = {"num_hidden_layers": 6} | (text or {})
    return [Case(family, {"text_config": text} | changes, has_parameters=has_parameters)]


GROUPED = {"num_key_value_heads": 4}
WINDOWED = {"sliding_window": WINDOW}
QWEN_WINDOW = WINDOWED | {"use_sliding_window": True, "max_window_layers": 3}
SEQ2SEQ = {"encoder_layers": 3, "decoder_layers": 2}
DEEPSEEK = {"first_k_dense_replace": 1, "num_experts_per_tok": 2, "moe_intermediate_size": 1408}
ROTARY_64 = {"rope_parameters": {"rope_type": "default", "mrope_section": [16, 24, 24]}}
GEMMA4 = WINDOWED | {"attention_k_eq_v": True, "num_global_key_value_heads": 2}
GEMMA4_EXPERTS = {"num_experts": 8, "top_k_experts": 2, "moe_intermediate_size": 704}

CASES = [
    *cases("arcee cohere ernie4_5 gemma glm glm4 glm4_moe granite granitemoe helium llama"),
    *cases("minimax_m2 ministral3 mixtral olmo olmo2 olmoe phi phi3 phimoe qwen2 qwen2_moe qwen3"),
    *cases("qwen3_moe seed_oss smollm3 stablelm starcoder2"),
    *cases("bloom falcon gpt2 gpt_bigcode gpt_neox gptj mpt opt falcon_mamba mamba mamba2"),
    *cases("gpt_neo", attention_types=[[["global", "local"], 1]]),
    *cases("llama olmo2 phi3 qwen2", variant="grouped", tie_word_embeddings=True, **GROUPED),
    *cases("llama granite", variant="biases", attention_bias=True, mlp_bias=True),
    *cases("llama mistral", variant="head-size", head_dim=96),
    *cases("glm4_moe cohere", variant="norms", use_qk_norm=True, attention_bias=True),
    *cases("falcon", variant="40b", new_decoder_architecture=True, num_kv_heads=8,
           hidden_size=8192, num_attention_heads=128),
    *cases("falcon", variant="rw", multi_query=False, parallel_attn=False, bias=True),
    *cases("gpt_bigcode", variant="multi-head", multi_query=False),
    *cases("opt", variant="350m", word_embed_proj_dim=512, do_layer_norm_before=False),
    *cases("mistral mixtral phi3 qwen2 starcoder2", variant="window", **WINDOWED),
    *cases("ministral", head_dim=128, **WINDOWED),
    *cases("cohere2 exaone4 gemma2 gemma3_text gpt_oss olmo3 vaultgemma", 7, **WINDOWED),
    *cases("qwen2 qwen2_moe qwen3 qwen3_moe smollm3", 5, variant="mixed", **QWEN_WINDOW),
    *cases("qwen3_moe", 4, variant="dense", decoder_sparse_step=2, mlp_only_layers=[1]),
    *cases("llama4_text", 5, attention_chunk_size=WINDOW, interleave_moe_layer_step=2),
    *cases("gemma4_text", 7, **GEMMA4),
    *cases("gemma4_text", 12, variant="sharing", num_kv_shared_layers=4, use_double_wide_mlp=True),
    *cases("deepseek_v2 deepseek_v3 deepseek_v32", **DEEPSEEK),
    *cases("deepseek_v2", variant="lite", q_lora_rank=None, **DEEPSEEK),
    *cases("glm4_moe_lite minicpm3"),
    *cases("qwen3_next qwen3_5_text qwen3_5_moe_text", 5),
    *cases("t5 mt5", 0, num_layers=3, num_decoder_layers=2),
    *cases("bart mbart whisper", 0, **SEQ2SEQ),
    *cases("bert distilbert roberta", model_class="AutoModel"),
    *cases("bert distilbert xlm-roberta", variant="masked", model_class="AutoModelForMaskedLM"),
    *cases("bert distilbert llama roberta", variant="labels", num_labels=3, pad_token_id=0,
           model_class="AutoModelForSequenceClassification"),
    *cache_only("apertus biogpt bitnet codegen ctrl diffllama doge ernie4_5_moe flex_olmo"),
    *cache_only("granitemoeshared persimmon xglm falcon_h1 glm_moe_dsa"),
    *cache_only("hunyuan_v1_dense hunyuan_v1_moe nemotron", head_dim=128, **GROUPED),
    *cache_only("dots1", n_routed_experts=4, n_shared_experts=1, num_experts_per_tok=2),
    *cache_only("dbrx", d_model=64, ffn_config={"ffn_hidden_size": 64}, vocab_size=99,
                attn_config={"kv_n_heads": 4, "rope_theta": 1e4, "clip_qkv": 8.0}),
    *cache_only("afmoe cohere2_moe cwm exaone_moe mimo_v2_flash", 7, **WINDOWED),
    *cache_only("gemma4_unified_text", 7, **WINDOWED),
    *cache_only("gemma3n_text", 10, num_kv_shared_layers=3, **WINDOWED),
    *cache_only("bailing_hybrid hy_v4 jamba kimi_linear lfm3 minimax olmo_hybrid", 6),
    *cache_only("zamba", 14),
    *cache_only("axk2"),
    *cache_only("kimi_linear", 3, variant="listed", linear_attn_config={
        "full_attn_layers": [2], "kda_layers": [1, 3], "num_heads": 16, "head_dim": 64,
        "short_conv_kernel_size": 4}),
    *cache_only("deepseek_v4", 3, compress_ratios=[0, 4, 128], **WINDOWED),
    *cache_only("minimax_m3_vl_text", layer_types=["full_attention", "indexed_attention"]),
    *cache_only("qwen4_text", 4),
    *cache_only("qwen4_moe_text", 4, indexer_compress_ratio=3, indexer_budget=2049,
                rope_parameters={"rope_type": "default", "partial_rotary_factor": 0.25}),
    *cache_only("longcat_flash", 0, num_layers=2, num_hidden_layers=4),
    *cache_only("bamba", 3, attn_layer_indices=[1]),
    *cache_only("granitemoehybrid", 3, layer_types=["mamba", "attention", "mamba"]),
    *cache_only("lfm2", 3, full_attn_idxs=[1]),
    *cache_only("lfm2_moe", 3, layer_types=["conv", "full_attention", "conv"]),
    *cache_only("nemotron_h", 0, hybrid_override_pattern="M-M*E"),
    *cache_only("zamba2", 3, layers_block_type=["mamba", "hybrid", "mamba"]),
    *cache_only("marian pegasus", 0, **SEQ2SEQ),
    *cache_only("longt5 umt5", 0, num_layers=3, num_decoder_layers=2),
    *nested("gemma3", WINDOWED),
    *nested("gemma4", GEMMA4 | GEMMA4_EXPERTS | {"enable_moe_block": True}, vision_config={}),
    *nested("llama4", {"attention_chunk_size": WINDOW}),
    *nested("llava"),
    *nested("llava_next"),
    *nested("mistral3", {"model_type": "mistral"}, tie_word_embeddings=False),
    *nested("mllama", {"cross_attention_layers": [1, 4]}, has_parameters=False),
    *nested("paligemma", {"hidden_size": 2048, "num_key_value_heads": 1}),
    *nested("qwen2_vl", ROTARY_64, vision_config={"hidden_size": 8192}),
    *nested("qwen2_5_vl", ROTARY_64),
    *nested("qwen3_vl"),
    *nested("qwen3_vl_moe"),
    *nested("qwen3_5"),
    *nested("qwen3_5_moe"),
]  # fmt: skip

# Not known to memhook, and with caches that the usual fields of a config do not describe.
UNUSUAL = "cpmant recurrent_gemma reformer rwkv xlnet xlstm zaya".split()
