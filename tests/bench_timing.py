"""Times commands against each other, for the benchmarks."""

import json
import os
import shutil
import statistics
import subprocess
import sys
import sysconfig
import tempfile
import time
from pathlib import Path

from harness import KIB, TESTS, call, preloaded

WORKLOADS = TESTS / "workloads"
TIME = ["/usr/bin/time", "-f", "%M", "-o", "rss"]
LOG = Path("out/log")


def measure(command, variables=None, keeps_output=False):
    """Wall and CPU seconds, peak RSS and the bytes written under out/, of one run."""
    if not keeps_output:
        shutil.rmtree("out", ignore_errors=True)
        os.mkdir("out")
    with tempfile.TemporaryFile() as printed:
        start = time.perf_counter()
        # A child's peak RSS starts at its parent's, so a small program must start it.
        child = subprocess.Popen(
            [
                *TIME,
                "env",
                *(f"{name}={value}" for name, value in (variables or {}).items()),
                *command,
            ],
            stdout=printed,
            stderr=subprocess.DEVNULL,
        )
        _, status, usage = os.wait4(child.pid, 0)
        wall = time.perf_counter() - start
        assert status == 0, command
        printed.seek(0)
        text = printed.read()
    files = [path.stat() for path in Path("out").rglob("*") if path.is_file()]
    return {
        "wall": wall,
        "cpu": usage.ru_utime + usage.ru_stime,
        "rss": int(Path("rss").read_text()) * KIB,
        "log": sum(file.st_size for file in files),
        "printed": text,
    }


def medians(rounds, *contenders):
    """Runs the contenders in turn. `relative` is to the first one's wall time in the same round,
    since a shared machine's speed changes from one round to the next."""
    results = [[contender() for contender in contenders] for _ in range(rounds)]
    results = [
        [
            run
            | {
                "relative": run["wall"] / runs[0]["wall"],
                "relative_cpu": run["cpu"] / max(runs[0]["cpu"], 1e-6),
            }
            for run in runs
        ]
        for runs in results
    ]
    fields = ("wall", "relative", "relative_cpu", "cpu", "rss", "log")
    return [
        {field: statistics.median(run[field] for run in runs) for field in fields}
        for runs in zip(*results)
    ]


def recorded(command, variables=None):
    return measure(command, (variables or {}) | preloaded(LOG.absolute()))


def simulated_gpu():
    """Its variables."""
    if not Path("gpu").exists():
        site_packages = sysconfig.get_path("purelib")
        call([sys.executable, TESTS / "simgpu/prepare.py", "gpu", site_packages])
    return json.loads(Path("gpu/env.json").read_text())
