"""`Profiler` with no framework. Runs the case that it is given, and prints what it answered."""

import json
import os
import sys
import time
from pathlib import Path

import memhook

MIB = 1 << 20


def server():
    from cuda.bindings import driver

    def allocate(ordinal, mib):
        driver.cuCtxSetCurrent(driver.cuDevicePrimaryCtxRetain(ordinal)[1])
        status, address = driver.cuMemAlloc(mib * MIB)
        assert status == 0
        return address

    driver.cuInit(0)
    allocate(0, 500)
    allocate(1, 100)
    profilers = [memhook.Profiler(), memhook.Profiler(subtract_baseline=True)]
    profilers.append(memhook.Profiler(device="cuda:0"))
    for profiler in profilers:
        profiler.start()
    address = allocate(1, 200)
    time.sleep(1)
    driver.cuMemFree(address)
    uses = [profiler.end() for profiler in profilers]
    profilers[0].start()
    return [[*use, use.device, use.method] for use in [*uses, profilers[0].end()]]


def host():
    profiler = memhook.Profiler(subtract_baseline=True, interval_s=60)
    profiler.start(use_cuda=False)
    block = b"x" * (200 * MIB)
    del block
    return profiler.end()


def nano():
    """The GPU's rail is high during the warm-up only."""
    rail = Path(os.environ["MEMHOOK_SYSFS"], sys.argv[2])
    warmed, short = memhook.Profiler("nano", warmup_s=1.5), memhook.Profiler("nano", warmup_s=600)
    short.start(use_cuda=False)
    results = [memhook.get_inst_nano_power(), short.end()]
    warmed.start()
    Path("draft").write_text("700\n")
    Path("draft").replace(rail)
    time.sleep(1.6)
    return [*results, warmed.end(), warmed.get_inst_nano_power()]


def orin():
    profiler = memhook.Profiler("nano", warmup_s=0)
    profiler.start()
    return [
        [*draw, draw.cpu_and_gpu_mw] for draw in (profiler.end(), memhook.get_inst_nano_power())
    ]


print(json.dumps(globals()[sys.argv[1]]()))
