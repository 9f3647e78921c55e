"""`memhook leaks` on jobs whose growth is hard to see, or easy to mistake."""

import os
import socket
import subprocess
import sys
import time

import pytest
from harness import CACHE, MIB, PROGRAMS, Recorded, call, line_of, memhook, memhook_json, preloaded

GROWTH = PROGRAMS / "growth.py"
NO_LEAKS = {"schema": 1, "simulated": False, "whole_from_ns": 0, "rows": []}


@pytest.mark.parametrize(
    "job", ["leak", "leak_then_idle", "leak_then_probes", "leak_with_spike", "leak_after_load"]
)
def test_a_leak_is_found_with_its_guilty_caller(job, record):
    run = record(sys.executable, GROWTH, job)
    (row,) = run.leaks()
    assert (row["name"], row["bytes"], row["count"]) == (
        line_of(GROWTH, "# helper"),
        40 * (MIB + 1),
        40,
    )
    caller = line_of(GROWTH, "# leaks around a spike" if "spike" in job else "# leaks steadily")
    assert row["caller"]["name"] == caller
    assert [(it["kind"], it["caller"]) for it in run.findings()] == [("leak", caller)]


@pytest.mark.parametrize(
    "job", ["load_then_work", "load_then_idle", "slow_load_then_work", "bounded_cache", "batches"]
)
def test_a_load_or_a_cache_is_no_leak(job, record):
    run = record(sys.executable, GROWTH, job)
    assert run.account("cpu", "heap")["peak_bytes"] > 20 * MIB
    assert memhook_json("leaks", run.log) == NO_LEAKS | {"too_short": False}
    assert run.findings() == []


def test_one_long_call_raises_no_alarm(record):
    assert "leak" not in [
        it["kind"] for it in record(sys.executable, GROWTH, "one_large_parse").findings()
    ]


def test_a_short_run_says_that_it_cannot_tell(record, simgpu):
    run = record(sys.executable, PROGRAMS / "running_out.py", "activations", env=simgpu.env)
    assert memhook_json("leaks", run.log) == NO_LEAKS | {"too_short": True}
    assert "too short to tell" in memhook("leaks", run.log).stdout


def test_top_names_the_caller_of_a_helper_that_makes_everything(record):
    largest = record(sys.executable, GROWTH, "leak_after_load").top("line")[0]
    assert largest["name"] == line_of(GROWTH, "# helper")
    assert largest["caller"]["name"] == line_of(GROWTH, "table = ")


def test_a_leak_on_a_gpu_says_when_that_will_be_full(record, simgpu):
    script = PROGRAMS / "causes/leak_until_failure.py"
    (roomy,) = record(
        sys.executable, PROGRAMS / "causes/leak_forward_hook.py", "buggy", env=simgpu.env
    ).findings()
    assert "will be full in about" in roomy["text"] and "run --holders" in roomy["text"]
    run = record(sys.executable, script, "buggy", env=simgpu.env | {"SIMGPU_MEM_MB": 512}, status=1)
    assert "the device was full at" in run.findings()[0]["text"]
    assert [row["bytes"] for row in run.leaks("--device", "cuda:0")] == [512 * MIB]


def test_a_runtimes_threads_are_not_blamed_on_the_line_that_started_them(record):
    script = PROGRAMS / "jax_loop.py"
    variables = {"PYTHONPATH": CACHE / "jax"}
    run = record(sys.executable, script, "buggy", env=variables)
    for row in (run.leaks()[0], run.top("line")[0]):
        assert (row["name"], row["runtime"], row["inferred"]) == (
            line_of(script, "# keeps"),
            "XLA",
            True,
        )
        assert row["bytes"] == pytest.approx(80 * MIB, rel=0.05)
    assert line_of(script, "# starts the threads") not in [row["name"] for row in run.leaks()]
    assert record(sys.executable, script, "healthy", env=variables).findings() == []


def test_the_rank_that_leaks_is_named_and_so_is_its_line(record):
    script = PROGRAMS / "leaking_rank.py"
    run = record(
        sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2", script
    )
    rows = run.leaks()
    assert {(row["name"], *row["ranks"]) for row in rows} == {(line_of(script, "# keeps"), 0)}
    (of_tensors,) = [row for row in rows if row["layer"] == "torch"]
    assert (of_tensors["bytes"], of_tensors["bytes_per_step"]) == (80 * MIB, 4 * MIB)
    assert [(it["bytes"], it["ranks"]) for it in run.findings()] == [(80 * MIB, [0])]
    screen = memhook("summary", run.log, cwd="/").stdout
    assert f"more at {line_of(script, '# keeps')}" in screen


def test_redis_grows_while_keys_are_added(tmp_path):
    log, address = tmp_path / "log", str(tmp_path / "socket")
    command = ["redis-server", "--port", "0", "--unixsocket", address, "--save", ""]
    with subprocess.Popen(
        command, env=os.environ | preloaded(log), stdout=subprocess.DEVNULL, cwd=tmp_path
    ) as server:
        try:
            with socket.socket(socket.AF_UNIX) as probe:
                while probe.connect_ex(address) != 0:
                    assert server.poll() is None
                    time.sleep(0.05)
            call(["redis-benchmark", "-s", address, *"-n 100000 -r 99999999 -d 200 -t set".split()])
            report = call(["redis-cli", "-s", address, "info", "memory"]).stdout
        finally:
            server.terminate()
    used_bytes = int(dict(line.split(":") for line in report.split() if ":" in line)["used_memory"])
    # Its own count has the allocator's rounding in it, and what it held at the start.
    assert 0.7 * used_bytes < sum(row["bytes"] for row in Recorded(log, None).leaks()) < used_bytes
