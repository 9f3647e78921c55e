"""Measures memhook against its peers, in turns, and prints medians. `scripts/bench` runs this."""

import argparse
import os
import sys
import tempfile
from pathlib import Path

from bench_following import following, soak
from bench_page import page
from bench_timing import LOG, WORKLOADS, measure, medians, recorded, simulated_gpu
from bench_training import fit, questions, ranks, steps
from harness import KIB, MEMHOOK, MIB, account, call, memhook_json

MEMRAY = [sys.executable, "-m", "memray", "run", "-q", "--native", "-o", "out/peer"]
HEAPTRACK = ["heaptrack", "-o", "out/peer"]


def check_log():
    """The last log is complete and holds its stacks. Gives its number of allocations."""
    summary = memhook_json("summary", LOG)
    assert all(process["complete"] for process in summary["processes"]), summary["warnings"]
    rows = memhook_json("top", LOG, "--by", "library", "--limit", 0)["rows"]
    assert rows and all(row["name"] != "(no stack recorded)" for row in rows), rows
    return sum(found["allocations"] for found in summary["accounts"])


def compare(name, rounds, command, peer_command, variables=None, times_itself=False):
    def timed(run):
        return run | {"wall": float(run["printed"])} if times_itself else run

    bare, ours, peer = medians(
        rounds,
        lambda: timed(measure(command, variables)),
        lambda: timed(recorded(command, variables)),
        lambda: timed(measure(peer_command, variables)),
    )
    recorded(command, variables)
    allocations = check_log()
    added = ours["relative"] - 1
    less = f"{(peer['relative'] - 1) / added:.1f}x" if added > 0 else "beyond measuring"
    print(f"{name}: bare {bare['wall']:.2f} s; memhook adds less than the peer by {less}")
    for label, run in (("memhook", ours), ("peer", peer)):
        ratios = f"wall {run['relative']:.2f}x, " + ", ".join(
            f"{field} {run[field] / bare[field]:.2f}x" for field in ("cpu", "rss")
        )
        print(
            f"  {label:8}{run['wall']:6.2f} s; of bare: {ratios}; "
            f"log {run['log'] / allocations:.1f} B per allocation",
            flush=True,
        )


def summarise():
    return measure([MEMHOOK, "summary", LOG], keeps_output=True)


def churn(rounds):
    for threads in ("1", "2"):
        command = ["./churn", threads, "5000000"]
        compare(f"churn {threads}", rounds, command, HEAPTRACK + command)


def objects(rounds):
    script = WORKLOADS / "objects.py"
    compare(
        "objects.py",
        rounds,
        [sys.executable, script],
        [*MEMRAY, script],
        {"PYTHONMALLOC": "malloc"},
    )


def infer(rounds):
    script = WORKLOADS / "infer.py"
    measure([sys.executable, script])
    compare(
        "infer.py", rounds, [sys.executable, script], [*MEMRAY, script], {"HF_HUB_OFFLINE": "1"}
    )
    (reading,) = medians(rounds, summarise)
    print(f"  summary: {reading['wall']:.2f} s, {reading['rss'] / MIB:.0f} MiB")


def tensors(rounds):
    variables = simulated_gpu() | {"MEMHOOK_HOST": "0"}
    command = [sys.executable, WORKLOADS / "tensors.py"]
    compare(
        "tensors.py, simulated GPU",
        rounds,
        command,
        [*command, "history"],
        variables,
        times_itself=True,
    )


def modes(rounds):
    command = ["./churn", "1", "5000000"]
    _, no_host, no_stacks = medians(
        5 * rounds,
        lambda: measure(command),
        lambda: recorded(command, {"MEMHOOK_HOST": "0"}),
        lambda: recorded(command, {"MEMHOOK_STACKS": "none"}),
    )
    for name, run in (("MEMHOOK_STACKS=none", no_stacks), ("MEMHOOK_HOST=0", no_host)):
        print(f"churn 1, {name}: adds {run['relative'] - 1:.0%}")
    bare, ours = medians(
        40 * rounds, lambda: measure(["/bin/true"]), lambda: recorded(["/bin/true"])
    )
    print(
        f"/bin/true: adds {1000 * (ours['wall'] - bare['wall']):.2f} ms, "
        f"leaves {ours['log'] / KIB:.1f} KiB"
    )


def reading(rounds):
    measure([*HEAPTRACK, "./churn", "1", "5000000"])
    (peer_log,) = Path("out").iterdir()
    peer_log = peer_log.rename(peer_log.name)
    recorded(["./churn", "1", "5000000"])
    peer, ours = medians(
        rounds, lambda: measure(["heaptrack_print", peer_log], keeps_output=True), summarise
    )
    print(
        f"summary of churn 1: {ours['wall']:.2f} s, "
        f"{peer['wall'] / ours['wall']:.1f}x faster than heaptrack_print"
    )
    recorded(["./churn", "1", "50000000"])
    (longer,) = medians(rounds, summarise)
    print(
        f"ten times the events: {longer['wall'] / ours['wall']:.1f}x the time, "
        f"{longer['rss'] / ours['rss']:.2f}x the memory"
    )
    recorded(["./live_blocks", "10000000"])
    blocks = account(memhook_json("summary", LOG), "cpu", "heap")["allocations"]
    print(f"10 million live blocks: {summarise()['rss'] / blocks:.0f} B each in the reader")


def main():
    known = (churn, objects, infer, tensors, modes, reading, steps, questions, ranks)
    known += (fit, following, soak, page)
    rows = {row.__name__: row for row in known}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", help=f"of: {', '.join(rows)}")
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        for name in ("churn", "live_blocks"):
            call(["cc", "-O2", "-pthread", WORKLOADS / f"{name}.c", "-o", name])
        for name in arguments.rows or rows:
            rows[name](arguments.rounds)


if __name__ == "__main__":
    main()
