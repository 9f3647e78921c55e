"""Times malloc and free, and for comparison a system call."""

import ctypes
import os
import statistics
import time
from collections.abc import Callable

from cuda_libraries import print_result

BATCHES = 9
BATCH_LENGTH = 50_000

# A PyDLL keeps the interpreter's lock during a call, which leaves less of Python in the time.
libc = ctypes.PyDLL(None)
malloc, free = libc.malloc, libc.free
malloc.argtypes, malloc.restype = [ctypes.c_size_t], ctypes.c_void_p
free.argtypes, free.restype = [ctypes.c_void_p], None


def median_ns(action: Callable[[], object]) -> float:
    """A batch is long enough to include the recorder's writes to its file."""
    times_ns = []
    for _ in range(BATCHES):
        start_ns = time.perf_counter_ns()
        for _ in range(BATCH_LENGTH):
            action()
        times_ns.append((time.perf_counter_ns() - start_ns) / BATCH_LENGTH)
    return statistics.median(times_ns)


print_result(
    event_ns=median_ns(lambda: free(malloc(100))) / 2,
    system_call_ns=median_ns(os.getppid),
    blocks=BATCHES * BATCH_LENGTH,
)
