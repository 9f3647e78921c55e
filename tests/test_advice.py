"""The cause that an out-of-memory verdict gives, and the changes that it advises."""

import sys

import pytest
from harness import MIB, PROGRAMS, memhook

SCRIPT = PROGRAMS / "running_out.py"


@pytest.fixture
def run_out(sampled, simgpu):
    def run(job, **variables):
        variables |= simgpu.env | {"SIMGPU_MEM_MB": 512}
        return sampled(sys.executable, SCRIPT, job, env=variables, status=1)

    return run


@pytest.mark.parametrize(
    ("job", "kinds"),
    [
        ("activations", ["checkpointing", "smaller_batch"]),
        ("first_step_through_separate_modules", ["checkpointing", "smaller_batch"]),
        ("activations_with_checkpointing", ["smaller_batch"]),
        ("optimizer_state", ["lighter_optimizer"]),
        ("evaluation", ["no_grad", "smaller_batch"]),
        ("weights", ["fewer_weights"]),
    ],
)
def test_a_full_device_gets_advice_from_its_roles(job, kinds, run_out):
    summary = run_out(job).summary()
    assert (summary["out_of_memory"]["cause"], summary["findings"]) == ("real_use", [])
    advice = summary["out_of_memory"]["advice"]
    assert [it["kind"] for it in advice] == kinds
    if kinds[0] in ("checkpointing", "no_grad"):
        assert {"name": "activations", "bytes": advice[0]["bytes"]} in summary["tensors"]["roles"]


def test_expandable_segments_are_advised_only_where_they_are_off(run_out):
    for setting, is_advised in [("", True), ("expandable_segments:True", False)]:
        run = run_out("scattered_blocks", PYTORCH_ALLOC_CONF=setting)
        assert run.summary()["out_of_memory"]["cause"] == "fragmentation"
        assert ("expandable_segments" in memhook("summary", run.log).stdout) == is_advised


def test_the_process_that_holds_the_card_is_named(run_out):
    summary = run_out("other_process", SIMGPU_STATE="state").summary()
    (advice,) = summary["out_of_memory"]["advice"]
    assert (summary["out_of_memory"]["cause"], advice["kind"]) == ("unseen", "other_process")
    (neighbour,) = [it for it in summary["processes"] if it["command"][-1] == "neighbour"]
    assert advice["bytes"] == 300 * MIB and f"pid {neighbour['pid']}" in advice["text"]
