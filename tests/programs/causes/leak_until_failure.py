# A loop keeps a tensor in each round, until the GPU is full. The twin keeps the latest few.
import collections
import json
import sys

import torch

kept = collections.deque(maxlen=4 if sys.argv[1] == "healthy" else None)
try:
    for _ in range(100):
        kept.append(torch.empty(32 << 20, dtype=torch.uint8, device="cuda"))  # guilty
finally:
    print(json.dumps({"bytes": torch.cuda.memory_allocated()}))
