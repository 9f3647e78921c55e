"""`memhook model` against real llama.cpp, whose own log is the reference."""

import re
import subprocess

import pytest
from harness import CACHE, MIB, call, memhook, memhook_json
from programs.model_files import LLAMA_METADATA, write_config, write_gguf
from programs.model_runnable import LAYERS, write_runnable

PROGRAMS = CACHE / "llama.cpp-9222" / "bin"
WINDOW = {"attention.sliding_window": 300}
IS_WINDOWED = [layer % 4 != 3 for layer in range(LAYERS)]
BY_LAYER = WINDOW | {"attention.sliding_window_pattern": IS_WINDOWED}
# Its log gives each size in MiB, to two decimals, and has at most two caches.
LOG_PRECISION_BYTES = 0.01 * MIB


def completion(path, context, *options):
    fixed = "--n-predict 1 --threads 1 --prompt a -no-cnv --fit off --no-repack"
    return [PROGRAMS / "llama-completion", "-m", path, "-c", context, *fixed.split(), *options]


def logged_bytes(what, command):
    """The sum of the sizes that llama.cpp logs after the pattern `what`."""
    # It can exit before its log is written out, so it is made to wait for input instead.
    words = [*map(str, command), "--verbose", "--interactive-first"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE}
    log = ""
    with subprocess.Popen(words, **pipes, errors="replace") as process:
        for line in process.stderr:
            log += line
            if "interactive mode on" in line:
                process.kill()
    sizes = re.findall(rf"{what} = +([\d.]+) MiB", log)
    assert sizes and "interactive mode on" in log, log[-4000:]
    return sum(map(float, sizes)) * MIB


def logged_cache_bytes(command):
    return pytest.approx(logged_bytes("KV buffer size", command), abs=LOG_PRECISION_BYTES)


@pytest.mark.parametrize(
    "family, metadata",
    [
        *((family, WINDOW) for family in ["gemma2", "gemma3", "cohere2", "gpt-oss"]),
        *((family, WINDOW) for family in ["llama", "mistral3", "phi3", "starcoder2"]),
        ("gemma2", {}),
        ("gemma3", WINDOW | {"attention.sliding_window_pattern": 3}),
        ("gemma4", BY_LAYER | {"attention.head_count_kv": [1 + flag for flag in IS_WINDOWED]}),
        ("gemma4", BY_LAYER | {"attention.shared_kv_layers": 4}),
        ("olmo2", BY_LAYER),
        ("llama4", {}),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_each_family_with_windows(tmp_path, family, metadata):
    path = write_runnable(tmp_path / "m.gguf", family, metadata)
    report = memhook_json("model", path, "--context", 10_000)
    assert report["llama_cpp_kv_bytes"] == logged_cache_bytes(completion(path, 10_000))


@pytest.mark.parametrize(
    "context, batch, kv_dtype",
    [(100, 1, "f16"), (700, 1, "f32"), (3000, 3, "f16"), (4096, 1, "q8_0")],
)
def test_context_batch_and_type(tmp_path, context, batch, kv_dtype):
    path = write_runnable(tmp_path / "m.gguf", "gemma3", WINDOW)
    choices = ["--context", context, "--batch", batch, "--kv-dtype", kv_dtype]
    theirs = completion(path, context * batch, "-np", batch, "-ctk", kv_dtype, "-ctv", kv_dtype)
    assert memhook_json("model", path, *choices)["llama_cpp_kv_bytes"] == logged_cache_bytes(theirs)


def test_the_text_gives_both_caches(tmp_path):
    path = write_runnable(tmp_path / "m.gguf", "gemma3", {"attention.sliding_window": 512})
    assert 9 * MIB == logged_cache_bytes(completion(path, 4096))
    text = " ".join(memhook("model", path, "--context", 4096).stdout.split())
    assert "KV cache 6.50 MiB" in text and "KV in llama.cpp 9.00 MiB" in text


@pytest.mark.parametrize("family", ["llama", "gemma3"])
def test_without_windows_there_is_one_figure(tmp_path, family):
    path = write_runnable(tmp_path / "m.gguf", family, {})
    report = memhook_json("model", path, "--context", 8192)
    assert report["kv_bytes"] == logged_cache_bytes(completion(path, 8192))
    assert (report["llama_cpp_kv_bytes"], report["unknown"]) == (None, {})


def test_an_unchecked_family_gets_no_guess(tmp_path):
    report = memhook_json("model", write_gguf(tmp_path / "m", "exaone4", LLAMA_METADATA | WINDOW))
    assert report["kv_bytes"] > 0 and report["llama_cpp_kv_bytes"] is None
    assert "not known" in report["unknown"]["llama_cpp_kv_bytes"]


@pytest.mark.parametrize("is_split", [False, True])
def test_mapped_weights_leave_the_same_over_as_copied_ones(tmp_path, record, is_split):
    path = write_runnable(tmp_path / "m.gguf", "llama", {})
    if is_split:
        call([PROGRAMS / "llama-gguf-split", "--split-max-tensors", 40, path, tmp_path / "part"])
        path = min(tmp_path.glob("part*"))
    logs = [record(*completion(path, 4096, option)).log for option in ["--mmap", "--no-mmap"]]
    mapped, copied = (
        memhook_json("model", path, "--context", 4096, "--compare", log)["compare"] for log in logs
    )
    weight_bytes = logged_bytes("CPU_Mapped model buffer size", completion(path, 4096))
    assert weight_bytes > 10 * MIB
    assert mapped["mapped_weight_bytes"] == pytest.approx(weight_bytes, abs=0.02 * MIB)
    assert "mapped_weight_bytes" not in copied
    assert mapped["difference_bytes"] == pytest.approx(copied["difference_bytes"], abs=MIB / 4)
    assert "Mapped weights" in memhook("model", path, "--compare", logs[0]).stdout

    # A config does not say how large the file is, by which its mapping is known.
    report = memhook_json("model", write_config(tmp_path / "config"), "--compare", logs[0])
    assert report["compare"]["difference_bytes"] is None
    assert "mapped files" in report["unknown"]["difference_bytes"]
