"""`memhook model NAME`, against a mock hub and the layout of the hub's local cache."""

import contextlib
import json
import subprocess
from types import SimpleNamespace

import pytest
from harness import MEMHOOK, memhook
from programs.model_files import (
    LLAMA_KV_BYTES_PER_TOKEN,
    SHARDED_PARAMETERS,
    SHARDS,
    gguf_figures,
    write_config,
    write_gguf,
    write_sharded,
    write_tensors,
)
from programs.model_hub import TOKEN, Server

UNSET = "HF_TOKEN HF_TOKEN_PATH HUGGING_FACE_HUB_TOKEN HF_HUB_CACHE HUGGINGFACE_HUB_CACHE"
NO_TOKEN = "HF_HUB_DISABLE_IMPLICIT_TOKEN"


@pytest.fixture
def hub(tmp_path, monkeypatch):
    root, home = tmp_path / "hub", tmp_path / "home"
    storage = Server(root)
    front = Server(root, storage)
    for name in [*UNSET.split(), "HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE", NO_TOKEN]:
        monkeypatch.delenv(name, raising=False)
    for name, value in {"HF_ENDPOINT": front.url, "HF_HOME": home, "NO_PROXY": "*"}.items():
        monkeypatch.setenv(name, str(value))
    monkeypatch.chdir(tmp_path)
    yield SimpleNamespace(root=root, home=home, front=front, storage=storage)
    front.stop()
    storage.stop()


def sized(*arguments, **env):
    return json.loads(memhook("model", *arguments, "--json", env=env).stdout)


def refusal(*arguments, **env):
    result = memhook("model", *arguments, env=env, status=2)
    assert result.stdout == "" and len(result.stderr.splitlines()) == 1
    return result.stderr


def cached(hub, name):
    """Lays a sharded model out as huggingface_hub does: links from a snapshot into blobs."""
    repository = hub.home / "hub" / f"models--{name.replace('/', '--')}"
    snapshot = repository / "snapshots" / ("c0" * 20)
    snapshot.mkdir(parents=True)
    for number, file in enumerate(list(write_sharded(repository / "blobs").iterdir())):
        file.rename(file.with_name(f"{number:040}"))
        (snapshot / file.name).symlink_to(f"../../blobs/{number:040}")
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text(snapshot.name)
    return snapshot


@pytest.mark.parametrize(
    "arguments", [["acme/tiny"], ["--model-name", "acme/tiny"], ["moved/tiny"], ["hf.co/acme/tiny"]]
)
def test_only_the_headers_are_fetched(hub, arguments):
    folder = write_sharded(hub.root / "acme/tiny")
    report = sized(*arguments)
    assert report["parameters"] == SHARDED_PARAMETERS
    assert report["kv_bytes_per_token"] == LLAMA_KV_BYTES_PER_TOKEN
    header_bytes = sum((folder / file).stat().st_size for file in SHARDS) - report["weight_bytes"]
    assert sum(request.sent for request in hub.storage.requests) == header_bytes


def test_a_single_file_on_a_server_that_ignores_ranges(hub):
    write_tensors(write_config(hub.root / "acme/tiny") / "model.safetensors", {"w": (900, 700)})
    hub.storage.ignores_ranges = True
    assert sized("acme/tiny")["parameters"] == 900 * 700


def test_a_model_without_safetensors_goes_by_its_config(hub):
    (write_config(hub.root / "acme/old") / "pytorch_model.bin").write_bytes(b"PK")
    assert sized("acme/old")["counted_from"] == "config"


def test_a_revision(hub):
    write_config(hub.root / "acme/tiny")
    write_config(hub.root / "acme/tiny@v2", num_hidden_layers=5)
    assert sized("acme/tiny", "--revision", "v2")["num_hidden_layers"] == 5
    assert "no revision v3" in refusal("acme/tiny", "--revision", "v3")


def test_a_gated_model_needs_the_token_which_no_other_host_sees(hub):
    write_sharded(hub.root / "acme/gated")
    assert "gated" in refusal("acme/gated") and "set HF_TOKEN" in refusal("acme/gated")
    message = refusal("acme/gated", HF_TOKEN="hf_wrong")
    assert "is valid" in message and "hf_wrong" not in message
    assert sized("moved/gated", HF_TOKEN=TOKEN)["parameters"] == SHARDED_PARAMETERS
    assert {request.token for request in hub.storage.requests} == {None}
    hub.home.mkdir()
    (hub.home / "token").write_text(TOKEN + "\n")
    assert sized("acme/gated")["parameters"] == SHARDED_PARAMETERS


@pytest.mark.parametrize("is_stored", [False, True])
def test_no_token_is_sent_if_the_user_forbids_it(hub, is_stored):
    write_sharded(hub.root / "acme/gated")
    hub.home.mkdir()
    (hub.home / "token").write_text(TOKEN if is_stored else "")
    token = {} if is_stored else {"HF_TOKEN": TOKEN}
    for name in ["acme/gated", "acme/private"]:
        assert f"unset {NO_TOKEN}" in refusal(name, **token, **{NO_TOKEN: "True"})
    assert {request.token for request in hub.front.requests} == {None}
    assert sized("acme/gated", **token, **{NO_TOKEN: 0})["parameters"] == SHARDED_PARAMETERS


def reference_waits_s(server, failures, monkeypatch):
    """How long the hub's own client waits before each retry, given these answers."""
    from huggingface_hub.utils import _http

    waits_s = []
    monkeypatch.setattr(_http, "time", SimpleNamespace(sleep=waits_s.append))
    monkeypatch.setattr(_http.constants, "HF_HUB_OFFLINE", False)
    server.next_failures = list(failures)
    with contextlib.suppress(_http.HfHubHTTPError):
        _http.http_backoff("GET", f"{server.url}/acme/tiny/resolve/main/config.json")
    server.next_failures, server.requests = list(failures), []
    return waits_s


@pytest.mark.parametrize("status", [400, 403, 408, 429, 500, 501, 502, 503, 504, 505])
def test_the_same_answers_are_retried_as_by_the_hubs_client(hub, monkeypatch, status):
    write_sharded(hub.root / "acme/tiny")
    if reference_waits_s(hub.front, [(status, {})], monkeypatch):
        assert sized("acme/tiny")["parameters"] == SHARDED_PARAMETERS
    else:
        assert str(status) in refusal("acme/tiny") and len(hub.front.requests) == 1


def test_retries_end_as_those_of_the_hubs_client_do(hub, monkeypatch):
    waits_s = reference_waits_s(hub.front, [(503, {"Retry_After": 0})] * 20, monkeypatch)
    assert "answered 503" in refusal("acme/tiny")
    assert len(hub.front.requests) == 1 + len(waits_s)


def test_the_host_of_the_weights_is_retried_too(hub):
    write_tensors(write_config(hub.root / "acme/tiny") / "model.safetensors", {"w": (9, 7)})
    hub.storage.next_failures = [(502, {})]
    assert sized("acme/tiny")["parameters"] == 9 * 7


@pytest.mark.parametrize(
    "status, headers",
    [
        (429, {"RateLimit": '"api";r=0;t=55', "Retry_After": 20}),
        (429, {"RateLimit": '"resolvers"; r = 0; t = 299'}),
        (429, {"RateLimit": '"api";r=7;t=55', "Retry_After": 20}),
        (503, {"RateLimit": '"api";r=0;t=55', "Retry_After": 120}),
    ],
)
def test_a_wait_is_as_long_as_that_of_the_hubs_client(hub, monkeypatch, status, headers):
    (wait_s,) = reference_waits_s(hub.front, [(status, headers)], monkeypatch)
    with subprocess.Popen([MEMHOOK, "model", "acme/tiny"], stderr=subprocess.PIPE) as waiting:
        announcement = waiting.stderr.readline().decode()
        waiting.kill()
    assert announcement.endswith(f"trying again in {wait_s:.0f} s\n")
    assert len(hub.front.requests) == 1


def test_a_wait_of_hours_is_left_to_the_user(hub):
    hub.front.next_failures = [(429, {"Retry_After": 7199})]
    assert "a wait of 7200 s" in refusal("acme/tiny")


@pytest.mark.parametrize("cut_at_byte", [4, 40])
@pytest.mark.parametrize(
    "ignores_ranges, states_length", [(False, True), (False, False), (True, True)]
)
def test_a_reply_cut_in_mid_header_is_not_blamed_on_the_file(
    hub, ignores_ranges, states_length, cut_at_byte
):
    write_sharded(hub.root / "acme/tiny")
    write_gguf(hub.root / "acme/tiny-GGUF/tiny.gguf")
    hub.storage.ignores_ranges, hub.storage.states_length = ignores_ranges, states_length
    assert sized("acme/tiny")["counted_from"] == "safetensors"
    hub.storage.cut_at_byte = cut_at_byte
    report = sized("acme/tiny")
    assert report["counted_from"] == "config"
    for message in [report["warnings"][0], refusal("acme/tiny-GGUF")]:
        assert "cannot reach" in message and "damaged" not in message


def test_each_failure_names_its_cause(hub):
    write_sharded(hub.root / "acme/tiny")
    assert "acme/absent: no such file or folder, and no such model" in refusal("acme/absent")
    assert "HF_ENDPOINT is not an address" in refusal("acme/tiny", HF_ENDPOINT="a mirror")
    hub.front.loops = True
    assert "redirects" in refusal("acme/tiny")
    for status, cause in {503: "answered 503", 429: "answered 429", 403: "refused access"}.items():
        hub.front.failure_status = status
        assert cause in refusal("acme/tiny")
    hub.front.stop()
    assert "cannot reach" in refusal("acme/tiny")


def test_a_damaged_header_on_the_hub(hub):
    shard = write_sharded(hub.root / "acme/tiny") / next(iter(SHARDS))
    for length in [0, 30]:
        write_sharded(shard.parent)
        shard.write_bytes(shard.read_bytes()[:length])
        assert f"acme/tiny/{shard.name}: damaged header" in refusal("acme/tiny")


@pytest.mark.parametrize("name", ["./gone", "gone/config.json", "gone.gguf", "/a/b", "a/b/c", ""])
def test_a_missing_path_is_not_looked_up(hub, name):
    assert "no such file or folder" in refusal(name)
    assert hub.front.requests == []


def test_offline_makes_no_request(hub):
    write_sharded(hub.root / "acme/tiny")
    assert "HF_HUB_OFFLINE" in refusal("acme/tiny", HF_HUB_OFFLINE=1)
    assert hub.front.requests == []
    assert sized("acme/tiny", HF_HUB_OFFLINE=0)["parameters"] == SHARDED_PARAMETERS


def test_a_cached_model_needs_no_hub(hub):
    snapshot = cached(hub, "acme/tiny")
    elsewhere = {"HF_HOME": hub.root, "HF_HUB_CACHE": hub.home / "hub"}
    reports = [sized("acme/tiny"), sized("acme/tiny", **elsewhere), sized(snapshot.parent.parent)]
    reports.append(sized("acme/tiny", "--revision", snapshot.name, HF_HUB_OFFLINE=1))
    assert [report["parameters"] for report in reports] == [SHARDED_PARAMETERS] * 4
    assert hub.front.requests == []


@pytest.mark.parametrize("missing", ["model-00002*", "model*"])
def test_a_partly_cached_model_is_completed_or_goes_by_its_config(hub, missing):
    write_sharded(hub.root / "acme/tiny")
    for link in cached(hub, "acme/tiny").glob(missing):
        link.unlink()
    assert sized("acme/tiny")["parameters"] == SHARDED_PARAMETERS
    report = sized("acme/tiny", HF_HUB_OFFLINE=1)
    assert report["counted_from"] == "config"
    assert "going by the config alone" in report["warnings"][0]


def test_gguf_files_on_the_hub(hub):
    folder = hub.root / "acme/tiny-GGUF"
    small = write_gguf(folder / "tiny-Q4_K.gguf", tokens=50_000, rows=4096)
    assert sized("acme/tiny-GGUF")["weight_bytes"] == gguf_figures(small)[1]
    assert sum(request.sent for request in hub.storage.requests) < small.stat().st_size / 4
    large = write_gguf(folder / "wide/tiny-F16.gguf", types=["F16"])
    assert "tiny-Q4_K.gguf, wide/tiny-F16.gguf" in refusal("acme/tiny-GGUF")
    for name in ["acme/tiny-GGUF:f16", "acme/tiny-GGUF/wide/tiny-F16.gguf"]:
        assert sized(name)["weight_bytes"] == gguf_figures(large)[1]
    assert "no GGUF file has Q2_K" in refusal("acme/tiny-GGUF:Q2_K")
