# Quantized weights are made between float ones, which are then dropped, so every segment is left
# part full. Right answer: fragmentation; 256 MiB is asked while over 300 MiB of cache is free in
# gaps between the guilty line's tensors. The twin makes the lasting tensors first.
import json
import sys

import torch

SHAPE, LAYERS = (2048, 1024), 40


def make_quantized():
    return torch.empty(SHAPE, dtype=torch.int8, device="cuda")  # guilty


ready = [make_quantized() for _ in range(LAYERS)] if sys.argv[1] == "healthy" else []
floats, quantized = [], []
for _ in range(LAYERS):
    floats.append(torch.empty(SHAPE, device="cuda"))
    quantized.append(ready.pop() if ready else make_quantized())
floats.clear()
torch.cuda.empty_cache()
try:
    pages = torch.empty(256 << 20, dtype=torch.uint8, device="cuda")
finally:
    print(json.dumps({"bytes": torch.cuda.memory_reserved() - torch.cuda.memory_allocated()}))
