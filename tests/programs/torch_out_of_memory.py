"""On a device of 1 GiB: recovers from one failure, then runs out in the way that is asked for."""

import sys

import torch


def mebibytes(count):
    return torch.empty(count << 20, dtype=torch.uint8, device="cuda")


mebibytes(600)
mebibytes(700)
torch.cuda.empty_cache()
if sys.argv[1] == "fragmentation":
    mebibytes(900)
    kept = [mebibytes(100) for _ in range(9)][::2]
else:
    kept = mebibytes(900)
torch.empty(300 << 20, dtype=torch.uint8, device="cuda")  # fails
