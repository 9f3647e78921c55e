"""Starts NCCL with one rank, then allocates outside any range and inside one of its own."""

from ctypes import CDLL, Structure, byref, c_char_p, c_size_t, c_ubyte, c_void_p

from cuda_libraries import MIB, Runtime, load, print_result, unsupported

STEP_BYTES = 256 * MIB


class UniqueId(Structure):
    _fields_ = [("internal", c_ubyte * 128)]


runtime, nccl, process = Runtime(), load("libnccl.so.2"), CDLL(None)
nccl.ncclGetErrorString.restype = c_char_p
identity, communicator, block = UniqueId(), c_void_p(), c_void_p()
status = nccl.ncclGetUniqueId(byref(identity))
status = status or nccl.ncclCommInitRank(byref(communicator), 1, identity, 0)
if status:
    unsupported(f"NCCL does not start here: {nccl.ncclGetErrorString(status).decode()}")

runtime.call("cudaMalloc", byref(block), c_size_t(128 * MIB))  # in no range
is_recorded = hasattr(process, "memhook_range_push")
if is_recorded:
    process.memhook_range_push(b"step")
runtime.call("cudaMalloc", byref(block), c_size_t(STEP_BYTES))
runtime.call("cudaFree", block)
if is_recorded:
    process.memhook_range_pop()
nccl.ncclCommDestroy(communicator)
print_result(step_bytes=STEP_BYTES)
