# Forked workers only read a list of strings, but each read writes a reference count.
import json
import multiprocessing
import sys
import time


def private_bytes():
    with open("/proc/self/smaps_rollup") as sums:
        return next(int(it.split()[1]) << 10 for it in sums if it.startswith("Private_Dirty"))


def work():
    for index in range(600_000):
        len(paths[index : index + 1])
    time.sleep(2)
    copied.put(private_bytes())


if sys.argv[1] == "healthy":
    paths = b"x" * (160 << 20)
else:
    paths = [f"{index:0220}" for index in range(600_000)]  # guilty
context = multiprocessing.get_context("fork")
copied = context.SimpleQueue()
workers = [context.Process(target=work) for _ in range(2)]
for worker in workers:
    worker.start()
for worker in workers:
    worker.join()
print(json.dumps({"bytes": sum(copied.get() for _ in workers)}))
