"""The options of `memhook model`, and the configs that people really have."""

import codecs
import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import GIB, MIB, memhook, memhook_json
from programs.model_files import (
    LLAMA,
    LLAMA_KV_BYTES_PER_TOKEN,
    SHARDS,
    write_config,
    write_sharded,
)

# Llama 3.1 8B, from its published sizes.
LARGE = {
    "hidden_size": 4096,
    "intermediate_size": 14336,
    "num_hidden_layers": 32,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "vocab_size": 128256,
    "max_position_embeddings": 131072,
}
LARGE_PARAMETERS = 8_030_261_248
LINEAR = {
    "model_type": "qwen3_5_text",
    "layer_types": ["linear_attention", "linear_attention", "full_attention"],
    "linear_conv_kernel_dim": 4,
    "linear_key_head_dim": 128,
    "linear_value_head_dim": 128,
    "linear_num_key_heads": 16,
    "linear_num_value_heads": 32,
}
SAVED = ["num_hidden_layers", "num_heads", "model_size_GB", "kvc_size_KB"]


def refusal(*arguments, **options):
    result = memhook("model", *arguments, status=2, **options)
    assert result.stdout == "" and len(result.stderr.splitlines()) == 1
    return result.stderr


def test_the_first_screen(tmp_path):
    write_config(tmp_path / "llama", **LARGE)
    text = memhook("model", "llama", "--context", "8k", "--fit", "24GiB", cwd=tmp_path).stdout
    assert [" ".join(line.split()) for line in text.splitlines() if line] == [
        "llama",
        "llama, 32 layers, 32 attention heads, 8 key-value heads",
        "Parameters 8,030,261,248 computed from the config",
        "Weights 14.96 GiB float16",
        "KV per token 128.0 KiB float16",
        "KV cache 1.00 GiB 8,192 tokens, batch 1",
        "Total 15.96 GiB",
        "In 24.00 GiB",
        "Longest context 74,075 tokens, at batch 1",
        "Largest batch 9 at 8,192 tokens; --context sets that",
        "What fits is for inference only: training also needs gradients, optimizer state and "
        "saved activations.",
        "Activations, the CUDA context and the allocator's slack are not included: "
        "leave room for them.",
    ]


@pytest.mark.parametrize(
    "options, weight_bits, cache_bits",
    [
        ([], 16, 16),
        (["--dtype", "torch.float32"], 32, 32),
        (["--dtype", "int4"], 4, 4),
        (["--dtype", "int4", "--kv-dtype", "BF16"], 4, 16),
        (["--kv-dtype", "fp8"], 16, 8),
        (["--kv-dtype", "q8_0"], 16, 8.5),
    ],
)
def test_types(tmp_path, options, weight_bits, cache_bits):
    report = memhook_json("model", write_config(tmp_path, **LARGE), *options)
    assert report["weight_bytes"] == LARGE_PARAMETERS * weight_bits / 8
    assert report["kv_bytes_per_token"] == 65536 * cache_bits / 8
    assert report["kv_bytes"] == 131072 * report["kv_bytes_per_token"]


def test_a_quantised_config_alone_is_not_sized_as_16_bits(tmp_path):
    write_config(tmp_path, **LARGE, quantization_config={"quant_method": "awq", "bits": 4})
    report = memhook_json("model", tmp_path, "--fit", "24GiB")
    assert (report["parameters"], report["weight_bytes"]) == (LARGE_PARAMETERS, None)
    assert report["fit"] is None and "--dtype" in report["unknown"]["weight_bytes"]
    write_config(tmp_path, **LARGE, quantization_config={"quant_method": "fp8"})
    assert memhook_json("model", tmp_path)["weight_bytes"] == LARGE_PARAMETERS + 2 * 128256 * 4096


@pytest.mark.parametrize(
    "changes",
    [{}, LINEAR, {"model_type": "gemma2", "sliding_window": 64}, {"is_encoder_decoder": True}],
    ids=["full", "linear", "mixed", "cross"],
)
def test_what_is_said_to_fit_fits_and_one_more_does_not(tmp_path, changes):
    write_config(tmp_path, **changes, max_position_embeddings=10**7)

    def total_bytes(context, batch):
        report = memhook_json("model", tmp_path, "--context", context, "--batch", batch)
        caches = report["kv_bytes"] + report["cross_bytes"] + batch * report["state_bytes"]
        return report["weight_bytes"] + caches

    fit = memhook_json("model", tmp_path, "--fit", "1GiB", "--context", 500, "--batch", 3)["fit"]
    assert total_bytes(fit["max_context"], 3) <= GIB < total_bytes(fit["max_context"] + 1, 3)
    assert total_bytes(500, fit["max_batch"]) <= GIB < total_bytes(500, fit["max_batch"] + 1)


def test_the_ends_of_fit(tmp_path):
    write_config(tmp_path, **LARGE)
    roomy, tight = (memhook_json("model", tmp_path, "--fit", size)["fit"] for size in ["80G", "8G"])
    assert (roomy["max_context"], roomy["at_model_limit"]) == (131072, True)
    assert (tight["max_context"], tight["max_batch"]) == (0, 0)
    assert "the weights alone are 6.96 GiB over" in memhook("model", tmp_path, "--fit", "8G").stdout


def test_only_fit_speaks_of_inference(tmp_path):
    write_config(tmp_path)
    assert "inference only" in " ".join(memhook_json("model", tmp_path, "--fit", "1G")["notes"])
    assert "inference" not in memhook("model", tmp_path).stdout


def test_compare(tmp_path, record, program):
    folder = write_config(tmp_path / "model")
    held_bytes = memhook_json("model", folder)["total_bytes"] + 5 * MIB
    log = record(program("model_load.c"), held_bytes).log
    assert memhook_json("model", folder, "--compare", log)["compare"] == {
        "device": "cpu",
        "layer": "heap",
        "peak_bytes": held_bytes,
        "difference_bytes": 5 * MIB,
    }
    assert "+5.00 MiB" in memhook("model", folder, "--compare", log).stdout
    assert "no device cuda:0" in refusal(folder, "--compare", log, "--device", "cuda:0")
    assert "gone" in refusal(folder, "--compare", tmp_path / "gone")


@pytest.mark.parametrize(
    "fate, files, is_counted",
    [
        ("keep", [*SHARDS], True),
        ("keep", [*SHARDS, *SHARDS], True),
        ("unmap", [*SHARDS], False),
        ("keep", ["dataset"], False),
    ],
    ids=["kept", "mapped-twice", "unmapped", "another-file"],
)
def test_compare_adds_the_weights_that_are_mapped(
    tmp_path, record, program, fate, files, is_counted
):
    report = memhook_json("model", write_sharded(tmp_path))
    (tmp_path / "dataset").write_bytes(bytes(2 * MIB))
    mapped_bytes = report["weight_bytes"] if is_counted else 0
    heap_bytes = report["total_bytes"] - mapped_bytes + 5 * MIB
    log = record(program("model_map.c"), heap_bytes, fate, *files).log
    compare = memhook_json("model", tmp_path, "--compare", log)["compare"]
    assert compare.get("mapped_weight_bytes", 0) == mapped_bytes
    assert (compare["peak_bytes"], compare["difference_bytes"]) == (heap_bytes, 5 * MIB)


def test_save_keeps_a_figure_that_is_no_longer_known(tmp_path):
    def saved(**changes):
        write_config(tmp_path / "m", **LARGE | changes)
        memhook("model", "m", "--save", "saved.json", cwd=tmp_path)
        return [json.loads((tmp_path / "saved.json").read_text())["m"][key] for key in SAVED]

    # Without its files, the size of a quantised model is unknown.
    quantised = {"quantization_config": {"quant_method": "awq", "bits": 4}}
    assert saved(**quantised) == [32, 32, None, 128]
    assert saved() == [32, 32, 2 * LARGE_PARAMETERS / GIB, 128]
    assert saved(**quantised, num_hidden_layers=16) == [16, 32, 2 * LARGE_PARAMETERS / GIB, 64]


def test_save_merges(tmp_path):
    write_config(tmp_path / "llama", **LARGE)
    report = memhook_json("model", "llama", "--save", cwd=tmp_path)
    path = tmp_path / "data/model.json"
    figures = dict(zip(SAVED, [32, 32, 2 * LARGE_PARAMETERS / GIB, 128]))
    assert json.loads(path.read_text()) == {"llama": figures}
    assert {key: report[key] for key in SAVED} == figures

    others = {"другая": {"num_heads": 1}, "llama": {"owner": "me", "num_heads": 0}}
    path.write_text(json.dumps(others), encoding="utf-8-sig")
    path.chmod(0o640)
    (tmp_path / "link.json").symlink_to(path)
    memhook("model", "llama", "--save", "link.json", cwd=tmp_path)
    assert json.loads(path.read_text()) == others | {"llama": {"owner": "me"} | figures}
    assert path.stat().st_mode & 0o777 == 0o640
    assert list(path.parent.iterdir()) == [path]


def test_saves_at_once_lose_nothing(tmp_path):
    names = [write_config(tmp_path / f"model{number}").name for number in range(16)]
    with ThreadPoolExecutor(len(names)) as pool:
        list(pool.map(lambda name: memhook("model", name, "--save", cwd=tmp_path), names))
    assert set(json.loads((tmp_path / "data/model.json").read_text())) == set(names)


@pytest.mark.parametrize("content", [b'{"a": {', b"[1]", b'{"m": 3}', b"\xff\xff", b'{"a": NaN}'])
def test_a_damaged_file_is_left_untouched(tmp_path, content):
    write_config(tmp_path / "m")
    (tmp_path / "saved.json").write_bytes(content)
    message = refusal("m", "--save", "saved.json", cwd=tmp_path)
    assert "saved.json: " in message and "left untouched" in message
    assert (tmp_path / "saved.json").read_bytes() == content


CLEAN = json.dumps(LLAMA, indent=2)
NULLS = "head_dim sliding_window text_config layer_types quantization_config dtype kv_lora_rank"


@pytest.mark.parametrize(
    "content",
    [
        codecs.BOM_UTF8 + CLEAN.encode(),
        CLEAN.replace("\n", "\r\n").encode(),
        CLEAN.encode("utf-16"),
        codecs.BOM_UTF16_BE + CLEAN.encode("utf-16-be"),
        json.dumps(LLAMA | dict.fromkeys(NULLS.split())).encode(),
        json.dumps(LLAMA | {"limit": [float("inf"), float("nan")], "a": '\\"NaN'}).encode(),
        json.dumps(LLAMA | {"hidden_size": 256.0, "num_hidden_layers": "3"}).encode(),
    ],
    ids=["bom", "crlf", "utf-16", "utf-16-be", "nulls", "infinity", "spelled-numbers"],
)
def test_an_untidy_config_reads_as_a_clean_one(tmp_path, content):
    clean = memhook_json("model", write_config(tmp_path))
    assert clean["kv_bytes_per_token"] == LLAMA_KV_BYTES_PER_TOKEN
    (tmp_path / "config.json").write_bytes(content)
    assert memhook_json("model", tmp_path) == clean


@pytest.mark.parametrize(
    "content, cause",
    [
        ("", "is empty"),
        (CLEAN[:50], "at line"),
        ('{"name": "caf\udce9"}', "not valid UTF-8"),
        ("[]", "not a JSON object"),
        ('{"name": "a package"}', "neither model_type nor"),
        (json.dumps(LLAMA | {"num_attention_heads": 0}), "num_attention_heads is 0"),
        (json.dumps(LLAMA | {"hidden_size": -5}), "hidden_size is -5"),
        (json.dumps(LLAMA | {"num_key_value_heads": "many"}), 'is "many"'),
        (json.dumps(LLAMA | {"num_hidden_layers": 10**6}), "more than any model has"),
        (json.dumps(LLAMA | {"layer_types": ["full_attention"]}), "names 1 layers of 3"),
    ],
    ids=lambda value: ascii(value[:30]),
)
def test_a_bad_config_is_named_with_its_fault(tmp_path, content, cause):
    (tmp_path / "config.json").write_text(content, errors="surrogateescape")
    message = refusal(tmp_path)
    assert f"{tmp_path}/config.json: " in message and cause in message


def test_a_missing_size_is_not_made_up(tmp_path):
    report = memhook_json("model", write_config(tmp_path, num_hidden_layers=None))
    assert (report["parameters"], report["kv_bytes_per_token"]) == (None, None)
    assert report["unknown"]["kv_bytes"] == "the config has no num_hidden_layers"


def test_a_layer_without_heads_is_not_given_the_usual_number(tmp_path):
    report = memhook_json("model", write_config(tmp_path, num_key_value_heads=[2, 0, 2]))
    assert (report["num_key_value_heads"], report["kv_bytes"]) == (2, None)
    assert "layer 1 has no heads" in report["unknown"]["kv_bytes"]


def test_a_nested_config_may_leave_out_its_default_sizes(tmp_path):
    # The shape in which Gemma 3 4B is published: no heads, head size or vocabulary.
    text = {"hidden_size": 2560, "intermediate_size": 10240, "num_hidden_layers": 34}
    write_config(tmp_path, {"model_type": "gemma3", "text_config": text, "torch_dtype": "bfloat16"})
    assert memhook_json("model", tmp_path)["kv_bytes_per_token"] == 34 * 2 * 4 * 256 * 2


def test_bad_usage(tmp_path):
    assert "name a model first" in refusal("--save", "a/b", cwd=tmp_path)
    assert "holds no config.json" in refusal(tmp_path)
    write_config(tmp_path)
    for option in ["--context=0", "--context=1.5", "--batch=-1", "--dtype=int3", "--fit=lots"]:
        assert "expected" in memhook("model", tmp_path, option, status=2).stderr


def test_text_from_a_config_stays_text(tmp_path):
    write_config(tmp_path, model_type="evil\x1b[2J\n")
    assert "\x1b" not in memhook("model", tmp_path).stdout
