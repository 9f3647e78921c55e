"""Figures that are sampled from outside the program, and `doctor`."""

import contextlib
import os
import subprocess
import time

import pytest
from harness import MEMHOOK, MIB, call, memhook, memhook_json, preloaded


@contextlib.contextmanager
def holding(command, variables):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(
        [str(word) for word in command], env=os.environ | variables, **pipes
    ) as running:
        assert running.stdout.readline() == b"holding\n"
        yield
    assert running.returncode == 0


def wait_for_samples(log):
    """Returns once a few samples have been taken after this call."""

    def count():
        sampled = memhook_json("summary", log)["hosts"][0]["sampled"]
        return sampled["samples"] if sampled else 0

    wanted, deadline = count() + 5, time.monotonic() + 120
    while count() < wanted:
        assert time.monotonic() < deadline


@pytest.fixture
def shared_gpu(simgpu, tmp_path):
    return simgpu.env | {"SIMGPU_STATE": str(tmp_path / "state"), "SIMGPU_CONTEXT_MB": "300"}


def sampled_run(binary, log, variables):
    with holding([MEMHOOK, "run", "-q", "--sample-ms", 10, "-o", log, "--", binary, 64], variables):
        wait_for_samples(log)
    return memhook_json("summary", log)


def test_a_gpu_is_split_into_its_parts(cuda_program, shared_gpu, tmp_path):
    binary, log = cuda_program("hold_gpu.c"), tmp_path / "log"
    with holding([binary, 20], shared_gpu):
        summary = sampled_run(binary, log, shared_gpu)
    (gpu,), (host,) = summary["gpus"], summary["hosts"]
    assert gpu["at_peak"]["other_cuda_bytes"] == 64 * MIB
    assert gpu["at_peak"]["sampled_unseen_bytes"] == 300 * MIB
    assert gpu["at_peak"]["sampled_other_processes_bytes"] == 320 * MIB
    assert gpu["sampled"]["most_used_bytes"] == 684 * MIB and gpu["sampled"]["mean_power_mw"] > 0
    rss = host["sampled"]
    assert 64 * MIB < rss["rss_anonymous_bytes"] < 80 * MIB
    assert rss["rss_peak_bytes"] == sum(
        rss[f"rss_{part}_bytes"] for part in ("anonymous", "file", "shared")
    )
    text = memhook("summary", log).stdout
    assert "300.0 MiB  sampled" in text and "64.00 MiB  exact" in text


def test_what_nvml_refuses_is_unknown(cuda_program, shared_gpu, tmp_path):
    variables = shared_gpu | {"SIMGPU_NVML_UNSUPPORTED": "1"}
    (gpu,) = sampled_run(cuda_program("hold_gpu.c"), tmp_path / "log", variables)["gpus"]
    assert set(gpu["sampled"].values()) == {None}
    assert gpu["at_peak"]["sampled_unseen_bytes"] is None
    assert "unknown" in memhook("summary", tmp_path / "log").stdout


def test_sample_joins_a_bare_preload_and_reads_tegrastats(cuda_program, shared_gpu, tmp_path):
    tegrastats, log = tmp_path / "tegrastats", tmp_path / "log"
    line = "RAM 1/2MB POM_5V_IN 3000/1 POM_5V_GPU 700/1 POM_5V_CPU 500/1"
    tegrastats.write_text(f"#!/bin/sh\nwhile echo '{line}'; do sleep 0.01; done\n")
    tegrastats.chmod(0o755)
    variables = os.environ | shared_gpu | {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    with holding([cuda_program("hold_gpu.c"), 64], shared_gpu | preloaded(log)):
        sampler = subprocess.Popen([MEMHOOK, "sample", log, "--sample-ms", "50"], env=variables)
        wait_for_samples(log)
    assert sampler.wait(60) == 0
    power = memhook_json("summary", log)["hosts"][0]["sampled"]["mean_power"]
    assert (power["gpu_mw"], power["cpu_mw"], power["total_mw"]) == (700, 500, 3000)
    assert "start the program first" in memhook("sample", log, status=2).stderr


def test_doctor_checks_each_kind_of_call(simgpu):
    report = memhook_json("doctor", env=simgpu.env | {"SIMGPU_DEVICES": 2})
    checks = {check["name"]: check for check in report["checks"]}
    assert report["passed"] and report["gpu"] == "Simulated GPU"
    assert {"malloc", "cuMemAlloc", "cuMemCreate", "cuGraphLaunch", "cudaMalloc"} <= set(checks)
    assert all(check["logged_bytes"] == check["bytes"] > 0 for check in checks.values())


def test_doctor_fails_when_a_call_does(simgpu):
    report = memhook_json("doctor", env=simgpu.env | {"SIMGPU_MEM_MB": 16}, status=1)
    (check,) = [check for check in report["checks"] if check["name"] == "cuMemAlloc"]
    assert not report["passed"] and "OUT_OF_MEMORY" in check["problem"]


def test_doctor_without_a_gpu_checks_the_host():
    result = memhook("doctor", env={"CUDA_VISIBLE_DEVICES": ""})
    assert "No GPU" in result.stdout and "malloc" in result.stdout


def test_doctor_fails_when_nothing_is_intercepted(tmp_path, program):
    call(["cp", MEMHOOK, tmp_path])
    call(["cp", program("reloaded.c", "-shared", "-fPIC", "-DNAME=f"), tmp_path / "libmemhook.so"])
    assert "FAILED" in call([tmp_path / "memhook", "doctor"], status=1).stdout
