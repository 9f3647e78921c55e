"""runs_out.py fatal|retry: asks twice for 60% of the GPU's free memory.

It then gives up, or frees the first block and tries again.
"""

import sys
from ctypes import byref, c_size_t, c_void_p

from cuda_libraries import MIB, OUT_OF_MEMORY, Runtime, print_result, unsupported

runtime, first, second = Runtime(), c_void_p(), c_void_p()
held_bytes = runtime.free_bytes() * 6 // 10
asked_bytes = held_bytes + MIB
runtime.call("cudaMalloc", byref(first), c_size_t(held_bytes))
try:
    runtime.call("cudaMalloc", byref(second), c_size_t(asked_bytes))
except MemoryError:
    print_result(held_bytes=held_bytes, asked_bytes=asked_bytes)
    if sys.argv[1] == "fatal":
        sys.exit(OUT_OF_MEMORY)
    runtime.call("cudaFree", first)
    runtime.call("cudaMalloc", byref(second), c_size_t(asked_bytes))
    runtime.call("cudaFree", second)
else:
    unsupported("this driver grants more memory than the GPU has")
