"""What cupy_job.py and jax_job.py use of their packages, which cannot run on the simulated GPU."""

from ctypes import CDLL, byref, c_size_t, c_void_p
from types import SimpleNamespace

uint8 = "uint8"
sizes = []

# Together these take more than the 64 MiB that a framework may hold beside its pool.
for _ in range(9):
    assert not CDLL("libcublas.so").cublasCreate_v2(byref(c_void_p()))


def empty(size, dtype):
    assert not CDLL("libcudart.so").cudaMalloc(byref(c_void_p()), c_size_t(size))
    sizes.append(size)
    return SimpleNamespace(block_until_ready=lambda: None)


def get_default_memory_pool():
    return SimpleNamespace(total_bytes=lambda: sum(sizes))


def devices(kind):
    return [SimpleNamespace(memory_stats=lambda: {"peak_pool_bytes": sum(sizes)})]


numpy = SimpleNamespace(zeros=empty)
