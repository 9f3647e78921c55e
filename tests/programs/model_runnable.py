"""Small GGUF models that llama.cpp can load and run. Their weights mean nothing."""

import gguf
import numpy as np

LAYERS, WIDTH, FEED_WIDTH, HEADS, KV_HEADS, HEAD_SIZE, EXPERTS = 12, 256, 96, 4, 2, 64, 2
METADATA = {
    "block_count": LAYERS,
    "context_length": 32768,
    "embedding_length": WIDTH,
    "feed_forward_length": FEED_WIDTH,
    "attention.head_count": HEADS,
    "attention.head_count_kv": KV_HEADS,
    "attention.key_length": HEAD_SIZE,
    "attention.value_length": HEAD_SIZE,
    "attention.layer_norm_rms_epsilon": 1e-5,
    "attention.layer_norm_epsilon": 1e-5,
}
MIXTURE = {
    "expert_count": EXPERTS,
    "expert_used_count": 1,
    "expert_feed_forward_length": FEED_WIDTH,
}
FAMILY_METADATA = {
    "cohere2": {"logit_scale": 1.0},
    "gpt-oss": MIXTURE,
    "llama4": MIXTURE | {"interleave_moe_layer_step": LAYERS + 1},
    "gemma4": {
        "attention.key_length_swa": HEAD_SIZE,
        "attention.value_length_swa": HEAD_SIZE,
        "embedding_length_per_layer_input": 0,
    },
}
TOKENS = [b"<unk>", b"<s>", b"</s>", *(b"<0x%02X>" % byte for byte in range(256))]
TOKEN_TYPES = [gguf.TokenType.UNKNOWN, *[gguf.TokenType.CONTROL] * 2, *[gguf.TokenType.BYTE] * 256]

# The tensors that llama.cpp demands of each family's layers, beside those of attention.
PLAIN = "attn_norm ffn_norm ffn_gate ffn_up ffn_down"
GEMMA2 = f"{PLAIN} post_attention_norm post_ffw_norm"
LAYER_TENSORS = {
    "llama": PLAIN,
    "llama4": PLAIN,
    "mistral3": PLAIN,
    "gemma2": GEMMA2,
    "gemma3": f"{GEMMA2} attn_q_norm attn_k_norm",
    "gemma4": f"{GEMMA2} attn_q_norm attn_k_norm",
    "cohere2": "attn_norm ffn_gate ffn_up ffn_down",
    "olmo2": "attn_q_norm attn_k_norm post_attention_norm post_ffw_norm ffn_gate ffn_up ffn_down",
    "phi3": "attn_norm ffn_norm ffn_up ffn_down",
    "starcoder2": "attn_norm ffn_norm ffn_up ffn_down "
    "attn_norm.bias ffn_norm.bias ffn_up.bias ffn_down.bias attn_output.bias",
    "gpt-oss": "attn_norm post_attention_norm attn_sinks attn_output.bias "
    "ffn_gate_inp ffn_gate_exps ffn_up_exps ffn_down_exps "
    "ffn_gate_inp.bias ffn_gate_exps.bias ffn_up_exps.bias ffn_down_exps.bias",
}
OUTER_TENSORS = {
    "olmo2": "output",
    "gpt-oss": "output",
    "gemma4": "rope_freqs",
    "starcoder2": "output_norm.bias",
}


def shape_of(name, family, kv_heads):
    """Outputs come before inputs, and a bias has one value for each output."""
    if name.endswith(".bias"):
        weight = shape_of(name.removesuffix(".bias"), family, kv_heads)
        return weight[:-1] or weight
    if name.endswith("_exps"):
        return (EXPERTS, *shape_of(name.removesuffix("_exps"), family, kv_heads))
    shapes = {
        "token_embd": (len(TOKENS), WIDTH),
        "output": (len(TOKENS), WIDTH),
        "rope_freqs": (HEAD_SIZE // 2,),
        "attn_q": (HEADS * HEAD_SIZE, WIDTH),
        "attn_k": (kv_heads * HEAD_SIZE, WIDTH),
        "attn_v": (kv_heads * HEAD_SIZE, WIDTH),
        "attn_output": (WIDTH, HEADS * HEAD_SIZE),
        "attn_q_norm": (HEAD_SIZE * (HEADS if family == "olmo2" else 1),),
        "attn_k_norm": (HEAD_SIZE * (kv_heads if family == "olmo2" else 1),),
        "attn_sinks": (HEADS,),
        "ffn_gate": (FEED_WIDTH, WIDTH),
        "ffn_up": (FEED_WIDTH * (2 if family == "phi3" else 1), WIDTH),
        "ffn_down": (WIDTH, FEED_WIDTH),
        "ffn_gate_inp": (EXPERTS, WIDTH),
    }
    return shapes.get(name, (WIDTH,))


def write_runnable(path, family, changes):
    metadata = METADATA | FAMILY_METADATA.get(family, {}) | changes
    writer = gguf.GGUFWriter(path, family)
    adders = {list: writer.add_array, float: writer.add_float32, int: writer.add_uint32}
    for key, value in metadata.items():
        adders[type(value)](f"{family}.{key}", value)
    writer.add_tokenizer_model("llama")
    writer.add_token_list(TOKENS)
    writer.add_token_types([int(kind) for kind in TOKEN_TYPES])

    def add_tensors(prefix, names, kv_heads):
        for name in names.split():
            values = np.full(shape_of(name, family, kv_heads), 0.01, np.float32)
            writer.add_tensor(prefix + (name if "." in name else f"{name}.weight"), values)

    add_tensors("", f"token_embd output_norm {OUTER_TENSORS.get(family, '')}", 0)
    for layer, kv_heads in enumerate(np.broadcast_to(metadata["attention.head_count_kv"], LAYERS)):
        names = f"attn_q attn_k attn_v attn_output {LAYER_TENSORS[family]}"
        add_tensors(f"blk.{layer}.", names, kv_heads)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path
