"""Ends while autograd's thread is still tidying up after the last backward pass."""

import contextvars
import os
import threading
import time

import torch

MAIN_THREAD = threading.get_ident()
# PyTorch gives each pass a copy of the context. Whichever thread leaves the pass last drops it.
variable = contextvars.ContextVar("variable")
dropped_by_main = []


class SlowToDrop:
    def __del__(self):
        if threading.get_ident() == MAIN_THREAD:
            dropped_by_main.append(True)
            return
        end = time.monotonic() + 0.5
        while time.monotonic() < end:
            pass
        os.write(2, b"autograd has tidied up\n")


# On one core, the main thread often runs as soon as autograd's wakes it.
os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
weights = torch.empty(256, device="cuda", requires_grad=True)
while True:
    variable.set(SlowToDrop())
    weights.sum().backward()
    variable.set(None)
    if not dropped_by_main:
        break
    dropped_by_main.clear()
