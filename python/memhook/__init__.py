"""Measures GPU and host memory from Python. No framework is imported until one is handed in."""

from ._binary import MemhookError
from ._inference import profile_memory
from ._profiler import MemoryUse, PowerDraw, Profiler, get_inst_nano_power
from ._reader import load, peak_memory, print_memory_timeline, profile_model, steps
from ._region import Region, region
from ._stats import RunStats, profile_helper, run_stats
from ._usage import Usage
from ._work import Split

__all__ = [
    "MemhookError",
    "MemoryUse",
    "PowerDraw",
    "Profiler",
    "Region",
    "RunStats",
    "Split",
    "Usage",
    "get_inst_nano_power",
    "load",
    "peak_memory",
    "print_memory_timeline",
    "profile_helper",
    "profile_memory",
    "profile_model",
    "region",
    "run_stats",
    "steps",
]
