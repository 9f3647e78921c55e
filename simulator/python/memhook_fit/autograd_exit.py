"""Has Python wait, at its exit, until autograd's threads are idle.

Such a thread may still be tidying up when `backward()` has returned, and needs the GIL for that. If
Python has begun to shut down by then, PyTorch aborts. Simulated kernels take no time, so a job here
reaches its exit soon enough. This file also serves as `SIMGPU_PYTHON` by itself.
"""

from __future__ import annotations

import atexit
import os
import sys
import time

# A daemon thread may run backward passes for ever.
LONGEST_WAIT_SECONDS = 10
POLL_SECONDS = 0.002


def _is_busy_autograd_thread(thread_id: str) -> bool:
    """The file is read without the GIL, so a thread that was waiting for it has been woken."""
    try:
        with open(f"/proc/self/task/{thread_id}/stat", "rb", buffering=0) as file:
            name, _, figures = file.read().rpartition(b") ")
    except OSError:  # It has ended.
        return False
    return b"(pt_autograd" in name and not figures.startswith(b"S")


@atexit.register
def _wait_until_idle() -> None:
    if "torch" not in sys.modules:
        return
    deadline = time.monotonic() + LONGEST_WAIT_SECONDS
    while time.monotonic() < deadline:
        if not any(map(_is_busy_autograd_thread, os.listdir("/proc/self/task"))):
            return
        time.sleep(POLL_SECONDS)
