# A small, lasting tensor is cut from a large, freed block, and the next large request fails.
import json
import sys

import torch


def make(mib):
    return torch.empty(mib << 20, dtype=torch.uint8, device="cuda")  # allocates


state = make(16) if sys.argv[1] == "healthy" else None
for _ in range(2):
    print(json.dumps({"bytes": torch.cuda.memory_reserved() - torch.cuda.memory_allocated()}))
    make(300)
    if state is None:
        state = make(16)
