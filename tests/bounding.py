"""Records and cuts down bounded runs, for the tests and the benchmarks."""

import contextlib
import os
import shutil
import subprocess
import time

from harness import (
    MEMHOOK,
    PROGRAMS,
    Recorded,
    memhook,
)

JOB = PROGRAMS / "long_job.c"
PAIRS_PER_ROUND, LEAKED_BYTES, SPIKE_ROUND = 500, 4000, 3
FIGURES = "device layer peak_bytes end_bytes allocations frees allocated_bytes anomalies".split()


def disk_bytes(folder):
    total = 0
    for entry in os.scandir(folder) if folder.exists() else []:
        with contextlib.suppress(FileNotFoundError):
            total += entry.stat().st_blocks * 512
    return total


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.002)


def run_and_measure(folder, flags, *command, env=None):
    """Under `memhook run`, with the most that its logs were seen to take."""
    log, most_bytes = folder / "log", 0
    folder.mkdir(exist_ok=True)
    words = [str(word) for word in (MEMHOOK, "run", "-o", log, *flags, "--", *command)]
    with open(folder / "said", "w") as said:
        job = subprocess.Popen(words, env=os.environ | (env or {}), cwd=folder, stderr=said)
    while job.poll() is None:
        most_bytes = max(most_bytes, disk_bytes(log))
        time.sleep(0.002)
    run = Recorded(log, job)
    run.said, run.most_bytes = (folder / "said").read_text(), most_bytes
    return run


def cut_down(run, copy, keep_bytes):
    """A bounded copy of a run that has ended, with the very same times."""
    shutil.copytree(run.log, copy)
    memhook("sample", copy, "--keep", keep_bytes)
    assert disk_bytes(copy) <= 1.5 * keep_bytes
    return Recorded(copy, None)


def figures(run):
    return [{name: it[name] for name in FIGURES} for it in run.summary()["accounts"]]


def rows(run, key, *filters):
    return sorted((it["name"], it["bytes"], it["count"]) for it in run.top(key, *filters))
