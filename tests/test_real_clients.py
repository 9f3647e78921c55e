"""What NVIDIA's own libraries and vLLM do on hardware, and which figures must come of it."""

import os
import sys

import pytest
from harness import LIBRARY, MIB, PROGRAMS, Recorded, account, call, line_of, memhook


@pytest.mark.parametrize("way", ["handler", "exit", "reset in handler", "destructor", "never"])
def test_what_only_the_teardown_at_exit_frees_is_left(way, record, cuda_program, simgpu):
    run = record(cuda_program("context_end.c"), way, env=simgpu.env)
    assert run.account("cuda:0", "driver")["end_bytes"] == 64 * MIB
    assert run.account("cpu", "pinned")["end_bytes"] == MIB
    leaking_line = line_of(PROGRAMS / "context_end.c", "cuMemAlloc")
    assert run.bytes_by("line", "--at", "end") == {leaking_line: 64 * MIB}


@pytest.mark.parametrize("way", ["release", "reset"])
def test_a_context_that_ends_in_mid_run_frees(way, record, cuda_program, simgpu):
    run = record(cuda_program("context_end.c"), way, env=simgpu.env)
    driver = run.account("cuda:0", "driver")
    assert (driver["peak_bytes"], driver["end_bytes"]) == (64 * MIB, 0)
    assert run.account("cpu", "pinned")["end_bytes"] == 0


@pytest.mark.parametrize(
    ("case", "split_mib", "unbacked_mib"),
    [("train", [1536, 0, 0], 1024), ("wake", [1124, 412, 2], 0)],
)
def test_sleeping_tensors_take_no_room(case, split_mib, unbacked_mib, record, cuda_program, simgpu):
    allocator = cuda_program("sleep_allocator.c", "-shared", "-fPIC")
    run = record(sys.executable, PROGRAMS / "sleep_mode.py", allocator, case, env=simgpu.env)
    summary = run.summary()
    split = summary["gpus"][0]["at_peak"]
    parts = [split[f"{part}_bytes"] / MIB for part in ("tensor", "cached", "other_cuda")]
    assert parts == split_mib
    assert account(summary, "cuda:0", "driver")["peak_bytes"] == sum(split_mib) * MIB
    assert account(summary, "cuda:0", "torch")["unbacked_bytes"] == unbacked_mib * MIB
    assert ("took no room" in memhook("summary", run.log).stdout) == (unbacked_mib > 0)


def test_a_mapped_device_is_not_the_hosts_memory(program, tmp_path):
    (tmp_path / "plain").touch()
    os.truncate(tmp_path / "plain", 8 * MIB)
    # Few devices can be mapped by anyone, so /dev/zero stands in for a GPU's, under that name.
    binary = program("device_mappings.c")
    script = f"""touch nvidia0; mount --bind /dev/zero nvidia0
        LD_PRELOAD={LIBRARY} MEMHOOK_OUT=log {binary} nvidia0 /dev/zero plain"""
    result = call(["unshare", "--map-root-user", "--mount", "sh", "-ec", script], cwd=tmp_path)
    run = Recorded(tmp_path / "log", result)
    assert [run.account("cpu", layer)["peak_bytes"] for layer in ("file", "mmap")] == [8 * MIB] * 2
