"""Allocates known amounts through NVIDIA's own Python bindings."""

from cuda.bindings import driver

MIB = 1 << 20


def call(function, *arguments):
    status, *values = function(*arguments)
    assert status == driver.CUresult.CUDA_SUCCESS, status
    return values[0] if values else None


call(driver.cuInit, 0)
call(driver.cuCtxSetCurrent, call(driver.cuDevicePrimaryCtxRetain, 0))
plain = call(driver.cuMemAlloc, 48 * MIB + 1)
ordered = call(driver.cuMemAllocAsync, 16 * MIB, 0)
call(driver.cuMemHostAlloc, 5 * MIB, 0)
call(driver.cuMemFreeAsync, ordered, 0)
call(driver.cuMemFree, plain)
