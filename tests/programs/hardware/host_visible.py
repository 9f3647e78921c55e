"""host_visible.py pinned|managed: allocates memory of that kind, writes to it and frees it."""

import mmap
import sys
from ctypes import addressof, byref, c_char, c_size_t, c_void_p, memset

from cuda_libraries import MIB, Runtime, print_result

BLOCK_BYTES, REGISTERED_BYTES = 64 * MIB + 1, 16 * MIB
ATTACH_GLOBAL = 1

runtime, block, size = Runtime(), c_void_p(), c_size_t(BLOCK_BYTES)
if sys.argv[1] == "pinned":
    pages = mmap.mmap(-1, REGISTERED_BYTES, flags=mmap.MAP_PRIVATE)
    address = c_void_p(addressof(c_char.from_buffer(pages)))
    runtime.call("cudaHostRegister", address, c_size_t(REGISTERED_BYTES), 0)
    runtime.call("cudaHostAlloc", byref(block), size, 0)  # allocates pinned
    memset(block, 1, BLOCK_BYTES)
    runtime.call("cudaFreeHost", block)
    runtime.call("cudaHostUnregister", address)
    print_result(held_bytes=BLOCK_BYTES + REGISTERED_BYTES)
else:
    runtime.call("cudaMallocManaged", byref(block), size, ATTACH_GLOBAL)  # allocates managed
    memset(block, 1, BLOCK_BYTES)
    runtime.call("cudaFree", block)
    print_result(held_bytes=BLOCK_BYTES)
