"""The benchmarks of a training job: what recording adds to a step, and what a question takes."""

import os
import random
import statistics
import subprocess
import sys
from pathlib import Path

from bench_timing import LOG, WORKLOADS, measure, medians, recorded, simulated_gpu
from harness import MEMHOOK, MIB, PROGRAMS, memhook_json, preloaded

TRAIN = [sys.executable, WORKLOADS / "train.py"]
# Each with the most that a step may take, over bare.
MODES = {"default": 1.30, "MEMHOOK_STACKS=large": 1.15, "MEMHOOK_HOST=0": 1.07}
WITHOUT_ROLES, ROLES_LIMIT = "MEMHOOK_ROLES=0", 1.03
# A process's speed depends on where its memory happens to lie, by a few percent.
PROCESSES_PER_MODE = 2


def verdict(is_met):
    return "met" if is_met else "MISSED"


def steps(rounds):
    """All modes run at once and take turns, so that each ratio is of neighbouring seconds."""

    def start(mode):
        variables = os.environ | simulated_gpu()
        if mode != "bare":
            variables |= preloaded(Path("turns").absolute())
            variables |= dict([mode.split("=")] if "=" in mode else [])
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
        return subprocess.Popen([*TRAIN, "turns"], env=variables, **pipes)

    def turn():
        total_ms = dict.fromkeys(modes, 0)
        for mode, job in random.sample(jobs, len(jobs)):
            job.stdin.write("\n")
            total_ms[mode] += float(job.stdout.readline())
        return total_ms

    modes = ["bare", WITHOUT_ROLES, *MODES]
    jobs = [(mode, start(mode)) for mode in modes * PROCESSES_PER_MODE]
    turns = [turn() for _ in range(1 + 5 * rounds)][1:]
    for _, job in jobs:
        job.communicate()
    bare_ms = statistics.median(turn["bare"] for turn in turns) / PROCESSES_PER_MODE
    print(f"a step of train.py: bare {bare_ms:.1f} ms")
    for mode, limit in MODES.items():
        ratio = statistics.median(turn[mode] / turn["bare"] for turn in turns)
        print(f"  {mode:22}{ratio:.2f}x; target {limit:.2f}x {verdict(ratio <= limit)}", flush=True)
    ratio = statistics.median(turn["default"] / turn[WITHOUT_ROLES] for turn in turns)
    print(
        f"  default, over {WITHOUT_ROLES}: {ratio:.3f}x; target {ROLES_LIMIT:.2f}x",
        verdict(ratio <= ROLES_LIMIT),
    )


def questions(rounds):
    """S is the CPU time of the first release's summary, on its own recording."""
    release = Path(os.environ["FIRST_RELEASE"])
    its_log = Path("release-log").absolute()
    its_preload = preloaded(its_log) | {"LD_PRELOAD": release / "libmemhook.so"}
    measure(TRAIN, simulated_gpu() | its_preload)
    recorded(TRAIN, simulated_gpu())
    assert all(process["complete"] for process in memhook_json("summary", LOG)["processes"])
    # Each with its most CPU time in S, and its most memory in MiB or else a third of the release's.
    targets = {
        "summary": (1 / 3, None),
        "summary --device cuda:0": (1 / 8, None),
        "leaks": (1, 400),
        "report -o page.html": (2, 400),
        "export --format pprof --layer heap -o heap.pb": (3, 600),
        "top --by stack --layer heap": (3, 600),
    }
    commands = [[release / "memhook", "summary", its_log], [MEMHOOK, "summary", its_log]]
    commands += [[MEMHOOK, *question.split(), LOG] for question in targets]
    first, of_old_log, *answers = medians(
        rounds,
        *(lambda command=command: measure(command, keeps_output=True) for command in commands),
    )
    print(f"questions about train.py: S is {first['cpu']:.2f} s, in {first['rss'] / MIB:.0f} MiB")
    print(f"  summary of the release's log: {of_old_log['relative_cpu']:.2f} S")
    for (question, (most_cpu, most_mib)), run in zip(targets.items(), answers):
        most_mib, cpu, mib = (
            most_mib or first["rss"] / MIB / 3,
            run["relative_cpu"],
            run["rss"] / MIB,
        )
        print(
            f"  {question}: {cpu:.3f} S, {mib:.0f} MiB;",
            f"target {most_cpu:.3f} S, {most_mib:.0f} MiB",
            verdict(cpu <= most_cpu and mib <= most_mib),
            flush=True,
        )


def ranks(_):
    count, log = 10, Path("ranks").absolute()
    variables = os.environ | simulated_gpu() | preloaded(log) | {"WORLD_SIZE": str(count)}
    jobs = [
        subprocess.Popen(TRAIN, env=variables | {"RANK": str(rank)}, stdout=subprocess.DEVNULL)
        for rank in range(count)
    ]
    assert [job.wait() for job in jobs] == [0] * count
    assert {it["rank"] for it in memhook_json("summary", log)["processes"]} == set(range(count))
    run = measure([MEMHOOK, "summary", log])
    mib = run["rss"] / MIB / count
    print(
        f"summary of ten ranks: {run['cpu']:.1f} s, {mib:.0f} MiB a rank; target 60",
        verdict(mib <= 60),
    )


def fit(rounds):
    llama = [sys.executable, PROGRAMS / "fit/llama.py"]
    dry_run = [MEMHOOK, "fit", "--gpu", "24GiB", "-o", LOG, "--", *llama, "plain"]
    bare, ours = medians(rounds, lambda: measure([*llama, "construct"]), lambda: measure(dry_run))
    print(
        f"fit of a small Llama: {ours['relative']:.2f}x the {bare['wall']:.1f} s of its imports",
        f"and construction; target 1.50x {verdict(ours['relative'] <= 1.5)}",
    )
