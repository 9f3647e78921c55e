"""The benchmarks of a bounded run: what its follower takes, and whether that stays flat."""

import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

from bench_timing import WORKLOADS, measure, medians, simulated_gpu
from bench_training import verdict
from bounding import disk_bytes
from harness import KIB, MEMHOOK, MIB, account, assignments, memhook_json


def follow(folder, keep_mib, command):
    """The follower's share of a core and most RSS, and the most that the folder took."""
    shutil.rmtree(folder, ignore_errors=True)
    words = [MEMHOOK, "run", "-q", "-o", folder, "--keep", f"{keep_mib}MiB", "--", *command]
    start, most_bytes = time.monotonic(), 0
    with subprocess.Popen([str(it) for it in words], stdout=subprocess.DEVNULL) as run:
        # An ended process has its times until it is waited for, but not its memory.
        while "VmHWM" in (status := Path(f"/proc/{run.pid}/status").read_text()):
            rss_kib = int(status.split("VmHWM:")[1].split()[0])
            most_bytes = max(most_bytes, disk_bytes(folder))
            time.sleep(0.02)
        ticks = sum(map(int, Path(f"/proc/{run.pid}/stat").read_text().split()[13:15]))
        seconds = time.monotonic() - start
    assert run.returncode == 0
    summary = memhook_json("summary", folder)
    assert summary["warnings"] == [] and summary["whole_from_ns"] > 0
    return {
        "seconds": seconds,
        "cores": ticks / os.sysconf("SC_CLK_TCK") / seconds,
        "mib": rss_kib * KIB / MIB,
        "of_bound": most_bytes / (keep_mib * MIB),
        "written": sum(path.stat().st_size for path in folder.iterdir()),
        "heap": account(summary, "cpu", "heap"),
    }


def following(rounds):
    train = ["env", *assignments(simulated_gpu()), sys.executable, WORKLOADS / "train.py"]
    folders = {steps: Path(f"bounded{steps}") for steps in (600, 6000)}
    for steps, folder in folders.items():
        run = follow(folder, 256, [*train, steps])
        print(
            f"following {steps} steps of train.py, {run['seconds']:.0f} s and",
            f"{run['written'] / MIB:.0f} MiB written: {run['cores']:.2f} cores,",
            f"{run['mib']:.0f} MiB, {run['of_bound']:.2f} of the bound; target 0.25 cores, 200 MiB",
            verdict(run["cores"] <= 0.25 and run["mib"] <= 200 and run["of_bound"] <= 1.5),
            flush=True,
        )
    summaries = [[MEMHOOK, "summary", folder] for folder in folders.values()]
    runs = medians(rounds, *(lambda it=it: measure(it, keeps_output=True) for it in summaries))
    for (steps, folder), run in zip(folders.items(), runs):
        print(
            f"  summary of {steps}: {run['cpu']:.2f} s for {disk_bytes(folder) / MIB:.0f} MiB kept"
        )


def soak(_):
    """A billion events, as fast as a thread can make them."""
    run = follow(Path("soaked"), 128, ["./churn", 1, 500_000_000])
    assert run["heap"]["frees"] >= 500_000_000 and run["heap"]["anomalies"] == 0
    print(
        f"soak: {run['heap']['allocations'] + run['heap']['frees']:,} events in",
        f"{run['seconds']:.0f} s, {run['written'] / MIB:.0f} MiB written:",
        f"{run['cores']:.2f} cores, {run['mib']:.0f} MiB,",
        f"{run['of_bound']:.2f} of the bound; target 1.50",
        verdict(run["of_bound"] <= 1.5),
    )
