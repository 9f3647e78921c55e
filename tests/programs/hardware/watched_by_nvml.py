"""Holds a block while `memhook run` samples it, and prints what NVML says of it meanwhile."""

from __future__ import annotations

import os
import time
import uuid
from ctypes import (
    Structure,
    byref,
    c_size_t,
    c_uint,
    c_uint64,
    c_void_p,
    create_string_buffer,
)
from pathlib import Path

from cuda_libraries import MIB, Runtime, load, print_result, unsupported

HELD_BYTES = 256 * MIB
WANTED_SAMPLES = 5
MAX_WAIT_S = 15
MAX_PROCESSES = 1024
UNAVAILABLE = 2**64 - 1


class Process(Structure):
    _fields_ = [("pid", c_uint), ("used_bytes", c_uint64), ("instances", c_uint * 2)]


class Memory(Structure):
    _fields_ = [("total_bytes", c_uint64), ("free_bytes", c_uint64), ("used_bytes", c_uint64)]


def first_gpus_handle() -> c_void_p:
    """NVML numbers the GPUs its own way, so only the UUID finds ours, or our MIG instance."""
    driver, raw, handle = load("libcuda.so.1"), create_string_buffer(16), c_void_p()
    (getattr(driver, "cuDeviceGetUuid_v2", None) or driver.cuDeviceGetUuid)(raw, 0)
    for kind in ("GPU", "MIG"):
        name = f"{kind}-{uuid.UUID(bytes=raw.raw)}"
        if not nvml.nvmlDeviceGetHandleByUUID(name.encode(), byref(handle)):
            return handle
    unsupported(f"NVML does not know the GPU {uuid.UUID(bytes=raw.raw)}")


def used_bytes_by_pid() -> dict[int, int]:
    listed, count = (Process * MAX_PROCESSES)(), c_uint(MAX_PROCESSES)
    name = "nvmlDeviceGetComputeRunningProcesses"
    list_processes = getattr(nvml, f"{name}_v3", None) or getattr(nvml, f"{name}_v2")
    if list_processes(gpu, byref(count), listed):
        return {}
    return {process.pid: process.used_bytes for process in listed[: count.value]}


def samples_size() -> int:
    return sum(path.stat().st_size for path in Path(os.environ["MEMHOOK_OUT"]).glob("*.samples"))


runtime, nvml = Runtime(), load("libnvidia-ml.so.1")
if status := nvml.nvmlInit_v2():
    unsupported(f"NVML does not start: error {status}")
gpu, block, memory = first_gpus_handle(), c_void_p(), Memory()
runtime.call("cudaMalloc", byref(block), c_size_t(HELD_BYTES))

listed_pids: set[int] = set()
own_bytes, free_bytes, sizes = set(), set(), set()
# The sampler can be slow to start, so we wait for its file to grow and not for a fixed time.
deadline_s = time.monotonic() + MAX_WAIT_S
while (
    "MEMHOOK_OUT" in os.environ and len(sizes) <= WANTED_SAMPLES and time.monotonic() < deadline_s
):
    used = used_bytes_by_pid()
    listed_pids.update(used)
    own_bytes.add(used.get(os.getpid(), UNAVAILABLE))
    if not nvml.nvmlDeviceGetMemoryInfo(gpu, byref(memory)):
        free_bytes.add(memory.free_bytes)
    sizes.add(samples_size())
    time.sleep(0.05)
runtime.call("cudaFree", block)
print_result(
    pid=os.getpid(),
    listed_pids=sorted(listed_pids),
    held_bytes=HELD_BYTES,
    own_bytes=sorted(own_bytes - {UNAVAILABLE}),
    free_bytes=sorted(free_bytes),
)
