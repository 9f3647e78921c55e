"""Measures GPU and host memory from Python. No framework is imported until one is handed in.

The modules are loaded at first use, because every run of pytest imports this one for the plugin.
A program may have imported it before it calls pytest, hence: PYTEST_DONT_REWRITE
"""

import importlib
import importlib.util
from typing import TYPE_CHECKING

if TYPE_CHECKING:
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

_MODULES = "_binary _inference _profiler _reader _region _stats _usage _work".split()


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})


# A type checker that saw this would accept any name.
if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name in __all__:
            # All at once, so that no import falls into a region and counts there.
            for module in _MODULES:
                found = vars(importlib.import_module(f".{module}", __name__))
                globals().update({it: found[it] for it in __all__ if it in found})
            return globals()[name]
        if (
            name.isidentifier()
            and name[:2] != "__"
            and importlib.util.find_spec(f".{name}", __name__)
        ):
            return importlib.import_module(f".{name}", __name__)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
