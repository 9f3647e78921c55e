"""Calls the operator of gil_releases.c in ways that look alike from inside it, in no fixed order.

Prints what each way has kept, and whether the library's release of the GIL is hooked.
"""

import collections
import ctypes
import functools
import importlib
import json
import operator
import random
import sys

library = ctypes.PyDLL(sys.argv[1])
# The recorder looks for PyTorch whenever an extension is imported.
importlib.import_module("_decimal")

Callback = ctypes.CFUNCTYPE(None)
BLOCKS = 6
ROUTES = ["by_left", "by_right"]
kept_bytes = collections.Counter()


def operate(caller, releases_gil, callback=None):
    block_bytes = random.randrange(1, 100)
    kept_bytes[f"{route} {caller}"] += BLOCKS * block_bytes
    library.operate(block_bytes, releases_gil, callback)


def released():
    operate("released", True)


def released_elsewhere():
    operate("released_elsewhere", True)


def held():
    operate("held", False)


def calling_back():
    operate("calling_back", True, Callback(random.choice([held, released])))


def calling_back_into_c():
    """The interpreter runs inside the operator, but with no Python frame."""
    keep = Callback(functools.partial(library.keep, 7))
    inner_routes = random.choices(ROUTES, k=2)
    calls = map(operator.methodcaller("__call__", keep), [library[it] for it in inner_routes])
    operate("calling_back_into_c", True, Callback(functools.partial(list, calls)))
    for inner_route in inner_routes:
        kept_bytes[f"{route} {inner_route} calling_back_into_c"] += BLOCKS // 2 * 7


WAYS = [*map(Callback, (released, released_elsewhere, held, calling_back, calling_back_into_c))]
random.seed(1)
for _ in range(4000):
    route = random.choice(ROUTES)
    getattr(library, route)(random.choice(WAYS))

library.bound_function.restype = ctypes.c_void_p
real = ctypes.cast(ctypes.pythonapi.PyEval_SaveThread, ctypes.c_void_p).value
print(json.dumps({"kept_bytes": kept_bytes, "is_hooked": library.bound_function() != real}))
