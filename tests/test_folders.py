"""Which logs under a folder are read as one run, and that each is read once."""

import os
import shutil
import signal
import subprocess
import sys

import pytest
from harness import MIB, account, call, memhook, memhook_json, preloaded


@pytest.fixture
def run_rank(program):
    def run(folder, rank, size_mib, **env):
        call([program("jobs_rank.c"), size_mib * MIB], env=preloaded(folder) | {"RANK": rank} | env)

    return run


def peaks_mib(summary):
    """Each process's rank and peak."""
    return sorted(
        (process["rank"], account(process, "cpu", "heap")["peak_bytes"] // MIB)
        for process in summary["processes"]
    )


@pytest.mark.parametrize(
    "folders",
    [
        ["rank0", "rank1", "rank2"],
        [".", "workers/1", "workers/2"],
        ["node0/rank0/logs", "node0/rank1/logs", "node1/rank2/logs"],
    ],
    ids=["side by side", "under the first", "nested"],
)
@pytest.mark.parametrize("job", [{}, {"SLURM_JOB_ID": 9}], ids=["no id", "one id"])
def test_ranks_in_subfolders_are_one_job(folders, job, run_rank, tmp_path):
    for rank, folder in enumerate(folders):
        run_rank(tmp_path / folder, rank, 10 + rank, **job)
    summary = memhook_json("summary", tmp_path)
    assert peaks_mib(summary) == [(0, 10), (1, 11), (2, 12)] and summary["warnings"] == []
    memhook("pack", tmp_path, "-o", tmp_path / "job.pack")
    assert peaks_mib(memhook_json("summary", tmp_path / "job.pack")) == peaks_mib(summary)


def test_separate_runs_in_subfolders_stay_apart_and_that_is_said(run_rank, tmp_path):
    for folder, size_mib in [("monday", 10), ("tuesday", 20)]:
        for rank in range(2):
            run_rank(tmp_path / folder / f"rank{rank}", rank, size_mib + rank)
    summary = memhook_json("summary", tmp_path)
    assert peaks_mib(summary) == [(0, 20), (1, 21)]
    (warning,) = summary["warnings"]
    assert "left out" in warning and "monday" in warning


def test_ranks_of_different_jobs_are_not_joined(run_rank, tmp_path):
    run_rank(tmp_path / "a", 0, 10, SLURM_JOB_ID=1)
    run_rank(tmp_path / "b", 1, 20, SLURM_JOB_ID=2)
    assert peaks_mib(memhook_json("summary", tmp_path)) == [(1, 20)]


@pytest.mark.parametrize("name", ["copy.memhook", "backup/copy.memhook"])
def test_a_copy_of_a_log_counts_once(name, run_rank, tmp_path):
    run_rank(tmp_path, 0, 10)
    (log,) = tmp_path.iterdir()
    (tmp_path / "backup").mkdir()
    shutil.copy(log, tmp_path / name)
    summary = memhook_json("summary", tmp_path)
    assert peaks_mib(summary) == [(0, 10)] and account(summary, "cpu", "heap")["allocations"] == 1
    (warning,) = summary["warnings"]
    assert "is a copy of" in warning


def test_of_two_copies_the_later_one_is_read(tmp_path):
    script = """import glob, shutil
shutil.copy(*glob.glob("*.memhook"), "a.memhook")
block = bytearray(64 << 20)"""
    call([sys.executable, "-c", script], env=preloaded(tmp_path), cwd=tmp_path)
    (process,) = memhook_json("summary", tmp_path)["processes"]
    assert process["ended"] == "exit" and account(process, "cpu", "heap")["peak_bytes"] > 64 * MIB


@pytest.mark.parametrize(("later_rank", "ranks"), [(1, [0, 1]), (0, [0])], ids=["peer", "rerun"])
def test_a_killed_idle_rank_is_no_earlier_run(later_rank, ranks, run_rank, tmp_path):
    script = "import os, signal; os.write(1, b'.'); signal.pause()"
    env = os.environ | preloaded(tmp_path) | {"RANK": "0"}
    with subprocess.Popen([sys.executable, "-c", script], env=env, stdout=subprocess.PIPE) as idle:
        idle.stdout.read(1)
        call(["sleep", 0.2])
        run_rank(tmp_path, later_rank, 10)
        idle.send_signal(signal.SIGKILL)
    assert [rank for rank, _ in peaks_mib(memhook_json("summary", tmp_path))] == ranks
