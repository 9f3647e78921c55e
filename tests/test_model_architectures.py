"""`memhook model` against the parameters and the cache tensors that transformers makes."""

import json
import sys

import pytest
from harness import PROGRAMS, build_once, call, memhook_json
from programs.model_cases import BATCH, CASES, CONTEXT, UNUSUAL

# Older configs leave these to their class, which works them out or has a default.
IMPLIED = ["layer_types", "per_layer_config", "no_rope_layers", "tie_word_embeddings", "head_dim"]

PARTS = ["text_config", "vision_config"]

each_case = pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)


@pytest.fixture(scope="session")
def references(shared_folder):
    script = PROGRAMS / "model_reference.py"
    return build_once(
        shared_folder / "model-references",
        lambda out: call([sys.executable, script, out], env={"HF_HUB_OFFLINE": 1}),
    )


def measured(folder):
    failure = folder / "failure.txt"
    assert not failure.exists(), failure.read_text()
    return json.loads((folder / "measured.json").read_text())


def sized(path):
    return memhook_json("model", path, "--dtype", "bf16", "--context", CONTEXT, "--batch", BATCH)


def as_of_old(config, changes):
    """The config without what its class implies, and with the changes as they were typed."""
    kept = {key: value for key, value in config.items() if key not in IMPLIED}
    if "hybrid_override_pattern" in changes:
        del kept["layers_block_type"]
    for key, value in changes.items():
        kept[key] = as_of_old(config[key], value) if key in PARTS else value
    return kept


@each_case
def test_figures_are_those_of_transformers(references, case):
    expected, report = measured(references / case.name), sized(references / case.name)
    assert {key: report[key] for key in expected} == expected
    assert case.has_parameters or report["parameters"] is None
    assert not any("not known" in note for note in report["notes"])


@each_case
def test_older_configs_give_the_same_or_say_why_not(references, case, tmp_path):
    config = json.loads((references / case.name / "config.json").read_text())
    (tmp_path / "config.json").write_text(json.dumps(as_of_old(config, case.changes)))
    expected, report = measured(references / case.name), sized(tmp_path)
    if case.has_parameters or report["kv_bytes"] is not None:
        assert {key: report[key] for key in expected} == expected
    else:
        assert "does not" in report["unknown"]["kv_bytes"]


@pytest.mark.parametrize("family", UNUSUAL)
def test_an_unusual_cache_is_not_guessed(references, family):
    report = sized(references / family)
    assert [report[key] for key in ["parameters", "kv_bytes", "state_bytes"]] == [None] * 3
    assert report["unknown"]["kv_bytes"]


def test_a_stranger_with_ordinary_fields_gets_a_cache_and_a_note(references, tmp_path):
    config = json.loads((references / "llama-grouped" / "config.json").read_text())
    (tmp_path / "config.json").write_text(json.dumps(config | {"model_type": "newcomer"}))
    report = sized(tmp_path)
    assert report["kv_bytes"] == measured(references / "llama-grouped")["kv_bytes"]
    assert report["parameters"] is None
    assert "not known" in report["notes"][0]


def test_an_encoder_keeps_no_cache(references):
    report = sized(references / "bert")
    assert (report["kv_bytes"], report["total_bytes"]) == (0, report["weight_bytes"])
