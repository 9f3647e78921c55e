"""Allocates at random on every GPU, dumps PyTorch's snapshots, and prints PyTorch's own figures."""

import json
import random

import torch

MIB = 1 << 20
devices = range(torch.cuda.device_count())


def tensor(size, device=0):
    return torch.empty(size, dtype=torch.uint8, device=f"cuda:{device}")  # every tensor


def churn(steps):
    live, side = [], torch.cuda.Stream()
    for _ in range(steps):
        if len(live) > 40 or (live and random.random() < 0.45):
            live.pop(random.randrange(len(live)))
        else:
            size = random.randint(1, random.choice([600, MIB, 3 * MIB, 12 * MIB, 40 * MIB]))
            live.append(tensor(size, random.choice(devices)))
            if live[-1].device.index == 0 and random.random() < 0.2:
                live[-1].record_stream(side)
        if random.random() < 0.01:
            torch.cuda.empty_cache()
    return live[:5]


def dump(name):
    torch.cuda.memory._dump_snapshot(f"{name}.pickle")
    return [torch.cuda.memory_stats(device) for device in devices]


random.seed(7)
figures = {}
torch.cuda.memory._record_memory_history(stacks="python")
kept = churn(1500)
try:
    tensor(1 << 40)
except torch.OutOfMemoryError:
    figures["whole"] = dump("whole")

torch.cuda.memory._record_memory_history(None)
figures["stateonly"] = dump("stateonly")

for device in devices:
    torch.cuda.reset_peak_memory_stats(device)
torch.cuda.memory._record_memory_history(stacks="all")
doubled = tensor(100 * MIB) + tensor(100 * MIB)
del kept
figures["late"] = dump("late")
print(json.dumps(figures))
