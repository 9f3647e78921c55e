"""When the log cannot grow or cannot exist, the program finishes and the user is told."""

import json
import sys

import pytest
from harness import KIB, LIBRARY, MEMHOOK, MIB, TESTS, account, call, memhook, preloaded

CHURN = TESTS / "workloads/churn.c"


def assert_incomplete(log, result, cause):
    (line,) = result.stderr.splitlines()
    assert cause in line
    reading = memhook("summary", log, "--json")
    summary = json.loads(reading.stdout)
    assert not summary["processes"][-1]["complete"]
    assert "missing from" in reading.stderr and cause in reading.stderr
    assert account(summary, "cpu", "heap")["anomalies"] == 0
    return summary


def in_own_mounts(script, folder):
    return call(["unshare", "--map-root-user", "--mount", "sh", "-ec", script], cwd=folder)


@pytest.mark.parametrize("buffered", ["0", "1"])
def test_the_size_cap_gives_up_the_host_before_the_device(buffered, record, cuda_program, simgpu):
    variables = simgpu.env | {"MEMHOOK_MAX_LOG": "1MiB", "MEMHOOK_BUFFERED": buffered}
    run = record(cuda_program("churn_then_gpu.c"), env=variables)
    summary = assert_incomplete(run.log, run.result, "MEMHOOK_MAX_LOG")
    assert run.result.stdout == "done\n"
    assert account(summary, "cuda:0", "driver")["peak_bytes"] == 32 * MIB
    assert sum(log.stat().st_size for log in run.log.iterdir()) <= MIB


def test_a_file_size_limit(program, tmp_path):
    variables = [f"{name}={value}" for name, value in preloaded(tmp_path).items()]
    result = call(
        ["prlimit", f"--fsize={300 * KIB}", "env", *variables, program(CHURN), 2, 300_000]
    )
    assert result.stdout == "600000 allocations\n"
    assert_incomplete(tmp_path, result, "file size limit")


def test_a_full_disk_is_never_filled(program, tmp_path):
    script = f"""mkdir disk; mount -t tmpfs -o size=2m none disk
        MEMHOOK_OUT=disk/log LD_PRELOAD={LIBRARY} {program(CHURN)} 2 1000000
        stat -f -c '%a %b' disk; cp -r disk/log log"""
    result = in_own_mounts(script, tmp_path)
    finished, blocks = result.stdout.splitlines()
    free_blocks, all_blocks = map(int, blocks.split())
    assert finished == "2000000 allocations" and free_blocks >= all_blocks // 20
    assert_incomplete(tmp_path / "log", result, "disk is nearly full")


def test_a_read_only_working_folder_gets_one_line(tmp_path):
    script = f"""mkdir disk; mount -t tmpfs -o ro none disk; cd disk
        LD_PRELOAD={LIBRARY} sh -c '/bin/echo one; /bin/echo two'
        {MEMHOOK} run -- /bin/echo three"""
    result = in_own_mounts(script, tmp_path)
    assert result.stdout == "one\ntwo\nthree\n"
    assert ["read-only" in line for line in result.stderr.splitlines()] == [True, True]


def test_a_deleted_folder_gets_one_line(record):
    script = "import os, shutil; shutil.rmtree(os.environ['MEMHOOK_OUT'])\n"
    script += "print(sum(len(bytearray(n)) for n in range(1000, 30000)))"
    result = record(sys.executable, "-c", script).result
    (line,) = result.stderr.splitlines()
    assert "deleted" in line and result.stdout == f"{sum(range(1000, 30000))}\n"


def test_buffered_mode_is_chosen_where_mapping_fails(record, program):
    command = [program(CHURN), 2, 100_000]
    mapped = record(*command).account("cpu", "heap")
    run = record(program("without.c"), "map", *command)
    process = run.summary()["processes"][-1]
    assert process["complete"] and run.result.stderr == ""
    for field in ("allocations", "frees", "allocated_bytes"):
        assert account(process, "cpu", "heap")[field] == mapped[field]


def test_a_failed_malloc_is_the_verdict(record):
    script = "import resource; resource.setrlimit(resource.RLIMIT_AS, (1 << 29, 1 << 29))\n"
    script += "kept = []\nwhile True: kept.append(bytearray(50 << 20))"
    run = record(sys.executable, "-c", script, status=1)
    assert run.summary()["processes"][-1]["complete"]
    assert memhook("summary", run.log).stdout.startswith("Out of memory on cpu")
    assert run.top("line", "--at", "oom")[0]["name"] == "<string>:3"
