"""Allocates known amounts through NVIDIA's cuda-bindings."""

from typing import Any

from cuda.bindings import driver


def value(result: tuple[Any, ...]) -> Any:
    status, *values = result
    if status != driver.CUresult.CUDA_SUCCESS:
        raise RuntimeError(status)
    return values[0] if values else None


value(driver.cuInit(0))
value(driver.cuCtxSetCurrent(value(driver.cuDevicePrimaryCtxRetain(0))))
plain = value(driver.cuMemAlloc(1000))
pooled = value(driver.cuMemAllocAsync(200, 0))
value(driver.cuMemAllocManaged(30, driver.CUmemAttach_flags.CU_MEM_ATTACH_GLOBAL))
value(driver.cuMemAllocHost(4))
value(driver.cuMemFree(plain))
value(driver.cuMemFreeAsync(pooled, 0))
