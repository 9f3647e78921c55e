"""Prints the highest size of JAX's pool."""

import jax

arrays = [jax.numpy.zeros(size << 20, "uint8").block_until_ready() for size in (100, 200, 300)]
print(jax.devices("gpu")[0].memory_stats()["peak_pool_bytes"])
