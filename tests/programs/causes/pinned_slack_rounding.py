# PyTorch rounds each pinned block up to a power of two, so 33 MiB takes 64.
import json
import sys

import torch

torch.cuda.init()
size = (32 if sys.argv[1] == "healthy" else 33) << 20
offloaded = []
for _ in range(8):
    offloaded.append(torch.empty(size, dtype=torch.uint8, pin_memory=True))  # guilty
pinned = torch.cuda.host_memory_stats()["allocated_bytes.peak"]
print(json.dumps({"bytes": pinned - sum(tensor.nbytes for tensor in offloaded)}))
