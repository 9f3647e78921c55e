"""JAX makes its results on threads of its own, which an earlier line has started."""

import sys

import jax
import jax.numpy as jnp

layer = jax.jit(lambda x: jnp.tanh(x @ x.T) @ x)
rows = jnp.ones((512, 1024))  # starts the threads
kept = []
for _ in range(40):
    kept.append(layer(rows).block_until_ready())  # keeps
    if sys.argv[1] == "healthy":
        kept.clear()
