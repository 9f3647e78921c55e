"""The quick start, `run`, `timeline` and `top`, and what bad input gets."""

import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from harness import BUILT, LIBRARY, MEMHOOK, MIB, TESTS, account, call, memhook, memhook_json


@pytest.fixture
def known(record, program):
    return record(program("known_blocks.c"))


def one_line(result):
    (line,) = result.stderr.splitlines()
    assert result.stdout == "" and line.startswith("memhook: ")
    return line


def test_the_two_lines_of_the_quick_start(tmp_path):
    shutil.copy(TESTS / "workloads/infer.py", tmp_path)
    path = f"{BUILT}:{Path(sys.executable).parent}:{os.environ['PATH']}"
    lines = "LD_PRELOAD=libmemhook.so python infer.py\nmemhook summary\n"
    result = call(["sh", "-ec", lines], env={"PATH": path, "LD_LIBRARY_PATH": BUILT}, cwd=tmp_path)
    assert result.stdout.startswith("generated 167\npython infer.py: ")
    assert "cpu heap" in result.stdout and "infer.py:" in result.stdout
    assert len(result.stdout.splitlines()) < 40 and "memhook:" not in result.stderr
    summary = memhook_json("summary", cwd=tmp_path)
    assert account(summary, "cpu", "torch")["peak_bytes"] > 128 * 50257 * 4
    assert account(summary, "cpu", "heap")["anomalies"] == 0


def test_summary_gives_peak_mean_and_counts(known):
    summary = known.summary()
    heap, (process,) = account(summary, "cpu", "heap"), summary["processes"]
    table_bytes = heap["peak_bytes"] - 24 * MIB
    assert 0 < table_bytes < 1024
    assert (heap["allocations"], heap["frees"]) == (5, 3)
    assert (heap["end_bytes"], heap["allocated_bytes"]) == (
        3 * MIB + table_bytes,
        heap["peak_bytes"],
    )
    assert (process["ended"], process["complete"], process["parent"]) == ("exit", True, None)

    rows = memhook_json("timeline", known.log)["rows"]
    ends = [row["time_ns"] for row in rows[1:]] + [summary["duration_ns"]]
    area = sum(row["total_bytes"] * (end - row["time_ns"]) for row, end in zip(rows, ends))
    assert heap["mean_bytes"] == area // summary["duration_ns"]
    assert rows[5]["time_ns"] - rows[4]["time_ns"] >= 200_000_000


def test_hidden_timeline_rows_stay_in_the_total(known):
    rows = memhook_json("timeline", known.log, "--min-bytes", "4MiB")["rows"]
    assert [row["delta_bytes"] // MIB for row in rows] == [8, 8, 5, -8, -8, -5]
    assert [row["total_bytes"] // MIB for row in rows] == [8, 16, 24, 16, 8, 3]
    assert all("known_blocks.c:" in row["name"] for row in rows)


def test_top_by_size_thread_and_api(known):
    sizes = known.top("size")
    assert [(row["name"], row["count"]) for row in sizes[:3]] == [
        (str(8 * MIB), 2),
        (str(5 * MIB), 1),
        (str(3 * MIB), 1),
    ]
    threads = {name.split()[0]: size // MIB for name, size in known.bytes_by("thread").items()}
    assert threads == {"known_blocks": 21, "worker": 3}
    calls = {name: size // MIB for name, size in known.bytes_by("api").items()}
    assert calls == {"malloc": 16, "aligned_alloc": 5, "calloc": 3}


def test_moments_and_windows(known):
    freed_ns = memhook_json("timeline", known.log)["rows"][-1]["time_ns"]
    before, after = f"{freed_ns - 100_000_000}ns", f"{freed_ns + 1}ns"
    held = {
        at: sum(known.bytes_by("api", "--at", at).values()) // MIB for at in (before, after, "end")
    }
    assert held == {before: 24, after: 3, "end": 3}
    late = account(known.summary("--from", after), "cpu", "heap")
    assert (late["peak_bytes"] // MIB, late["mean_bytes"] // MIB, late["allocations"]) == (3, 3, 0)
    assert account(known.summary("--to", before), "cpu", "heap")["end_bytes"] // MIB == 24
    assert "after the end" in one_line(memhook("top", known.log, "--at", "1h", status=2))


def test_a_reservation_counts_once_it_is_accessible(record, program):
    run = record(program("reserve_then_open.c"))
    mapped = run.account("cpu", "mmap")
    assert (mapped["peak_bytes"], mapped["end_bytes"]) == (12 * MIB, 0)
    assert run.account("cpu", "file")["peak_bytes"] == 3 * MIB


def test_summary_names_the_lines_of_mappings_that_dwarf_the_heap(record, program):
    run = record(program(TESTS / "hosts/mmap_partial_unmap.c"))
    assert "Top lines at the peak of cpu mmap" in memhook("summary", run.log).stdout


def test_views_of_the_heap_point_to_larger_mappings(record):
    code = "import mmap; kept = bytearray(32 << 20), mmap.mmap(-1, 96 << 20)"
    log = record(sys.executable, "-c", code).log
    for view in (["summary"], ["top"], ["diff", log], ["check", "--max", "1G"]):
        assert "cpu mmap peaked higher, at " in memhook(*view, log).stdout
        assert "peaked higher" not in memhook(*view, log, "--layer", "mmap").stdout


def test_host_layers_can_be_left_out(record, program):
    assert record(program("known_blocks.c"), env={"MEMHOOK_HOST": "0"}).summary()["accounts"] == []


@pytest.mark.parametrize(
    ("contents", "cause"),
    [
        (None, "not found"),
        (b"", "empty"),
        (b"PK\x03\x04" + bytes(500), "not a memhook log"),
        (b"MEMHOOK\0\x63\0\0\0" + bytes(500), "upgrade memhook"),
    ],
)
def test_an_unreadable_log_gets_one_line(contents, cause, tmp_path):
    log = tmp_path / "bad.memhook"
    if contents is not None:
        log.write_bytes(contents)
    for command in ("summary", "top", "timeline", "leaks"):
        line = one_line(memhook(command, log, status=2))
        assert str(log) in line and cause in line


@pytest.mark.parametrize("command", [["pack"], ["report"], ["export", "--format", "csv"]])
def test_no_command_writes_over_the_log_that_it_reads(command, known, tmp_path):
    (log,) = known.log.iterdir()
    before, link = log.read_bytes(), tmp_path / "link"
    link.symlink_to(log)
    for output in (log, link):
        assert " log" in one_line(memhook(*command, known.log, "-o", output, status=2))
    assert log.read_bytes() == before


def test_run_refuses_a_cap_that_the_library_would_ignore():
    assert "128KiB" in memhook("run", "--max-log", "64KiB", "true", status=2).stderr


def test_unknown_filters_say_what_there_is(known, tmp_path):
    for command in ("summary", "top", "timeline", "leaks"):
        line = one_line(memhook(command, known.log, "--device", "cuda:7", status=2))
        assert str(known.log) in line and "cuda:7" in line and "choose from cpu" in line
    assert "choose from heap" in one_line(memhook("top", known.log, "--layer", "x", status=2))
    assert "no pid 1 " in one_line(memhook("top", known.log, "--pid", "1", status=2))
    assert "memhook run" in one_line(memhook("summary", cwd=tmp_path, status=2))


def test_a_whole_tree_complains_once(record):
    command = ["sh", "-c", "/bin/echo one; /bin/echo two"]
    for variables in ({"MEMHOOK_OUT": "/proc/nowhere"}, {"MEMHOOK_STACKS": "some"}):
        result = record(*command, env=variables).result
        (line,) = result.stderr.splitlines()
        assert result.stdout == "one\ntwo\n" and all(value in line for value in variables.values())


def test_each_run_gets_a_folder_and_the_newest_is_read(tmp_path):
    for word in ("first", "second", "third"):
        call(["/bin/echo", word], env={"LD_PRELOAD": LIBRARY}, cwd=tmp_path)
    summary = memhook_json("summary", cwd=tmp_path, env={"LD_PRELOAD": LIBRARY})
    assert [process["command"] for process in summary["processes"]] == [["/bin/echo", "third"]]
    assert len(list((tmp_path / "memhook-logs").iterdir())) == 3


def test_a_reused_folder_gives_its_newest_run_unless_they_share_a_job(record, tmp_path):
    for name, job, expected in (("apart", {}, 1), ("job", {"SLURM_JOB_ID": "7"}, 2)):
        for word in ("first", "second"):
            record("/bin/echo", word, env={"MEMHOOK_OUT": tmp_path / name} | job)
        result = memhook("summary", tmp_path / name, "--json")
        processes = json.loads(result.stdout)["processes"]
        assert len(processes) == expected and processes[-1]["command"][1] == "second"
        assert ("2 runs" in result.stderr) == (expected == 1)


def test_logs_are_private_and_hold_no_secret(record):
    (log,) = record("/bin/true", env={"API_TOKEN": "hunter2", "RANK": "3"}).log.iterdir()
    assert log.stat().st_mode & 0o777 == 0o600
    assert b"hunter2" not in log.read_bytes()
    assert memhook_json("summary", log)["processes"][0]["rank"] == 3


def test_run_passes_on_streams_and_status(tmp_path):
    result = memhook("run", "--", "sh", "-c", "cat; exit 7", input="in", cwd=tmp_path, status=7)
    assert result.stdout == "in" and "exited with status 7" in result.stderr
    assert "cannot run" in memhook("run", "--", "no-such-program", cwd=tmp_path, status=127).stderr


def test_run_passes_on_signals_and_notes_a_kill(tmp_path):
    command = [MEMHOOK, "run", "-o", tmp_path, "--", "sh", "-c", "echo ready; read never"]
    pipes = {name: subprocess.PIPE for name in ("stdin", "stdout", "stderr")}
    with subprocess.Popen(command, text=True, **pipes) as running:
        assert running.stdout.readline() == "ready\n"
        assert memhook_json("summary", tmp_path)["processes"][0]["ended"] == "running"
        running.terminate()
        assert running.wait() == -signal.SIGTERM
        assert "killed by SIGTERM" in running.stderr.read()
    (process,) = memhook_json("summary", tmp_path)["processes"]
    assert (process["ended"], process["signal"], process["complete"]) == ("cut_off", 15, True)


def test_a_closed_pipe_ends_quietly(record, program):
    log = record(program(TESTS / "workloads/churn.c"), 1, 100_000).log
    result = call(["bash", "-o", "pipefail", "-c", f"{MEMHOOK} timeline {log} | head -n 1"])
    assert result.stderr == "" and "origin" in result.stdout


def test_text_from_the_program_is_shown_escaped(record):
    script = "import ctypes; ctypes.CDLL(None).prctl(15, b'a\\x1b[2J\\xff'); import time\n"
    script += (
        "time.sleep(0.02); exec(compile('x = bytearray(1 << 26)', '/bad\\x1b\\udcfe.py', 'exec'))"
    )
    log = record(sys.executable, "-c", script, b"\x1b]0;\xff\n").log
    shown = memhook("summary", log).stdout + memhook("top", log, "--by", "thread").stdout
    assert "\x1b" not in shown
    assert r"/bad\x1b\xfe.py:1" in shown and r"a\x1b[2J\xff" in shown
    assert memhook_json("summary", log)["processes"][0]["command"][-1] == "\x1b]0;\\xff\n"


def test_a_stretch_ends_at_its_last_event_amid_busy_allocation(program, record):
    run = record(program("report_phases.c"))
    rows = memhook_json("timeline", run.log, "--limit", 0)["rows"]
    last_totals = {row["time_ns"]: row["total_bytes"] for row in rows}
    for to_ns, total_bytes in list(last_totals.items())[3:40:4]:
        heap = account(run.summary("--to", f"{to_ns}ns"), "cpu", "heap")
        peak_bytes = max(row["total_bytes"] for row in rows if row["time_ns"] <= to_ns)
        assert (heap["peak_bytes"], heap["end_bytes"]) == (peak_bytes, total_bytes)


def test_diff_does_not_take_an_unrecorded_heap_for_a_saving(cuda_program, simgpu, record):
    steps = cuda_program("watch_steps.c")
    whole, gpu_only = (
        record(steps, env=simgpu.env | {"MEMHOOK_HOST": host}, input="gpu 1000000\n").log
        for host in (1, 0)
    )
    result = memhook("diff", whole, gpu_only, "--json")
    assert [row["layer"] for row in json.loads(result.stdout)["accounts"]] == ["driver"]
    assert "B did not record the host's heap" in result.stderr
    assert "heap" in [row["layer"] for row in memhook_json("diff", whole, whole)["accounts"]]
