"""`run_stats` and `profile_helper`: the figures of repeated runs."""

from __future__ import annotations

import contextlib
import json
import os
import statistics
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ._counters import Counter
from ._frameworks import loaded_torch
from ._region import Measurement
from ._sizes import count_parameters, dataset_bytes, live_tensor_bytes, model_bytes
from ._usage import MIB, spell

# PyTorch Geometric gives the allocator's figures in MiB, and nvidia-smi's in MiB times this.
_GEOMETRIC_SMI_FACTOR = 1.0485
_LABELS = {
    "max_allocated_bytes": "Max allocated CUDA memory",
    "max_reserved_bytes": "Max reserved CUDA memory",
    "max_active_bytes": "Max active CUDA memory",
    "min_free_bytes": "Least free device memory",
    "max_used_bytes": "Most used device memory",
    "peak_resident_bytes": "Peak resident memory",
    "model_bytes": "Model",
    "dataset_bytes": "Dataset",
    "cpu_tensor_bytes": "Live CPU tensors",
    "gpu_tensor_bytes": "Live GPU tensors",
}


@dataclass
class RunStats:
    """One run's figures, filled in when it ends. Those of a GPU are `None` if it used none."""

    time_s: float | None = None
    device: str | None = None
    max_allocated_bytes: int | None = None
    max_reserved_bytes: int | None = None
    max_active_bytes: int | None = None
    min_free_bytes: int | None = None
    max_used_bytes: int | None = None
    peak_resident_bytes: int | None = None
    method: str = ""


@contextlib.contextmanager
def run_stats(device: Any = None) -> Iterator[RunStats]:
    """Measures one run. The GPU figures are those of `device`, or else of the fullest GPU."""
    stats = RunStats()
    with Measurement("run_stats", needs_counters=True) as measurement:
        yield stats
    watch, resident = measurement.watch, measurement.watch.resident()
    stats.time_s, stats.peak_resident_bytes = measurement.time_s, resident.peak_bytes
    stats.method = f"resident memory: {resident.method}"
    name = f"cuda:{device}" if isinstance(device, int) else str(device)
    usages = [it for it in watch.tensors() if device is None or name in (it.device, "cuda")]
    if not usages:
        return
    usage = max(usages, key=lambda it: it.peak_bytes or 0)
    stats.device, stats.max_allocated_bytes = usage.device, usage.peak_bytes
    stats.max_reserved_bytes = usage.reserved_peak_bytes
    stats.max_active_bytes = watch.peaks.get(Counter(usage.device, usage.layer, "active"))
    stats.method += f"; CUDA memory: {usage.method}"
    if usage.reserved_peak_bytes is not None:
        free_bytes, total_bytes = loaded_torch().cuda.mem_get_info(usage.device)
        end_bytes = watch.ends[Counter(usage.device, usage.layer, "reserved")]
        stats.min_free_bytes = max(free_bytes - (usage.reserved_peak_bytes - end_bytes), 0)
        stats.max_used_bytes = total_bytes - stats.min_free_bytes
        stats.method += (
            "; device memory: the driver's at the end, with PyTorch's reserve at its peak"
        )


def _from_geometric(stats: Any) -> RunStats:
    def size_bytes(names: Iterable[str], factor: float = 1) -> int | None:
        found = [getattr(stats, name) for name in names if hasattr(stats, name)]
        return round(found[0] / factor * MIB) if found else None

    time_s = getattr(stats, "time", getattr(stats, "time_mean", None))
    if not isinstance(time_s, (int, float)):
        kind = type(stats).__name__
        raise ValueError(f"expected the results of run_stats or of PyTorch Geometric, not {kind}")
    run = RunStats(time_s, method="PyTorch Geometric's figures")
    for kind in ("allocated", "reserved", "active"):
        setattr(run, f"max_{kind}_bytes", size_bytes([f"max_{kind}_gpu", f"max_{kind}_cuda"]))
    free_bytes, used_bytes = (
        size_bytes([name, f"{extreme}_{name}"], _GEOMETRIC_SMI_FACTOR)
        for extreme, name in (("min", "nvidia_smi_free_cuda"), ("max", "nvidia_smi_used_cuda"))
    )
    # It writes zero for both where nvidia-smi could not tell.
    if free_bytes or used_bytes:
        run.min_free_bytes, run.max_used_bytes = free_bytes, used_bytes
    return run


def _summarise(all_stats: Any) -> dict[str, Any]:
    is_single = not isinstance(all_stats, Iterable) or hasattr(all_stats, "_fields")
    given = [all_stats] if is_single else list(all_stats)
    runs = [it if isinstance(it, RunStats) else _from_geometric(it) for it in given]
    times_s = [run.time_s for run in runs if run.time_s is not None]
    if not runs:
        raise ValueError("all_stats is empty; add the result of each `with run_stats()` to it")
    if len(times_s) < len(runs):
        raise ValueError("all_stats holds a run that has not ended, or that failed")
    summary: dict[str, Any] = {
        "runs": len(runs),
        "time_mean_s": statistics.fmean(times_s),
        "time_std_s": statistics.stdev(times_s) if len(runs) > 1 else None,
    }
    if len(given) == 1 and hasattr(given[0], "time_std"):
        deviation_s = given[0].time_std
        summary.update(runs=None, time_std_s=deviation_s if deviation_s >= 0 else None)
    for name in filter(vars(runs[0]).__contains__, _LABELS):
        known = [getattr(run, name) for run in runs if getattr(run, name) is not None]
        summary[name] = (min if name.startswith("min") else max)(known, default=None)
    summary["method"] = "; ".join(dict.fromkeys(p for run in runs for p in run.method.split("; ")))
    return summary


def profile_helper(
    all_stats: Any, model: Any, train_dataset: Any, stats_suffix: object
) -> dict[str, Any]:
    """Prints a summary of the runs, writes it to `stats/stats_<suffix>.json`, and gives it."""
    summary = _summarise(all_stats)
    cpu_bytes, gpu_bytes = live_tensor_bytes()
    data_bytes, data_method = dataset_bytes(train_dataset)
    method = f"{summary.pop('method')}; dataset: {data_method}; live tensors: PyTorch's storages"
    summary.update(
        model_bytes=model_bytes(model),
        parameters=count_parameters(model),
        trainable_parameters=count_parameters(model, trainable_only=True),
        dataset_bytes=data_bytes,
        cpu_tensor_bytes=cpu_bytes,
        gpu_tensor_bytes=gpu_bytes,
        method=method,
    )
    _print(summary)
    # Suffixes are often model names, such as "org/model".
    path = Path("stats", f"stats_{str(stats_suffix).replace('/', '_')}.json")
    path.parent.mkdir(exist_ok=True)
    draft = path.with_name(f".{os.getpid()}.tmp")
    try:
        draft.write_text(json.dumps(summary, indent=2) + "\n")
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
    return summary


def _print(summary: dict[str, Any]) -> None:
    deviation = "" if summary["time_std_s"] is None else f" ± {summary['time_std_s']:.4f}"
    rows = {
        "Runs": summary["runs"] or "unknown",
        "Time": f"{summary['time_mean_s']:.4f}{deviation} s",
        **{label: spell(summary[name]) for name, label in _LABELS.items()},
        "Parameters": f"{summary['parameters']:,} ({summary['trainable_parameters']:,} trainable)",
        "Measured by": summary["method"],
    }
    for label, value in rows.items():
        print(f"{label:<27}{value}")
