# A retry runs inside the except block, whose traceback still holds the first attempt's tensors.
import json
import sys

import torch


def attempt(layer_count):
    saved = []
    for _ in range(layer_count):
        saved.append(torch.empty(48 << 20, dtype=torch.uint8, device="cuda"))


try:
    attempt(16)
except torch.OutOfMemoryError:
    print(json.dumps({"bytes": torch.cuda.memory_allocated()}))
    if sys.argv[1] != "healthy":
        attempt(4)  # guilty
attempt(4)
