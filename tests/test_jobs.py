"""Jobs of many ranks, under the launchers that users have."""

import os
import resource
import socket
import sys

import pytest
from harness import (
    LIBRARY,
    MIB,
    PROGRAMS,
    Recorded,
    account,
    assignments,
    call,
    line_of,
    memhook,
    memhook_json,
    on_host,
    preloaded,
)


def by_rank(summary):
    """Each rank's first process; its helpers come later."""
    ranked = [process for process in summary["processes"] if process["rank"] is not None]
    return {process["rank"]: process for process in reversed(ranked)}


def test_torchrun_gives_a_row_for_each_rank_and_the_outlier(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    script, job = PROGRAMS / "jobs_gloo.py", Recorded(tmp_path / "log", None)
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", 2]
    launcher += ["--master-addr", "127.0.0.1", "--master-port", port]
    env = {"GLOO_SOCKET_IFNAME": "lo", "MEMHOOK_STACKS": "large"}
    shown = memhook("run", "-o", job.log, "--", *launcher, script, env=env).stderr
    assert "2 ranks; rank 1 is the outlier" in shown
    ranks = by_rank(job.summary())
    assert sorted(ranks) == [0, 1]
    for rank, shard_bytes in enumerate([20 * MIB, 300 * MIB]):
        assert ranks[rank]["complete"] and ranks[rank]["ended"] == "exit"
        assert 0 <= account(ranks[rank], "cpu", "torch")["peak_bytes"] - shard_bytes < 1024
    lines = job.bytes_by("line", "--rank", 1, "--layer", "torch")
    assert lines[line_of(script, "# shard")] == 300 * MIB


def test_mpirun_ranks_that_all_say_cuda_0_merge_by_uuid(cuda_program, simgpu, tmp_path):
    job = Recorded(tmp_path / "log", None)
    launcher = ["mpirun", "--allow-run-as-root", "--oversubscribe", "-np", 4]
    launcher += ["--mca", "pml", "ob1", "--mca", "btl", "self,tcp"]
    launcher += ["--mca", "btl_tcp_if_include", "lo", "--mca", "oob_tcp_if_include", "lo"]
    # As on a cluster, the launcher itself is not recorded, so only the job's id joins the ranks.
    launcher += ["-x", f"LD_PRELOAD={LIBRARY}", "-x", f"MEMHOOK_OUT={job.log}"]
    binary = cuda_program("jobs_mpi.c", "-l:libmpi.so.40")
    call([*launcher, binary], env=simgpu.env | {"SIMGPU_DEVICES": 2})

    summary = job.summary()
    own = {rank: account(process, "cuda:0", "driver") for rank, process in by_rank(summary).items()}
    assert {rank: own[rank]["peak_bytes"] // MIB for rank in own} == {0: 16, 1: 32, 2: 48, 3: 64}
    first, second = (account(summary, f"cuda:{ordinal}", "driver") for ordinal in (0, 1))
    assert (first["peak_bytes"], second["peak_bytes"]) == (96 * MIB, 64 * MIB)
    assert first["uuid"] == own[1]["uuid"] == own[3]["uuid"] != second["uuid"] == own[0]["uuid"]
    assert "4 ranks; rank 3 is the outlier" in memhook("summary", job.log).stdout
    assert sum(job.bytes_by("line", "--device", second["uuid"]).values()) == 64 * MIB


def test_hosts_stay_apart_and_a_limit_applies_on_each(cuda_program, simgpu, tmp_path):
    log, binary = tmp_path / "log", cuda_program("check_budget.c")
    for rank, host in enumerate(["node-a", "node-b"]):
        env = simgpu.env | {"SIMGPU_DEVICES": 2, "SLURM_JOB_ID": 77, "SLURM_PROCID": rank}
        call([*on_host(host), *assignments(preloaded(log)), binary, 50 * rank], env=env)

    summary = memhook_json("summary", log, "--device", "cuda:0")
    peaks = {found["host"]: found["peak_bytes"] for found in summary["accounts"]}
    assert peaks == {"node-a": 100 * MIB, "node-b": 150 * MIB}
    assert "Times across hosts are approximate" in memhook("summary", log).stdout
    checks = memhook_json("check", log, "--max", "cuda:0=120MiB", status=1)["checks"]
    assert [(c["host"], c["passed"]) for c in checks] == [("node-a", True), ("node-b", False)]


@pytest.mark.parametrize(
    ("sizes_mib", "finding"),
    [
        ([100, 110], "2 ranks; rank 1 is 10% above the other's"),
        ([100, 200], "2 ranks; rank 1 is the outlier"),
        ([100, 100, 110], "3 ranks; rank 2 is the outlier"),
        ([100, 100, 102], "3 ranks; no outlier"),
    ],
)
def test_of_two_ranks_only_a_wide_gap_is_an_outlier(sizes_mib, finding, program, tmp_path):
    for rank, size_mib in enumerate(sizes_mib):
        env = preloaded(tmp_path) | {"SLURM_JOB_ID": 5, "RANK": rank}
        call([program("jobs_rank.c"), size_mib * MIB], env=env)
    assert finding in memhook("summary", tmp_path).stdout


def test_1024_rank_logs_open_within_1024_descriptors(program, tmp_path):
    log, binary = tmp_path / "log", program("jobs_rank.c")
    sizes = [MIB + rank + (MIB if rank == 777 else 0) for rank in range(1024)]
    for rank, size in enumerate(sizes):
        env = preloaded(log) | {"SLURM_JOB_ID": 5, "SLURM_PROCID": rank}
        call([binary, size], env=env)
    assert len(os.listdir(log)) == 1024

    def limit():
        resource.setrlimit(resource.RLIMIT_NOFILE, (1024, 1024))

    ranks = by_rank(memhook_json("summary", log, preexec_fn=limit))
    assert [account(ranks[rank], "cpu", "heap")["peak_bytes"] for rank in range(1024)] == sizes
    shown = memhook("summary", log, preexec_fn=limit).stdout
    assert "1,024 ranks; rank 777 is the outlier" in shown and len(shown.splitlines()) < 50
    rows = memhook("export", log, "--format", "csv", preexec_fn=limit).stdout
    assert len(rows.splitlines()) == 1 + 1024
