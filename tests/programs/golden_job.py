"""Allocates on the GPU under a few Python frames, before and after a library is unloaded."""

import _ctypes
import ctypes

cuda = ctypes.CDLL("libcuda.so.1")
context = ctypes.c_void_p()
cuda.cuInit(0)
cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0)
cuda.cuCtxSetCurrent(context)


def allocate(mebibytes):
    cuda.cuMemAlloc_v2(ctypes.byref(ctypes.c_void_p()), ctypes.c_size_t(mebibytes << 20))


def descend(depth):
    if depth:
        descend(depth - 1)
    allocate(1 + depth)


descend(3)
_ctypes.dlclose(_ctypes.dlopen("libanl.so.1"))
sorted([7, 9], key=allocate)
