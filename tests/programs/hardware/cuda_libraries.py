"""NVIDIA's libraries through ctypes, for the programs of scripts/gpu-check: no compiler needed."""

from __future__ import annotations

import ctypes
import json
import sys
from typing import NoReturn

MIB = 1 << 20
# Exit statuses, which scripts/gpu_check/recording.py knows too.
OUT_OF_MEMORY = 3
UNSUPPORTED = 77

RUNTIME_NAMES = ["libcudart.so.13", "libcudart.so.12", "libcudart.so.11.0", "libcudart.so"]
ERROR_MEMORY_ALLOCATION = 2
ERROR_INSUFFICIENT_DRIVER = 35
ERROR_NOT_SUPPORTED = 801


def unsupported(reason: str) -> NoReturn:
    """Ends the program, because the machine lacks what it needs."""
    print(reason, file=sys.stderr)
    sys.exit(UNSUPPORTED)


def load(name: str) -> ctypes.CDLL:
    try:
        return ctypes.CDLL(name)
    except OSError as error:
        unsupported(str(error))


def print_result(**figures: object) -> None:
    # On a line of its own, whatever a library has left unfinished.
    print("\n" + json.dumps(figures), flush=True)


class Runtime:
    """The newest libcudart that the driver can serve, with a context on the first GPU."""

    def __init__(self) -> None:
        for name in RUNTIME_NAMES:
            try:
                self.library = ctypes.CDLL(name)
            except OSError:
                continue
            if self.library.cudaFree(None) != ERROR_INSUFFICIENT_DRIVER:
                self.call("cudaFree", None)
                return
        unsupported("found no libcudart that has a driver to run on")

    def call(self, name: str, *arguments: object) -> None:
        status = getattr(self.library, name)(*arguments)
        if status == ERROR_MEMORY_ALLOCATION:
            raise MemoryError(name)
        if status == ERROR_NOT_SUPPORTED:
            unsupported(f"{name} is not supported here")
        if status:
            raise RuntimeError(f"{name} gave CUDA error {status}")

    def free_bytes(self) -> int:
        free, total = ctypes.c_size_t(), ctypes.c_size_t()
        self.call("cudaMemGetInfo", ctypes.byref(free), ctypes.byref(total))
        return free.value
