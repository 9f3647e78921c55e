"""Workers share most of their parent's memory. Prints the kernel's sum of all their shares."""

import json
import mmap
import os
import signal
import time

MIB = 1 << 20


def pss_bytes(pid):
    with open(f"/proc/{pid}/smaps_rollup") as sums:
        return next(int(line.split()[1]) << 10 for line in sums if line.startswith("Pss:"))


table = b"x" * (128 * MIB)
shared = mmap.mmap(-1, 32 * MIB)
for _ in range(32):
    shared.write(bytes(MIB))
workers = []
for _ in range(4):
    if (pid := os.fork()) == 0:
        own = b"y" * (8 * MIB)
        signal.pause()
    workers.append(pid)
time.sleep(2)
print(json.dumps({"bytes": sum(map(pss_bytes, [os.getpid(), *workers]))}))
for pid in workers:
    os.kill(pid, signal.SIGTERM)
    os.waitpid(pid, 0)
