# Allocates 5000 Python frames down, and recovers from RecursionError.
import sys


def descend(depth):
    scratch = bytes(600)
    return descend(depth - 1) if depth else len(bytes(64 << 20)) + len(scratch)


sys.setrecursionlimit(6000)
assert descend(5000) == (64 << 20) + 600
try:
    descend(-1)
except RecursionError:
    print("py_deep_recursion ok", flush=True)
