"""The kernel's and the frameworks' peak counters.

Each is one number for the whole process, and is restarted when a measurement begins. So that
measurements can nest and overlap, every reading is first handed to all that are open.
"""

from __future__ import annotations

import contextlib
import os
import re
import threading
import weakref
from typing import NamedTuple

from ._frameworks import loaded_torch, started_tensorflow, tensorflow_gpus, torch_gpus
from ._usage import Usage

_RESIDENT_METHOD = "the kernel's high-water mark"
_NO_RESIDENT_METHOD = "peak unknown: this system cannot reset the kernel's high-water mark"
_METHODS = {"torch": "PyTorch's peak counter", "tensorflow": "TensorFlow's peak counter"}


class Counter(NamedTuple):
    device: str
    layer: str
    kind: str = "allocated"


class Reading(NamedTuple):
    now_bytes: int
    peak_bytes: int


_RESIDENT = Counter("cpu", "resident")
_lock = threading.RLock()
_open: weakref.WeakSet[Watch] = weakref.WeakSet()


def _renew_lock() -> None:
    global _lock
    _lock = threading.RLock()


os.register_at_fork(after_in_child=_renew_lock)


def _read_resident() -> dict[Counter, Reading]:
    try:
        with open("/proc/self/status", "rb", buffering=0) as file:
            fields = dict(re.findall(rb"^Vm(RSS|HWM):\s*(\d+) kB", file.read(), re.MULTILINE))
        now_kib = int(fields[b"RSS"])
    except (OSError, KeyError):
        return {}
    return {_RESIDENT: Reading(now_kib << 10, int(fields.get(b"HWM", 0)) << 10)}


def _restart_resident() -> bool:
    try:
        with open("/proc/self/clear_refs", "wb", buffering=0) as file:
            file.write(b"5")
    except OSError:
        return False
    return True


def _read_frameworks() -> dict[Counter, Reading]:
    readings = {}
    for gpu in torch_gpus():
        stats = loaded_torch().cuda.memory_stats_as_nested_dict(gpu)
        for kind in ("allocated", "reserved", "active"):
            counts = stats[f"{kind}_bytes"]["all"]
            readings[Counter(f"cuda:{gpu}", "torch", kind)] = Reading(
                counts["current"], counts["peak"]
            )
    for gpu in tensorflow_gpus():
        counts = started_tensorflow().config.experimental.get_memory_info(f"GPU:{gpu}")
        readings[Counter(f"cuda:{gpu}", "tensorflow")] = Reading(counts["current"], counts["peak"])
    return readings


def _restart_frameworks() -> None:
    for gpu in torch_gpus():
        loaded_torch().cuda.reset_peak_memory_stats(gpu)
    for gpu in tensorflow_gpus():
        started_tensorflow().config.experimental.reset_memory_stats(f"GPU:{gpu}")


def _read_for_all(with_frameworks: bool) -> dict[Counter, Reading]:
    readings = _read_resident()
    # An allocator that keeps no statistics must not break the program that is being measured.
    with contextlib.suppress(RuntimeError, ValueError, KeyError):
        readings.update(_read_frameworks() if with_frameworks else {})
    for watch in tuple(_open):
        for counter, reading in readings.items():
            watch.peaks[counter] = max(watch.peaks.get(counter, 0), *reading)
    return readings


class Watch:
    """Follows the counters from its making until `stop`."""

    def __init__(self, with_frameworks: bool) -> None:
        self._with_frameworks = with_frameworks
        self.ends: dict[Counter, int] = {}
        with _lock:
            readings = _read_for_all(with_frameworks)
            with contextlib.suppress(RuntimeError, ValueError):
                if with_frameworks:
                    _restart_frameworks()
            old_mark_bytes = readings.get(_RESIDENT, Reading(0, 0)).peak_bytes
            self._was_restarted = _restart_resident() and old_mark_bytes > 0
            self._old_mark_bytes = old_mark_bytes
            self.starts = {counter: reading.now_bytes for counter, reading in readings.items()}
            self.peaks = dict(self.starts)
            _open.add(self)

    def stop(self) -> None:
        with _lock:
            readings = _read_for_all(self._with_frameworks)
            _open.discard(self)
        self.ends = {counter: reading.now_bytes for counter, reading in readings.items()}

    def resident(self) -> Usage:
        peak_bytes = self.peaks.get(_RESIDENT, 0)
        # A mark that could not be reset still tells the peak, if it has risen.
        is_known = self._was_restarted or peak_bytes > self._old_mark_bytes > 0
        return Usage(
            "cpu",
            "resident",
            self.starts.get(_RESIDENT),
            peak_bytes if is_known else None,
            self.ends.get(_RESIDENT),
            _RESIDENT_METHOD if is_known else _NO_RESIDENT_METHOD,
        )

    def tensors(self) -> list[Usage]:
        return [
            Usage(
                counter.device,
                counter.layer,
                # A GPU that came into use meanwhile began with nothing.
                self.starts.get(counter, 0),
                self.peaks[counter],
                end_bytes,
                _METHODS[counter.layer],
                self.peaks.get(counter._replace(kind="reserved")),
            )
            for counter, end_bytes in self.ends.items()
            if counter.kind == "allocated" and counter != _RESIDENT
        ]
