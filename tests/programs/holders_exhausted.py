"""Fills its address space with small tensors."""

import resource
from pathlib import Path

import torch

kept = [torch.ones(4)]
used = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + (100 << 20), resource.RLIM_INFINITY))
try:
    while True:
        kept.append(torch.empty(100_000, dtype=torch.uint8))
except RuntimeError:
    pass
