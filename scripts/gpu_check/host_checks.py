"""Whether the library runs on this machine's kernel at all, and at what cost."""

from __future__ import annotations

import json
import sys
from typing import Any

from .recording import Recording, last_json, with_nvidia_wheels
from .trial import PROGRAMS, Failed, Trial


def true(trial: Trial) -> None:
    processes = Recording(trial, ["/bin/true"]).summary["processes"]
    endings = [(process["ended"], process["exit_status"]) for process in processes]
    trial.expect("how the processes ended", endings, [("exit", 0)])


def event_cost(trial: Trial) -> None:
    """Under gVisor a system call takes microseconds, so one in each event breaks the limit."""
    command = [sys.executable, PROGRAMS / "hardware/event_cost.py"]
    run = Recording(trial, command)
    bare = last_json(trial.output_of("bare", command))
    added_ns = round(run.printed["event_ns"] - bare["event_ns"])
    trial.figures.update(added_event_ns=added_ns, system_call_ns=round(bare["system_call_ns"]))
    limit_ns = trial.settings.max_event_ns
    trial.expect_that(added_ns <= limit_ns, f"an event costs {added_ns} ns, over {limit_ns:.0f}")
    # A recorder that has stopped costs nothing.
    for field in ("allocations", "frees"):
        logged, made = run.figure("cpu", "heap", field), run.printed["blocks"]
        trial.expect_that(logged >= made, f"the log has {logged} {field} of the loop's {made}")


def doctor(trial: Trial) -> Any:
    command = [trial.settings.memhook, "doctor", "--json"]
    finished = trial.run("doctor", command, with_nvidia_wheels())
    if finished.status not in (0, 1):
        raise Failed(f"doctor ended with {finished.describe()}")
    report = json.loads(finished.stdout)
    trial.gpu = report["gpu"]
    problems = {check["name"]: check["problem"] for check in report["checks"] if check["problem"]}
    trial.expect("problems", problems, {})
    trial.expect_that(trial.gpu is not None, " ".join(report["notes"]) or "it names no GPU")
    return report
