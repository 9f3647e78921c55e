"""The level of each account around a test, from the probe that follows this process's log.

The probe reads each event once, so a reading costs the same however long the suite has run.
"""

from __future__ import annotations

import gc
from collections.abc import Iterable

from .. import _recording
from .._binary import MemhookError
from .._usage import MIB, Usage
from ._markers import GPU_LAYERS, HOST_LAYERS, TENSOR_LAYERS

# Bytes by device and layer.
Levels = dict[tuple[str, str], int]
# pytest's own records grow with every test, which is no reason to look for garbage each time.
_HEAP_DRIFT_BYTES = MIB


class Stretch:
    """From its making until `close`. It is a range in the log, for `memhook top --by range`."""

    def __init__(self, name: str) -> None:
        recording = _recording.current()
        if recording is None:
            raise MemhookError("this process is not being recorded")
        self.log = recording.log
        self.start_ns = self.end_ns = _recording.clock_ns()
        self._range = _recording.Range(recording, name)

    def close(self) -> None:
        self.end_ns = _recording.clock_ns()
        self._range.close()

    def usages(self) -> list[Usage]:
        return self._range.accounts()


def rise_bytes(usage: Usage) -> int:
    return (usage.peak_bytes or 0) - (usage.start_bytes or 0)


def growth_bytes(usage: Usage) -> int:
    return (usage.end_bytes or 0) - (usage.start_bytes or 0)


def of_gpus(usages: Iterable[Usage], layer: str | None = None) -> list[Usage]:
    """One for each GPU whose memory rose."""
    layers = (layer,) if layer else GPU_LAYERS
    risen = [it for it in usages if it.device != "cpu" and it.layer in layers and rise_bytes(it)]
    risen.sort(key=lambda usage: layers.index(usage.layer), reverse=True)
    return sorted({it.device: it for it in risen}.values(), key=lambda usage: usage.device)


def of_host(usages: Iterable[Usage], layer: str | None = None) -> Usage | None:
    """`None` if it is not recorded. Peaks come at different moments, so they are not added up."""
    by_layer = {usage.layer: usage for usage in usages if usage.device == "cpu"}
    if layer or "heap" not in by_layer:
        return by_layer.get(layer or "heap")
    return max((by_layer[it] for it in HOST_LAYERS if it in by_layer), key=rise_bytes)


def levels() -> Levels:
    moment = Stretch("(memhook takes a reading)")
    moment.close()
    return {(usage.device, usage.layer): usage.end_bytes or 0 for usage in moment.usages()}


class GarbageSweeper:
    """Earlier garbage that is collected in the middle of a test would hide as much of its rise.

    A collection takes a tenth of a second once PyTorch is loaded. So it is left out while memory
    stands where it stood at the same moment of the last test.
    """

    def __init__(self) -> None:
        self._clean_by_moment: dict[str, Levels] = {}

    def forget(self) -> None:
        """For when memory may have become garbage without a change in its level."""
        self._clean_by_moment.clear()

    def sweep(self, moment: str) -> Levels:
        now, clean = levels(), self._clean_by_moment.get(moment)
        if clean is None or any(_differs(key, now[key] - clean.get(key, 0)) for key in now):
            gc.collect()
            now = self._clean_by_moment[moment] = levels()
        return now


def _differs(account: tuple[str, str], change_bytes: int) -> bool:
    device, layer = account
    if device == "cpu" and layer not in TENSOR_LAYERS:
        return layer == "heap" and abs(change_bytes) > _HEAP_DRIFT_BYTES
    return change_bytes != 0
