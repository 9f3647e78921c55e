"""Every process of a tree is recorded, placed under its parent, and ends as it did."""

import sys

import pytest
from harness import MIB, PROGRAMS, TESTS, account, memhook, memhook_json


def heap_peak(holder):
    return account(holder, "cpu", "heap")["peak_bytes"]


def test_an_exec_chain_is_one_entry_for_each_image(record, program):
    processes = record(program(TESTS / "hosts/exec_chain.c")).summary()["processes"]
    assert len({process["pid"] for process in processes}) == 1
    assert [process["parent"] for process in processes] == [None, 0, 1, 2]
    assert [process["ended"] for process in processes] == ["exec"] * 4
    assert [heap_peak(process) // MIB for process in processes] == [16, 16, 64, 16]


def test_spawned_helpers_are_recorded_and_folded(record, program):
    run = record(program(TESTS / "hosts/spawn_family.c"))
    root, *children = run.summary()["processes"]
    assert (root["ended"], root["exit_status"]) == ("exit", 0)
    assert [(child["parent"], child["exit_status"]) for child in children] == [
        (0, status) for status in (5, 5, 6, 0)
    ]
    assert "4 small helpers" in memhook("summary", run.log).stdout


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_a_dead_childs_memory_leaves_the_merged_timeline(method, record):
    run = record(sys.executable, PROGRAMS / "start_methods.py", method)
    summary = run.summary()
    holders = [process for process in summary["processes"] if heap_peak(process) >= 40 * MIB]
    assert [process["ended"] for process in holders] == ["exit", "exit"]
    assert all(process["parent"] is not None for process in holders)
    assert 40 * MIB < heap_peak(summary) < 60 * MIB
    assert account(summary, "cpu", "heap")["end_bytes"] > 80 * MIB
    rows = memhook_json("timeline", run.log, "--layer", "heap", "--min-bytes", "30M")["rows"]
    assert [row["delta_bytes"] > 0 for row in rows] == [True, False, True, False]
    assert memhook("summary", run.log).stdout.count("└") >= 2


def test_data_loader_workers(record):
    run = record(sys.executable, PROGRAMS / "data_loader.py")
    workers = [p for p in run.summary()["processes"] if p["pid"] in run.printed()]
    assert [(worker["parent"], worker["ended"]) for worker in workers] == [(0, "exit")] * 2
    for worker in workers:
        assert 4 * MIB <= account(worker, "cpu", "torch")["peak_bytes"] < 20 * MIB


def test_children_log_to_the_same_default_folder_wherever_they_run(record, tmp_path):
    record("sh", "-c", "cd /; /bin/true; /bin/true; :", env={"MEMHOOK_OUT": ""})
    commands = [p["command"][0] for p in memhook_json("summary", cwd=tmp_path)["processes"]]
    assert commands.count("/bin/true") == 2
