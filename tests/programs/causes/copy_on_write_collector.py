# Forked workers never read the preloaded table, but a full collection writes to each object's
# header. Right answer: each of three workers copies about 47 MiB of what the guilty line made.
# After https://github.com/livekit/agents/issues/7117
import gc
import json
import os
import sys
import time


def private_bytes(pid):
    with open(f"/proc/{pid}/smaps_rollup") as rollup:
        return next(int(row.split()[1]) for row in rollup if row.startswith("Private_Dirty")) << 10


gc.disable()
routes = [[None, None, None, None] for _ in range(750_000)]  # guilty
if sys.argv[1] == "healthy":
    gc.freeze()
workers = []
for _ in range(3):
    pid = os.fork()
    if pid == 0:
        gc.enable()
        time.sleep(0.3)
        gc.collect()
        time.sleep(2.5)
        os._exit(0)
    workers.append(pid)
time.sleep(2.3)
copied = sum(map(private_bytes, workers))
for pid in workers:
    os.waitpid(pid, 0)
print(json.dumps({"bytes": copied}))
