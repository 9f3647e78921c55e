# Each rank picks its GPU first, but the choice holds for one thread, so its prefetch thread waits
# on GPU 0. Right answer: rank 1 holds a 300 MiB context there, made at the guilty line.
# After https://github.com/libffcv/ffcv/pull/190
import json
import multiprocessing
import os
import sys
import threading
import time

import torch


def prefetch(rank, batches):
    if sys.argv[1] == "healthy":
        torch.cuda.set_device(rank)
    torch.cuda.synchronize()  # guilty
    batches.append(torch.ones(16 << 18).to(f"cuda:{rank}"))


def train(rank, barrier):
    os.environ["RANK"] = str(rank)
    torch.cuda.set_device(rank)
    tensors = [torch.empty(32 << 18, device="cuda")]
    threading.Thread(target=prefetch, args=(rank, tensors)).start()
    time.sleep(2.5)
    barrier.wait()
    if rank == 0:
        free, total = torch.cuda.mem_get_info()
        own = torch.cuda.memory_reserved() + (int(os.environ["SIMGPU_CONTEXT_MB"]) << 20)
        print(json.dumps({"bytes": total - free - own}))
    barrier.wait()


barrier = multiprocessing.Barrier(2, timeout=60)
torch.multiprocessing.start_processes(train, (barrier,), nprocs=2, start_method="fork")
