# A non-blocking copy to the CPU pins its target unasked, and each is rounded up to a power of two.
# Right answer: the guilty line pins 288 MiB for a 162 MiB snapshot; 126 MiB is rounding. The twin
# turns rounding off. After https://github.com/pytorch/pytorch/pull/171662
import json
import os
import sys
import time

if sys.argv[1] == "healthy":
    os.environ["PYTORCH_CUDA_ALLOC_CONF"] = "pinned_max_round_threshold_mb:1"

import torch

shapes = [(1536, 1536), (1536, 3072)] * 6
net = torch.nn.Sequential(*(torch.nn.Linear(*shape, bias=False, device="cuda") for shape in shapes))
snapshot = {}
for _ in range(3):
    snapshot.clear()
    torch.cuda.synchronize()
    for name, weight in net.state_dict().items():
        snapshot[name] = weight.to("cpu", non_blocking=True)  # guilty
    torch.cuda.synchronize()
    time.sleep(0.3)
pinned = torch.cuda.host_memory_stats()["allocated_bytes.current"]
print(json.dumps({"bytes": pinned - sum(weight.nbytes for weight in snapshot.values())}))
