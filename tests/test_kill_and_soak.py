"""No event is lost: not to SIGKILL at any moment, and not under load.

MEMHOOK_TEST_FULL=1 runs both at full size: 1,000 kills and 500 million events.
"""

import os
import random
import shutil
import struct
import subprocess
import time

import pytest
from harness import KIB, MIB, account, call, memhook_json, preloaded

IS_FULL = os.environ.get("MEMHOOK_TEST_FULL") == "1"
THREADS = 4


def test_every_allocation_that_returned_is_logged_once(program, tmp_path):
    binary, counts, log = program("counted_threads.c"), tmp_path / "counts", tmp_path / "log"
    moments = random.Random(1)
    for _ in range(1000 if IS_FULL else 100):
        counts.write_bytes(bytes(4096))
        variables = os.environ | preloaded(log)
        with subprocess.Popen([binary, counts], env=variables, stdout=subprocess.PIPE) as running:
            running.stdout.readline()
            time.sleep(moments.uniform(0, 0.02))
            running.kill()
        words = struct.unpack_from(f"{8 * THREADS}Q", counts.read_bytes())
        begun, finished = words[0::8], words[1::8]

        summary = memhook_json("summary", log)
        (process,) = summary["processes"]
        assert (process["ended"], process["complete"], summary["warnings"]) == ("cut_off", True, [])
        heap = account(summary, "cpu", "heap")
        # libc makes one table for each thread.
        assert sum(finished) <= heap["allocations"] - THREADS <= sum(begun)
        assert heap["anomalies"] == 0
        rows = memhook_json("top", log, "--by", "size", "--at", "end")["rows"]
        kept = {int(row["name"]): row["count"] for row in rows}
        for index in range(THREADS):
            assert finished[index] // 64 <= kept.get(1000 + index, 0) <= finished[index] // 64 + 1
        shutil.rmtree(log)


@pytest.mark.parametrize(
    ("at_once", "waves", "pairs"),
    [(256, 1, 1_000_000 if IS_FULL else 40_000), (8, 2500, 20)],
    ids=["256 threads at once", "20,000 short threads"],
)
def test_counts_are_exact_and_the_recorder_stays_small(at_once, waves, pairs, record, program):
    command = [program("soak.c"), at_once, waves, pairs]
    bare_kib = int(call([*command[:-1], min(pairs, 1000)]).stdout)
    run = record(*command)
    assert (run.printed() - bare_kib) * KIB < 16 * MIB + at_once * 256 * KIB

    heap = run.account("cpu", "heap")
    own = at_once * waves * pairs
    # libc's share: stdout's buffer, and a table for each thread that gets a new stack.
    libcs = heap["allocations"] - own
    assert 0 < libcs <= 1 + at_once * waves and heap["anomalies"] == 0
    assert heap["allocations"] - heap["frees"] <= 1 + at_once
    if waves == 1:
        assert libcs == 1 + at_once
    shutil.rmtree(run.log)


def test_a_running_programs_log_reads_consistently(program, tmp_path):
    counts, log = tmp_path / "counts", tmp_path / "log"
    counts.write_bytes(bytes(4096))
    command = ["nice", "-n", "19", program("counted_threads.c"), counts]
    variables = os.environ | preloaded(log) | {"MEMHOOK_MAX_LOG": "64MiB"}
    with subprocess.Popen(command, env=variables, stdout=subprocess.PIPE) as running:
        try:
            running.stdout.readline()
            summaries = [memhook_json("summary", log) for _ in range(4)]
        finally:
            running.kill()
    heaps = [account(summary["processes"][-1], "cpu", "heap") for summary in summaries]
    assert {summary["processes"][-1]["ended"] for summary in summaries} == {"running"}
    assert [heap["anomalies"] for heap in heaps] == [0] * 4
    counted = [heap["allocations"] for heap in heaps]
    assert counted == sorted(counted) and counted[-1] > THREADS
