"""`memhook model` on safetensors and GGUF files."""

import json
import random

import gguf
import pytest
from harness import MEMHOOK, MIB, call, memhook, memhook_json
from programs.model_files import (
    LLAMA_KV_BYTES_PER_TOKEN,
    LLAMA_METADATA,
    SHARDED_PARAMETERS,
    SHARDS,
    gguf_figures,
    write_config,
    write_gguf,
    write_sharded,
    write_tensors,
)

ROWS, COLUMNS = 128, 256
GPTQ = {"quantization_config": {"quant_method": "gptq", "bits": 4}}
PACKED = {"config_groups": {"group_0": {"weights": {"num_bits": 4}}}}

# How each method stores one weight of ROWS outputs by COLUMNS inputs.
QUANTISED = {
    "gptq": (GPTQ, {"qweight": ((32, 128), "int32"), "qzeros": ((2, 16), "int32"),
                    "scales": (2, 128), "g_idx": ((256,), "int32")}),
    "awq": (GPTQ, {"qweight": ((256, 16), "int32"), "qzeros": ((2, 16), "int32"),
                   "scales": (2, 128)}),
    "bitsandbytes-4": ({}, {"weight": ((16384, 1), "uint8"), "weight.absmax": ((512,), "uint8"),
                            "weight.quant_map": (16,),
                            "weight.quant_state.bitsandbytes__nf4": ((80,), "uint8")}),
    "bitsandbytes-8": ({}, {"weight": ((128, 256), "int8"), "SCB": (128,)}),
    "compressed-tensors": ({"quantization_config": PACKED},
                           {"weight_packed": ((128, 32), "int32"), "weight_scale": (128, 2),
                            "weight_shape": ((2,), "int64")}),
    "mxfp4": ({}, {"down_proj_blocks": ((128, 8, 16), "uint8"),
                   "down_proj_scales": ((128, 8), "uint8")}),
    "nvfp4": ({}, {"weight": ((128, 128), "uint8"), "weight_scale": (128, 16),
                   "weight_scale_2": ()}),
    "mlx": ({"quantization": {"bits": 4, "group_size": 64}},
            {"weight": ((128, 32), "uint32"), "scales": (128, 4), "biases": (128, 4)}),
}  # fmt: skip

SMALL = {"vocab_size": 99, "hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4}


def figures(*arguments):
    report = memhook_json("model", *arguments)
    return report["parameters"], report["weight_bytes"]


def refusal(path):
    result = memhook("model", path, status=2)
    assert result.stdout == "" and len(result.stderr.splitlines()) == 1
    return result.stderr


@pytest.mark.parametrize(
    "family, task, changes",
    [
        ("gpt2", "CausalLM", {}),
        ("llama", "CausalLM", {"tie_word_embeddings": True}),
        ("llama", "CausalLM", {"tie_word_embeddings": False}),
        ("t5", "Seq2SeqLM", {"d_ff": 64}),
        ("bart", "Seq2SeqLM", {"decoder_attention_heads": 4}),
        ("bert", "MaskedLM", {}),
        ("roberta", "MaskedLM", {}),
        ("resnet", "ImageClassification", {"hidden_sizes": [8, 16], "depths": [1, 1]}),
    ],
)
def test_saved_models_count_as_transformers_counts_them(tmp_path, family, task, changes):
    import transformers
    from safetensors.torch import save_file

    config = transformers.AutoConfig.for_model(family, **SMALL | changes)
    model = getattr(transformers, f"AutoModelFor{task}").from_config(config)
    count = sum(parameter.numel() for parameter in model.parameters())
    model.save_pretrained(tmp_path / "sharded", max_shard_size="20KB")
    assert figures(tmp_path / "sharded") == (count, 4 * count)

    # Older checkpoints hold every buffer, and a copy of each tied tensor.
    config.save_pretrained(tmp_path / "whole")
    everything = model.state_dict() | dict(model.named_buffers())
    copies = {n: t.contiguous().clone() for n, t in everything.items() if "original_" not in n}
    save_file(copies, tmp_path / "whole/model.safetensors")
    assert figures(tmp_path / "whole") == (count, 4 * count)


def test_a_stored_mask_is_no_parameter_but_a_bias_is(tmp_path):
    shapes = {"h.0.attn.bias": (1, 1, 64, 64), "h.0.attn.masked_bias": ()}
    write_tensors(tmp_path / "gpt-70B.safetensors", shapes | {"h.0.attn.c_attn.bias": (96,)})
    report = memhook_json("model", tmp_path / "gpt-70B.safetensors")
    assert (report["parameters"], report["weight_bytes"], report["kv_bytes"]) == (96, 192, None)


@pytest.mark.parametrize("method", QUANTISED)
def test_packed_weights_are_unpacked_and_scales_take_only_bytes(tmp_path, method):
    changes, shapes = QUANTISED[method]
    named = {f"model.layers.0.mlp.{name}": shape for name, shape in shapes.items()}
    tensors = write_tensors(write_config(tmp_path, **changes) / "model.safetensors", named)
    assert figures(tmp_path) == (ROWS * COLUMNS, sum(t.nbytes for t in tensors.values()))
    assert figures(tmp_path, "--dtype", "bf16") == (ROWS * COLUMNS, 2 * ROWS * COLUMNS)


def test_float8_weights_leave_the_cache_in_16_bits(tmp_path):
    import torch
    from safetensors.torch import save_file

    weight = torch.zeros(ROWS, COLUMNS, dtype=torch.float8_e4m3fn)
    tensors = {"a.weight": weight, "a.weight_scale_inv": torch.zeros(1, 2)}
    save_file(tensors, write_config(tmp_path) / "model.safetensors")
    assert figures(tmp_path) == (ROWS * COLUMNS, ROWS * COLUMNS + 8)
    assert memhook_json("model", tmp_path)["kv_bytes_per_token"] == LLAMA_KV_BYTES_PER_TOKEN


def test_an_unknown_packing_has_bytes_but_no_count(tmp_path):
    write_tensors(tmp_path / "model.safetensors", {"a.codes": ((8, 8), "int16")})
    assert figures(tmp_path) == (None, 128)


def test_layers_for_speculative_decoding_are_left_out_with_a_note(tmp_path):
    shapes = {f"{part}.weight": (16,) for part in ["model.layers.2.a", "model.layers.3.a", "mtp.a"]}
    write_tensors(write_config(tmp_path, num_nextn_predict_layers=1) / "model.safetensors", shapes)
    assert figures(tmp_path) == (16, 32)
    assert "64 B of multi-token prediction" in memhook("model", tmp_path).stdout


def test_any_file_of_a_model_stands_for_all_of_it(tmp_path):
    write_tensors(write_sharded(tmp_path) / "consolidated.safetensors", {"other": (7,)})
    for file in ["", "config.json", "model.safetensors.index.json", *SHARDS]:
        report = memhook_json("model", file or ".", cwd=tmp_path)
        assert report["parameters"] == SHARDED_PARAMETERS
        assert report["kv_bytes_per_token"] == LLAMA_KV_BYTES_PER_TOKEN


def with_header(header):
    text = header if isinstance(header, bytes) else json.dumps(header).encode()
    return len(text).to_bytes(8, "little") + text


@pytest.mark.parametrize(
    "content, cause",
    [
        (b"", "ends inside it"),
        (with_header({"a": 1})[:12], "ends inside it"),
        (b"<!DOCTYPE html>", "does not begin as a safetensors file"),
        (with_header(b"{broken"), "not valid JSON"),
        (with_header({"a": {"dtype": "F16", "shape": [-1], "data_offsets": [0, 2]}}), "tensor a"),
        (with_header({"a": {"dtype": "F16", "shape": [4], "data_offsets": [0, 2]}}), "offsets"),
        (with_header({"a": {"dtype": "X", "shape": [2**60] * 3, "data_offsets": [0, 2]}}), "large"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_damaged_safetensors_header(tmp_path, content, cause):
    shard = write_sharded(tmp_path) / list(SHARDS)[1]
    shard.write_bytes(content)
    message = refusal(tmp_path)
    assert f"{shard}: damaged header" in message and cause in message


def test_an_incomplete_download(tmp_path):
    shard = write_sharded(tmp_path) / list(SHARDS)[1]
    shard.write_bytes(shard.read_bytes()[:1000])
    assert f"{shard}: is cut short" in memhook("model", tmp_path).stderr
    assert figures(tmp_path)[0] == SHARDED_PARAMETERS
    shard.write_text("version https://git-lfs.github.com/spec/v1\n")
    assert "git lfs pull" in memhook("model", tmp_path).stderr
    assert "git lfs pull" in refusal(shard.rename(tmp_path / "alone.gguf"))
    assert f"{shard}: no such file" in refusal(tmp_path)
    (tmp_path / "model.safetensors.index.json").write_text("{}")
    assert "no weight_map" in refusal(tmp_path)


@pytest.mark.parametrize("byte_order", gguf.GGUFEndian)
def test_every_gguf_type(tmp_path, byte_order):
    # Q8_1 is used only within a computation, and never stored.
    types = [kind.name for kind in gguf.GGML_QUANT_SIZES if kind.name != "Q8_1"]
    path = write_gguf(tmp_path / "sha256-0", types=types, tokens=5000, endianess=byte_order)
    report = memhook_json("model", path)
    assert (report["parameters"], report["weight_bytes"]) == gguf_figures(path)
    assert report["kv_bytes"] == 4096 * LLAMA_KV_BYTES_PER_TOKEN
    assert report["warnings"] == []


def test_a_split_gguf_model(tmp_path):
    write_gguf(tmp_path / "m.gguf", types=["Q4_K", "Q6_K", "F16"], split_max_tensors=1)
    parts = sorted(tmp_path.iterdir())
    assert len(parts) == 3
    assert figures(parts[1]) == figures(tmp_path) == gguf_figures(*parts)
    assert "one part of a split model" in refusal(parts[0].rename(tmp_path / "renamed.gguf"))


WINDOW_8 = {"attention.sliding_window": 8}
MAMBA = {"ssm.conv_kernel": 4, "ssm.inner_size": 512, "ssm.state_size": 16}
DELTA_NET = {"ssm.conv_kernel": 4, "ssm.state_size": 16, "ssm.group_count": 2}


@pytest.mark.parametrize(
    "family, metadata, config",
    [
        ("qwen3", {"attention.key_length": 128, "attention.value_length": 128}, {}),
        ("gemma3", WINDOW_8 | {"block_count": 7, "attention.key_length": 256},
         {"model_type": "gemma3_text", "num_hidden_layers": 7, "sliding_window": 8}),
        ("gpt-oss", WINDOW_8 | {"attention.key_length": 64},
         {"model_type": "gpt_oss", "sliding_window": 8}),
        ("gemma4", WINDOW_8 | {"attention.sliding_window_pattern": [True, True, False],
                               "attention.head_count_kv": [2, 2, 1], "attention.key_length": 512,
                               "attention.key_length_swa": 256},
         {"model_type": "gemma4_text", "sliding_window": 8, "attention_k_eq_v": True,
          "num_global_key_value_heads": 1}),
        ("deepseek2", {"attention.kv_lora_rank": 512, "rope.dimension_count": 64},
         {"model_type": "deepseek_v2", "kv_lora_rank": 512, "qk_rope_head_dim": 64}),
        ("jamba", MAMBA | {"attention.head_count_kv": [0, 2, 0]},
         {"mamba_d_state": 16, "attn_layer_period": 2, "attn_layer_offset": 1}),
        ("qwen3next", DELTA_NET | {"ssm.time_step_rank": 4, "block_count": 4,
                                   "attention.key_length": 256},
         {"model_type": "qwen3_next", "num_hidden_layers": 4, "linear_conv_kernel_dim": 4,
          "linear_key_head_dim": 16, "linear_value_head_dim": 16, "linear_num_key_heads": 2,
          "linear_num_value_heads": 4}),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)  # fmt: skip
def test_gguf_metadata_gives_the_cache_of_the_same_config(tmp_path, family, metadata, config):
    paths = [
        write_gguf(tmp_path / "m.gguf", family, LLAMA_METADATA | metadata),
        write_config(tmp_path / "config", **{"model_type": family} | config),
    ]
    ours, same = (memhook_json("model", path) for path in paths)
    assert ours["kv_bytes"] > 0
    for key in ["kv_bytes_per_token", "kv_bytes", "state_bytes", "num_hidden_layers"]:
        assert ours[key] == same[key]


IS_WINDOWED = [layer % 6 != 5 for layer in range(48)]


@pytest.mark.parametrize(
    "family, metadata, heads, kv_bytes",
    [
        ("lfm2", {"block_count": 16, "embedding_length": 2048, "attention.head_count": 32,
                  "attention.head_count_kv": [0, 0, 8] * 4 + [8, 0, 8, 0], "shortconv.l_cache": 3},
         "32 attention heads, 8 key-value heads", 6 * 8 * 128 * 2 * 32768),
        ("gemma4", {"block_count": 48, "attention.head_count": 16, "attention.key_length": 512,
                    "attention.key_length_swa": 256, "attention.sliding_window": 1024,
                    "attention.sliding_window_pattern": IS_WINDOWED,
                    "attention.head_count_kv": [8 if flag else 1 for flag in IS_WINDOWED]},
         "16 attention heads, 1 to 8 key-value heads",
         8 * 1 * 1024 * 2 * 32768 + 40 * 8 * 512 * 2 * 1023),
        ("openelm", {"attention.head_count": [12, 16, 20], "attention.head_count_kv": [3, 4, 5],
                     "attention.key_length": 64},
         "12 to 20 attention heads, 3 to 5 key-value heads", (3 + 4 + 5) * 128 * 2 * 32768),
        ("deci", {"attention.head_count": [8, 0, 8], "attention.head_count_kv": [2, 0, 0]},
         "8 attention heads, 2 key-value heads", 2 * 64 * 2 * 32768),
        ("deci", {"attention.head_count": [8, 0, 8], "attention.key_length": 32},
         "8 attention heads, 2 key-value heads", 2 * 2 * 64 * 2 * 32768),
    ],
    ids=["lfm2", "gemma4", "openelm", "deci", "deci-query-heads"],
)  # fmt: skip
def test_gguf_heads_that_are_listed_by_layer(tmp_path, family, metadata, heads, kv_bytes):
    path = write_gguf(tmp_path / "m.gguf", family, LLAMA_METADATA | metadata)
    assert f"layers, {heads}\n" in memhook("model", path).stdout
    report = memhook_json("model", path, "--context", 32768)
    assert f" {report['num_key_value_heads']} key-value heads" in heads
    assert report["kv_bytes"] == kv_bytes


def test_a_gguf_list_that_misses_layers_gives_no_figure(tmp_path):
    short = {"attention.sliding_window_pattern": [True, False]}
    path = write_gguf(tmp_path / "m.gguf", "gemma4", LLAMA_METADATA | WINDOW_8 | short)
    assert "sliding_window_pattern names 2 layers of 3" in refusal(path)
    write_gguf(path, "llama", LLAMA_METADATA | {"attention.head_count_kv": [2, 2]})
    assert memhook_json("model", path)["kv_bytes"] is None


def test_long_lists_are_not_copied_for_each_layer(tmp_path):
    layers = {"block_count": 2000, "attention.sliding_window_pattern": [True] * 2000}
    metadata = LLAMA_METADATA | WINDOW_8 | layers | {"attention.key_length_swa": 16}
    path = write_gguf(tmp_path / "m.gguf", "gemma4", metadata)
    result = call(["prlimit", f"--data={256 * MIB}", MEMHOOK, "model", path, "--json"])
    assert json.loads(result.stdout)["kv_bytes_per_token"] == 2000 * 2 * 2 * 16 * 2


def test_a_gguf_encoder_keeps_no_cache(tmp_path):
    assert memhook_json("model", write_gguf(tmp_path / "m.gguf", "bert"))["kv_bytes"] == 0


def test_a_damaged_gguf_header_is_refused_or_read_but_never_crashes(tmp_path):
    path = write_gguf(tmp_path / "m.gguf")
    whole, header_bytes = path.read_bytes(), gguf.GGUFReader(path).data_offset
    for length in [0, 6, 30, 2000, header_bytes - 40]:
        path.write_bytes(whole[:length])
        assert f"{path}: damaged header: the file ends inside it" in refusal(path)
    path.write_bytes(b"GGML" + whole[4:])
    assert "does not begin as a GGUF file" in refusal(path)
    chance = random.Random(1)
    for _ in range(100):
        damaged = bytearray(whole)
        damaged[chance.randrange(-500, 300) % header_bytes] = chance.choice([0, 9, 127, 255])
        path.write_bytes(damaged)
        assert memhook("model", path, status=None).returncode in (0, 2)
