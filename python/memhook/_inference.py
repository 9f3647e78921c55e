"""`profile_memory`: the memory and time of one forward pass."""

from __future__ import annotations

import contextlib
import dataclasses
import datetime
import warnings
from typing import Any, TextIO

from ._binary import AnyPath
from ._calling import tensorflow_call, torch_call, torch_inference
from ._frameworks import framework_of
from ._region import Measurement
from ._usage import Usage, spell, to_mib


def profile_memory(model: Any, input_data: Any, log_file: AnyPath | None = None) -> dict[str, Any]:
    """Runs a PyTorch or TensorFlow model once, for inference. The `_mb` figures are in MiB."""
    framework = framework_of(model)
    with contextlib.ExitStack() as stack:
        log = stack.enter_context(open(log_file, "a", encoding="utf-8")) if log_file else None
        _write(log, f"Profiling {type(model).__name__} ({framework})")
        try:
            if framework == "torch":
                stack.enter_context(torch_inference(model))
            call = (torch_call if framework == "torch" else tensorflow_call)(model, input_data)
            with Measurement("profile_memory") as measurement:
                call()
        except Exception as error:
            _write(log, f"Failed: {error!r}")
            raise
        resident, devices = measurement.watch.resident(), measurement.devices()
        if resident.peak_bytes is None:
            warnings.warn(resident.method, RuntimeWarning, stacklevel=2)
        result = {
            "initial_memory_mb": to_mib(resident.start_bytes),
            "peak_memory_mb": to_mib(resident.peak_bytes),
            "inference_time_s": measurement.time_s,
            "device_peaks_mb": {name: to_mib(usage.peak_bytes) for name, usage in devices.items()},
            "devices": {name: dataclasses.asdict(usage) for name, usage in devices.items()},
            "resident": dataclasses.asdict(resident),
            "method": resident.method,
        }
        for line in describe(result):
            _write(log, line)
    return result


def describe(result: dict[str, Any]) -> list[str]:
    resident = Usage(**result["resident"])
    usages = [Usage(**fields) for fields in result["devices"].values()]
    return [
        f"Initial memory: {spell(resident.start_bytes)} resident",
        f"Peak memory: {spell(resident.peak_bytes)} resident ({resident.method})",
        f"Inference time: {result['inference_time_s']:.6f} s",
        *(str(usage) for usage in usages if usage != resident),
    ]


def _write(log: TextIO | None, line: str) -> None:
    if log:
        now = datetime.datetime.now().astimezone().isoformat(" ", "milliseconds")
        print(now, line, file=log, flush=True)
