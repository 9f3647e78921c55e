"""Runs scenes, each in a process of its own. Arguments: the device, and the scenes' names.

A scene calls `census` once, and gives what each holder should have had then.
"""

import gc
import json
import os
import sys
import traceback

import torch

DEVICE = sys.argv[1]
KIB = 1024
NO_OBJECT = "(no Python object)"
seen = {}


def block(kib):
    return torch.empty(kib * KIB, dtype=torch.uint8, device=DEVICE)


def fail(attempt=lambda: block(1 << 45)):
    try:
        attempt()
    except RuntimeError:
        return


def census(*attempt):
    """A failure brings one about."""
    if DEVICE == "cuda":
        seen["allocated"] = torch.cuda.memory_allocated()
    fail(*attempt)


def play(scenes):
    gc.collect()
    gc.disable()
    for name in sys.argv[2:]:
        if (pid := os.fork()) == 0:
            try:
                seen["bytes"] = scenes[name]()
                print(json.dumps({"scene": name, "pid": os.getpid(), **seen}), flush=True)
            except BaseException:
                traceback.print_exc()
            os._exit(0)
        os.waitpid(pid, 0)
