"""Allocates under a file, a function and a range that are all named by the first argument."""

import ctypes
import os
import sys
import time

name = sys.argv[1]
namespace = {}
exec(compile("def make(): return bytearray(64 << 20)", f"/app/{name}.py", "exec"), namespace)
make = namespace["make"]
make.__code__ = make.__code__.replace(co_name=name)
if hasattr(make.__code__, "co_qualname"):
    make.__code__ = make.__code__.replace(co_qualname=name)

ctypes.CDLL(None).memhook_range_push(os.fsencode(name) + b"\xff")
kept = make()
if os.fork() == 0:
    os._exit(0)
os.wait()
time.sleep(0.5)
print("ready", flush=True)
sys.stdin.read()
