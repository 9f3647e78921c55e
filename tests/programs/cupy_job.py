"""Prints the size of CuPy's pool, which only grows."""

import cupy

arrays = [cupy.empty(size << 20, dtype=cupy.uint8) for size in (100, 200, 300)]
print(cupy.get_default_memory_pool().total_bytes())
