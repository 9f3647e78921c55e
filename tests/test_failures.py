"""Which failed allocations are out of memory. Each verdict has a healthy twin."""

import signal
import sys
import sysconfig
from pathlib import Path

import pytest
from harness import MIB, PROGRAMS, line_of, memhook

FAILING = PROGRAMS / "failing.c"
# Beyond every address space, so that the host refuses it whatever it overcommits.
IMPOSSIBLE_MIB = 1 << 30


@pytest.fixture
def run_steps(record, cuda_program, simgpu):
    """Runs the steps of failing.c on a GPU of 1 GiB."""

    def run(steps, **env):
        status = {"exit=1": 1, "abort": -signal.SIGABRT}.get(steps.split()[-1], 0)
        variables = simgpu.env | {"SIMGPU_MEM_MB": 1024} | env
        return record(cuda_program(FAILING.name), *steps.split(), env=variables, status=status)

    return run


def failures_mib(summary):
    (process,) = summary["processes"]
    return [(failure["bytes"] // MIB, failure["recovered"]) for failure in process["failures"]]


@pytest.mark.parametrize(
    ("steps", "failed_mib"),
    [
        pytest.param("gpu=1200 gpu=1080 gpu=972", [1200, 1080], id="backing off"),
        pytest.param("gpu=900 gpu=400 gpu=200 gpu=100", [400, 200], id="halving a workspace"),
        pytest.param("gpu=900 gpu=400 gpu=1", [400], id="doing with far less"),
        pytest.param("gpu=900 gpu=400 free gpu=400", [400], id="freeing and retrying"),
        pytest.param("gpu=900 gpu=400 managed=400", [400], id="falling back to managed memory"),
        pytest.param("huge=65536 map=16400", [65536], id="falling back from huge pages"),
        pytest.param("gpu=1200 gpu=972 exit=1", [1200], id="failing later for another reason"),
    ],
)
def test_a_failure_that_the_program_gets_over_is_no_verdict(steps, failed_mib, run_steps):
    run = run_steps(steps)
    summary = run.summary()
    assert failures_mib(summary) == [(size, True) for size in failed_mib]
    assert summary["out_of_memory"] is None
    assert "Out of memory" not in memhook("summary", run.log).stdout


@pytest.mark.parametrize(
    ("steps", "device", "asked_mib"),
    [
        pytest.param("gpu=900 gpu=400 exit=1", "cuda:0", 400, id="giving up"),
        pytest.param("gpu=900 gpu=400", "cuda:0", 400, id="giving up with status 0"),
        pytest.param("gpu=1000 gpu=400 gpu=200 gpu=100 abort", "cuda:0", 100, id="halving in vain"),
        pytest.param(
            "gpu=900 gpu=400 gpu=1 exit=1", "cuda:0", 400, id="a small block on the way out"
        ),
        pytest.param("gpu=900 gpu=400 heap=400 exit=1", "cuda:0", 400, id="a dump to the host"),
        pytest.param("gpu=1200 gpu=972 gpu=400 exit=1", "cuda:0", 400, id="after a recovery"),
        pytest.param(
            f"heap={IMPOSSIBLE_MIB} heap=1 exit=1", "cpu", IMPOSSIBLE_MIB, id="on the host"
        ),
    ],
)
def test_a_failure_that_it_does_not_get_over_is_the_verdict(steps, device, asked_mib, run_steps):
    found = run_steps(steps).summary()["out_of_memory"]
    assert (found["device"], found["bytes"]) == (device, asked_mib * MIB)


@pytest.mark.parametrize("allocator", ["backend:native", "expandable_segments:True"])
def test_one_pytorch_error_is_one_failure(allocator, record, simgpu):
    script = """import torch
mib = lambda count: torch.empty(count << 20, dtype=torch.uint8, device="cuda")
kept = mib(900)
try:
    mib(300)
except torch.OutOfMemoryError:
    raise SystemExit(torch.cuda.memory_stats()["num_ooms"])"""
    env = simgpu.env | {"SIMGPU_MEM_MB": 1024, "PYTORCH_CUDA_ALLOC_CONF": allocator}
    summary = record(sys.executable, "-c", script, env=env, status=1).summary()
    assert failures_mib(summary) == [(300, False)]
    assert summary["out_of_memory"]["layer"] == "torch"


@pytest.mark.parametrize("kind", ["optional", "needed"])
def test_tensorflows_optional_scratch_space_is_no_verdict(kind, record, program):
    package = Path(sysconfig.get_path("purelib"), "tensorflow")
    flags = ["-O0", "-w", "-DNDEBUG", "-I", package / "include", f"-Wl,-rpath,{package}"]
    binary = program("tensorflow_scratch.cpp", *flags, package / "libtensorflow_framework.so.2")
    summary = record(binary, kind).summary()
    assert failures_mib(summary) == [(100, kind == "optional")]
    assert (summary["out_of_memory"] is None) == (kind == "optional")


@pytest.mark.parametrize("buffered", [0, 1])
class TestOnceTheLogHasReachedItsCap:
    @pytest.fixture
    def run_past_cap(self, run_steps, buffered):
        def run(steps):
            run = run_steps(
                f"churn=200000 {steps}", MEMHOOK_MAX_LOG="1MiB", MEMHOOK_BUFFERED=buffered
            )
            assert sum(log.stat().st_size for log in run.log.iterdir()) <= MIB
            assert "all events are missing" in memhook("summary", run.log).stderr
            return run

        return run

    @pytest.mark.parametrize("end", ["exit=1", "abort"])
    def test_the_last_failure_and_the_end_get_through(self, end, run_past_cap):
        run = run_past_cap(f"gpu=900 gpu=400 {end}")
        summary = run.summary()
        found, (process,) = summary["out_of_memory"], summary["processes"]
        assert (found["device"], found["bytes"]) == ("cuda:0", 400 * MIB)
        assert (found["held_bytes"], found["cause"]) == (None, None)
        assert process["exit_status"] == (1 if end == "exit=1" else None)
        text = memhook("summary", run.log, cwd=run.log).stdout
        assert line_of(FAILING, "/* on the GPU */") in text and "held then: unknown" in text

    def test_so_does_a_failure_on_the_host(self, run_past_cap):
        found = run_past_cap(f"heap={IMPOSSIBLE_MIB} exit=1").summary()["out_of_memory"]
        assert (found["device"], found["bytes"]) == ("cpu", IMPOSSIBLE_MIB * MIB)

    def test_thousands_of_failures_leave_room_for_the_last(self, run_past_cap):
        summary = run_past_cap("fail=5000 gpu=900 gpu=400 exit=1").summary()
        assert summary["out_of_memory"]["bytes"] == 400 * MIB

    def test_a_recovery_gets_through_too(self, run_past_cap):
        summary = run_past_cap("gpu=1200 gpu=972").summary()
        assert failures_mib(summary) == [(1200, True)] and summary["out_of_memory"] is None
