"""Puts 1 GiB of tensors to sleep. `train` peaks meanwhile, and `wake` after they have woken."""

import ctypes
import os
import sys

import torch


def mebibytes(count):
    return torch.empty(count << 20, dtype=torch.uint8, device="cuda")


library_path, case = sys.argv[1:]
library = ctypes.CDLL(library_path)
allocator = torch.cuda.memory.CUDAPluggableAllocator(library_path, "take", "give")
pool = torch.cuda.MemPool(allocator.allocator())
with torch.cuda.use_mem_pool(pool):
    cache = mebibytes(1024)
library.fall_asleep()
if case == "train":
    work = mebibytes(1536)
else:
    library.wake_up()
    mebibytes(512)
    work = mebibytes(100)
    other = ctypes.c_void_p()
    ctypes.CDLL("libcuda.so.1").cuMemAlloc_v2(ctypes.byref(other), ctypes.c_size_t(2 << 20))
# The pool must not outlive its allocator, which the interpreter's teardown does not ensure.
os._exit(0)
