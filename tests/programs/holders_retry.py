"""Tries again while the first failure's traceback still fills the GPU."""

import torch


def attempt(count):
    saved = []
    for _ in range(count):
        saved.append(torch.empty(48 << 20, dtype=torch.uint8, device="cuda"))


try:
    attempt(16)
except torch.OutOfMemoryError:
    print(torch.cuda.memory_allocated())
    attempt(4)
