"""Under gVisor, the kernel of many GPU clouds: an odd vDSO, no wipe on fork, slow system calls."""

import json
import os
import re
import sys

import pytest
from harness import (
    LIBRARY,
    MEMHOOK,
    MIB,
    PROGRAMS,
    TESTS,
    Recorded,
    account,
    assignments,
    call,
    line_of,
    preloaded,
)
from huggingface_hub import hf_hub_download
from test_simgpu import CUBLAS_HANDLE_BYTES


def in_gvisor(command, folder, env=None, flags=(), **options):
    """Runs a command in a sandbox that shares this machine's files, and has no network."""
    runsc = ["runsc", "--network=none", "--ignore-cgroups", f"--root={folder}/runsc", *flags]
    runsc += [] if os.geteuid() == 0 else ["--rootless"]
    sandbox = [*runsc, "do", "-force-overlay=false", f"-cwd={folder}"]
    return call([*sandbox, "env", *assignments(env or {}), *command], **options)


@pytest.fixture
def record(tmp_path):
    def run(*command, env=None, **options):
        log = tmp_path / "log"
        return Recorded(log, in_gvisor(command, tmp_path, preloaded(log) | (env or {}), **options))

    return run


def test_the_sandbox_is_gvisor_and_a_program_starts_in_it(record):
    run = record("sh", "-c", "dmesg; /bin/true")
    assert "gVisor" in run.result.stdout and run.result.stderr == ""
    (true,) = [it for it in run.summary()["processes"] if it["command"] == ["/bin/true"]]
    assert (true["ended"], true["exit_status"], true["complete"]) == ("exit", 0, True)


def test_the_usual_event_makes_no_system_call(record, program, tmp_path):
    trace, allocations = tmp_path / "trace", 300_000
    flags = ["--strace", "--debug", f"--debug-log={trace}"]
    run = record(program(TESTS / "workloads/churn.c"), 1, allocations, flags=flags)
    calls = re.findall(r"strace\.go.* churn E (\w+)\(", trace.read_text(errors="replace"))
    assert run.account("cpu", "heap")["allocations"] >= allocations
    # Each full chunk takes a few, to write it out.
    assert "pwritev" in calls and len(calls) < 2 * allocations / 100


@pytest.mark.parametrize(
    "name",
    ["fork_raw", "fork_threads", "fork_child_peak", "exec_chain", "many_threads", "coroutines"],
)
def test_a_host_is_unharmed_and_its_peak_is_right(name, record, program):
    run = record(program(TESTS / f"hosts/{name}.c"))
    heaps = [account(process, "cpu", "heap") for process in run.summary()["processes"]]
    assert run.result.stdout == f"{name} ok\n"
    assert 64 * MIB <= max(heap["peak_bytes"] for heap in heaps) <= 65 * MIB
    assert not any(heap["anomalies"] for heap in heaps)


def test_a_kill_loses_nothing(program, tmp_path):
    command = [MEMHOOK, "run", "-o", "log", "--", program(TESTS / "hosts/end_sigkill.c")]
    result = in_gvisor(command, tmp_path, status=None)
    (process,) = Recorded(tmp_path / "log", result).summary()["processes"]
    assert (process["signal"], process["complete"]) == (9, True)
    assert 64 * MIB <= account(process, "cpu", "heap")["peak_bytes"] <= 65 * MIB


def test_a_pytorch_model_has_the_peaks_of_its_own_counters(simgpu, tmp_path):
    model = TESTS / "workloads/infer.py"
    # The sandbox has no network, so the model is fetched first.
    for file in ("config.json", "generation_config.json", "model.safetensors"):
        hf_hub_download("distilbert/distilgpt2", file)
    script = f"""LD_PRELOAD={LIBRARY} MEMHOOK_OUT=log "$@" > printed
        {MEMHOOK} summary log --json"""
    job = [sys.executable, PROGRAMS / "torch_peaks_of.py", model, "cuda"]
    env = simgpu.env | {"HF_HUB_OFFLINE": 1}
    result = in_gvisor(["sh", "-ec", script, "sh", *job], tmp_path, env, timeout=1800)

    summary = json.loads(result.stdout)
    ((reserved, allocated),) = json.loads((tmp_path / "printed").read_text().splitlines()[-1])
    tensors = account(summary, "cuda:0", "torch")
    assert (tensors["peak_bytes"], tensors["reserved_peak_bytes"]) == (allocated, reserved)
    assert account(summary, "cuda:0", "driver")["peak_bytes"] == reserved + CUBLAS_HANDLE_BYTES
    assert allocated > 300 * MIB and summary["warnings"] == []
    largest = Recorded(tmp_path / "log", result).top(
        "line", "--layer", "torch", "--device", "cuda:0"
    )[0]
    assert largest["name"] == line_of(model, "from_pretrained")
