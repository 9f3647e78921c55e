"""Figures that are sampled from outside the program, and `doctor`."""

import contextlib
import json
import os
import struct
import subprocess
import time
import zlib

import pytest
from harness import MEMHOOK, MIB, TESTS, account, call, memhook, memhook_json, preloaded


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


def write_samples_of_version_1(path, notes):
    """By docs/log-format.md."""

    def checked(data):
        return data + struct.pack("<I", zlib.crc32(data))

    def frame(note):
        payload = json.dumps(note).encode()
        head = checked(struct.pack("<2sHI16xI", b"MH", 1, len(payload), zlib.crc32(payload)))
        return head + payload + bytes(-len(payload) % 32)

    fields = struct.pack("<Q", 0x5EA1 << 48) * 14
    path.write_bytes(checked(b"MEMHOOK\0\1\0\0\0") + fields + b"".join(map(frame, notes)))


@pytest.mark.parametrize(("rss_mib", "is_for_memory"), [(990, True), (100, False)])
def test_a_kill_is_put_down_to_memory_only_near_the_limit(record, program, rss_mib, is_for_memory):
    run = record(program(TESTS / "hosts/end_sigkill.c"), status=-9)
    (log,) = run.log.iterdir()
    contents = log.read_bytes()
    info = json.loads(contents[160:][: struct.unpack_from("<I", contents, 132)[0]])
    reading = {"pid": info["pid"], "rss_bytes": rss_mib * MIB, "cgroup_limit_bytes": 1000 * MIB}
    notes = [
        {"note": "sampler", "host": info["host"], "boot_id": info["boot_id"], "interval_ms": 100},
        {"note": "sample", "monotonic_ns": info["start_monotonic_ns"], "processes": [reading]},
    ]
    write_samples_of_version_1(run.log / "old.samples", notes)
    summary = run.summary()
    assert summary["hosts"][0]["sampled"]["rss_peak_bytes"] == rss_mib * MIB
    killed = {"process": 0, "rss_peak_bytes": 990 * MIB, "cgroup_limit_bytes": 1000 * MIB}
    assert summary["killed_for_memory"] == (killed if is_for_memory else None)


def test_only_a_host_peak_of_several_processes_is_approximate(record):
    summary = record("sh", "-c", "ls; ls").summary()
    assert account(summary, "cpu", "heap")["approximate"]
    assert not any(found["approximate"] for it in summary["processes"] for found in it["accounts"])
    assert not record("ls").account("cpu", "heap")["approximate"]


def test_a_pack_of_a_running_job_has_its_samples(cuda_program, shared_gpu, tmp_path):
    log, pack = tmp_path / "log", tmp_path / "pack.memhook"
    command = [
        MEMHOOK,
        "run",
        "-q",
        "--sample-ms",
        10,
        "-o",
        log,
        "--",
        cuda_program("hold_gpu.c"),
        64,
    ]
    with holding(command, shared_gpu):
        wait_for_samples(log)
        memhook("pack", log, "-o", pack)
    assert memhook_json("summary", pack)["gpus"][0]["sampled"]["most_used_bytes"] == 364 * MIB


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
