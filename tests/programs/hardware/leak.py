"""Leaks device and pinned memory, after a reset that has freed an earlier block."""

from ctypes import byref, c_size_t, c_void_p

from cuda_libraries import MIB, Runtime, print_result

STEPS, STEP_BYTES, PINNED_BYTES = 20, 16 * MIB + 1, 3 * MIB

runtime, block = Runtime(), c_void_p()
runtime.call("cudaMalloc", byref(block), c_size_t(5 * MIB))
runtime.call("cudaDeviceReset")

runtime.call("cudaMallocHost", byref(block), c_size_t(PINNED_BYTES))
for _ in range(STEPS):
    runtime.call("cudaMalloc", byref(block), c_size_t(7 * MIB))
    runtime.call("cudaFree", block)
    runtime.call("cudaMalloc", byref(block), c_size_t(STEP_BYTES))  # leaks
print_result(device_bytes=STEPS * STEP_BYTES, pinned_bytes=PINNED_BYTES)
