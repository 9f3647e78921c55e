# Uses the interpreter's profile and trace hooks and tracemalloc itself, and expects them unused.
import cProfile
import sys
import tracemalloc

assert sys.getprofile() is None and sys.gettrace() is None
tracemalloc.start()
assert cProfile.Profile().runcall(lambda: len(bytes(64 << 20))) == 64 << 20
assert tracemalloc.get_traced_memory()[1] >= 64 << 20
tracemalloc.stop()
print("py_own_profiler ok", flush=True)
