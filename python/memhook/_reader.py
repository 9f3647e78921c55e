"""The binary's answers, as plain data."""

from __future__ import annotations

import json
import os
import re
import tempfile
from pathlib import Path
from typing import Any

from ._binary import AnyPath, MemhookError, run


def _ask(command: str, subject: AnyPath | None, **options: object) -> Any:
    given = {
        name.replace("_", "-"): value
        for name, value in options.items()
        if value is not None and value is not False
    }
    flags = [f"--{name}" if value is True else f"--{name}={value}" for name, value in given.items()]
    subjects = [] if subject is None else ["--", os.fspath(subject)]
    return json.loads(run(*command.split(), *flags, *subjects, warn=True))


def load(
    path: AnyPath | None = None,
    *,
    device: str | None = None,
    layer: str | None = None,
    by: str = "line",
    depth: int | None = None,
    at: str = "peak",
    min_bytes: int | None = None,
) -> dict[str, Any]:
    """The `summary`, `top` and `timeline` of a log, each as its command prints it with `--json`."""
    options = {"by": by, "depth": depth, "at": at, "min_bytes": min_bytes}
    found = _ask("probe load", path, device=device, layer=layer, **options)
    timeline = {**found["timeline"], "min_bytes": found["min_bytes"]} if "top" in found else None
    return {"summary": found["summary"], "top": found.get("top"), "timeline": timeline}


def steps(
    path: AnyPath | None = None,
    *,
    device: str | None = None,
    layer: str | None = None,
    rank: int | None = None,
) -> dict[str, Any]:
    """Each step of a PyTorch job, as `memhook steps --json` prints it."""
    return dict(_ask("steps --json", path, device=device, layer=layer, rank=rank))


def profile_model(model_name: AnyPath, **options: object) -> dict[str, Any]:
    """Sizes a model and saves it in `data/model.json`. Options are those of `memhook model`."""
    return dict(_ask("model --json", model_name, **{"save": True, **options}))


def _devices(run_metadata: Any) -> dict[str, Any]:
    if isinstance(run_metadata, (str, os.PathLike)):
        return dict(json.loads(run("probe", "devices", "--", os.fspath(run_metadata))))
    if not hasattr(run_metadata, "step_stats"):
        kind = type(run_metadata).__name__
        raise ValueError(f"expected a TensorFlow RunMetadata or its file, not {kind}")
    if not run_metadata.step_stats.dev_stats:
        raise ValueError("this RunMetadata is empty; run with RunOptions(trace_level=FULL_TRACE)")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "RunMetadata")
        # Its graphs may be far larger than its statistics.
        path.write_bytes(type(run_metadata)(step_stats=run_metadata.step_stats).SerializeToString())
        try:
            return _devices(path)
        except MemhookError as error:
            raise MemhookError(str(error).removeprefix(f"{path}: ")) from None


def peak_memory(run_metadata: Any) -> dict[str, int]:
    """The bytes that one traced TensorFlow step held at once, such as `{"/cpu:0": 5000000}`."""
    return {name: device["peak_bytes"] for name, device in _devices(run_metadata).items()}


def _short_name(device: str) -> str:
    """`/device:GPU:1`, `cuda:1` and `/gpu:1` are one device."""
    name = device.rpartition("/")[2].lower().removeprefix("device:").replace("cuda", "gpu")
    return name if re.search(r":\d+$", name) else f"{name}:0"


def print_memory_timeline(
    run_metadata: Any,
    device: str | None = None,
    ignore_less_than_bytes: int = 0,
    gpu_only: bool = False,
) -> None:
    """Prints each change on `device`, or on the fullest. Hidden ones still count in the total."""
    devices = _devices(run_metadata)
    names = [name for name in devices if not gpu_only or _short_name(name).startswith("gpu")]
    if device is not None:
        spelt = device.lower().replace("device:", "")
        alike = [name for name in names if _short_name(name) == _short_name(device)]
        names = [name for name in alike if name.lower() == spelt] or alike
        if not names:
            kind = "GPU" if gpu_only else "device"
            raise ValueError(f"no {kind} {device} in this step, which has {', '.join(devices)}")
    if not names:
        print(f"No GPU allocated in this step, which has {', '.join(devices)}")
        return
    name = max(names, key=lambda name: devices[name]["peak_bytes"])
    print(
        f"{name}: peak of {devices[name]['peak_bytes']} bytes, from the step's allocation records"
    )
    print(f"{'time (µs)':>10} {'total':>14} {'change':>14}  node (allocator)")
    for row in devices[name]["rows"]:
        if abs(row["delta_bytes"]) >= ignore_less_than_bytes:
            print(
                f"{row['time_ns'] // 1000:>10} {row['total_bytes']:>14} {row['delta_bytes']:>+14}"
                f"  {row['name']} ({row['allocator']})"
            )
