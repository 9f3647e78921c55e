"""The checks, cheapest first, and how each one's end becomes an entry of the report."""

from __future__ import annotations

import contextlib
import re
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from . import fit_checks, framework_checks, host_checks, runtime_checks
from .recording import LOG_FOLDER
from .trial import Failed, Skipped, Trial


@dataclass(frozen=True)
class Check:
    name: str
    # What it returns is the `detail` of a check that has passed.
    run: Callable[[Trial], Any]
    # Its part of the time limit, which no earlier check can take from it.
    time_shares: int = 1

    @property
    def folder_name(self) -> str:
        return "-".join(re.findall(r"\w+", self.name))


CHECKS = [
    Check("/bin/true", host_checks.true, 2),
    Check("cost of an event", host_checks.event_cost),
    Check("doctor", host_checks.doctor, 2),
    Check("runtime, leak", runtime_checks.leak),
    Check("runtime, pinned memory", runtime_checks.pinned),
    Check("runtime, managed memory", runtime_checks.managed),
    Check("runtime, out of memory", runtime_checks.out_of_memory),
    Check("runtime, retry", runtime_checks.retry),
    Check("NVML", runtime_checks.nvml, 2),
    Check("NCCL, ranges", runtime_checks.nccl_ranges, 2),
    Check("nvcc, static runtime", runtime_checks.static_runtime, 2),
    Check("cupy", framework_checks.cupy, 2),
    Check("torch, out of memory", framework_checks.torch_out_of_memory, 2),
    Check("torch, retry", framework_checks.torch_retry, 2),
    Check("torch, CUDA graphs", framework_checks.torch_graphs, 2),
    Check("torch, expandable segments", framework_checks.torch_expandable, 3),
    Check("torch, cudaMallocAsync", framework_checks.torch_pools, 3),
    Check("torch, native allocator", framework_checks.torch_native, 5),
    Check("fit, attention", fit_checks.attention, 4),
    Check("fit, convolutions", fit_checks.convolutions, 4),
    Check("fit, generation", fit_checks.generation, 6),
    Check("jax", framework_checks.jax, 3),
    Check("torch, overhead", framework_checks.torch_overhead, 5),
]


def pack_log(trial: Trial) -> None:
    """A pack has the names of functions too, so the failure can be studied on another machine."""
    log = trial.folder / LOG_FOLDER
    if log.exists() and time.monotonic() < trial.deadline_s:
        with contextlib.suppress(Failed, OSError):
            pack = trial.folder / "pack.memhook"
            trial.run("pack", [trial.settings.memhook, "pack", log, "-o", pack])


def run_check(check: Check, trial: Trial) -> dict[str, Any]:
    start_s = time.monotonic()
    result, detail = "passed", None
    try:
        detail = check.run(trial)
    except Skipped as reason:
        result, detail = "skipped", str(reason)
    except Failed as reason:
        trial.mismatches.append(str(reason))
    # One check's surprise must not cost the report of the others.
    except Exception as error:
        trial.mismatches.append(f"{type(error).__name__}: {error}")
    if trial.mismatches:
        result, detail = "FAILED", "; ".join(trial.mismatches)
        pack_log(trial)
    return {
        "name": check.name,
        "result": result,
        "detail": detail,
        "figures": trial.figures,
        "seconds": round(time.monotonic() - start_s, 1),
        "logs": str(trial.folder) if trial.folder.exists() else None,
    }
