"""Small models for the tests of `memhook model`, written by the formats' own libraries."""

import json

import gguf
import numpy as np
from safetensors.numpy import save_file

LLAMA = {
    "model_type": "llama",
    "architectures": ["LlamaForCausalLM"],
    "hidden_size": 256,
    "intermediate_size": 512,
    "num_hidden_layers": 3,
    "num_attention_heads": 8,
    "num_key_value_heads": 2,
    "vocab_size": 1000,
    "max_position_embeddings": 4096,
    "torch_dtype": "float16",
}
LLAMA_KV_BYTES_PER_TOKEN = 3 * 2 * 2 * 32 * 2
LLAMA_METADATA = {
    "block_count": 3,
    "embedding_length": 256,
    "context_length": 4096,
    "attention.head_count": 8,
    "attention.head_count_kv": 2,
}
# Not what the config computes to, so a test can tell which was counted.
SHARDS = {
    "model-00001-of-00002.safetensors": {"model.embed_tokens.weight": (1000, 256)},
    "model-00002-of-00002.safetensors": {
        "lm_head.weight": (1000, 256),
        "model.norm.weight": (256,),
    },
}
SHARDED_PARAMETERS = 2 * 1000 * 256 + 256


def write_config(folder, config=LLAMA, **changes):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config | changes, indent=2))
    return folder


def write_tensors(path, shapes):
    """Each tensor is a shape of float16, or a shape and a type."""
    typed = {
        name: shape if shape and isinstance(shape[0], tuple) else (shape, "float16")
        for name, shape in shapes.items()
    }
    tensors = {name: np.zeros(*shape_and_type) for name, shape_and_type in typed.items()}
    save_file(tensors, path)
    return tensors


def write_sharded(folder):
    write_config(folder)
    for file, shapes in SHARDS.items():
        write_tensors(folder / file, shapes)
    index = {"weight_map": {name: file for file, shapes in SHARDS.items() for name in shapes}}
    (folder / "model.safetensors.index.json").write_text(json.dumps(index))
    return folder


def write_gguf(path, family="llama", metadata=LLAMA_METADATA, types=("Q4_K", "F32"), **options):
    """Writes one tensor of 8 by 512 for each type, after a vocabulary and a template."""
    path.parent.mkdir(parents=True, exist_ok=True)
    tokens = options.pop("tokens", 10)
    rows = options.pop("rows", 8)
    writer = gguf.GGUFWriter(path, family, **options)
    writer.add_token_list([f"token number {number}" for number in range(tokens)])
    writer.add_chat_template("{{ message }}" * 1000)
    writer.add_float32(f"{family}.rope.freq_base", 1e4)
    for key, value in metadata.items():
        add = writer.add_array if isinstance(value, list) else writer.add_uint32
        add(f"{family}.{key}", value)
    for number, name in enumerate(types):
        kind = gguf.GGMLQuantizationType[name]
        data = np.zeros(gguf.quant_shape_to_byte_shape((rows, 512), kind), np.uint8)
        writer.add_tensor(f"blk.0.part{number}.weight", data, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def gguf_figures(*paths):
    tensors = [tensor for path in paths for tensor in gguf.GGUFReader(path).tensors]
    return sum(int(t.n_elements) for t in tensors), sum(int(t.n_bytes) for t in tensors)
