"""Imported by the jobs here: prints PyTorch's own counters at exit, as the reference."""

import atexit
import json
import os

import torch


@atexit.register
def report():
    for device in range(torch.cuda.device_count()):
        if reserved := torch.cuda.max_memory_reserved(device):
            allocated = torch.cuda.max_memory_allocated(device)
            count = torch.cuda.memory_stats(device)["allocation.all.allocated"]
            line = json.dumps([f"cuda:{device}", allocated, reserved, count])
            os.write(2, f"\ncounters {line}\n".encode())
