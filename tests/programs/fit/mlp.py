"""Trains for ever, or in the way that the second argument names."""

import itertools
import sys

import counters  # noqa: F401
import torch
from torch import nn

batch, way = int(sys.argv[1]), sys.argv[2] if len(sys.argv) > 2 else "endless"
model = nn.Sequential(nn.Linear(1024, 8192), nn.GELU(), nn.Linear(8192, 1024)).cuda()
optimizer = torch.optim.AdamW(model.parameters())
kept = []
for _ in range(400 if way == "evaluate_first" else 0):
    model(torch.randn(1, 1024, device="cuda"))
for step in range(1, 3) if way == "short" else itertools.count(1):
    inputs = torch.randn(batch, 64, 1024, device="cuda")
    try:
        outputs = model(inputs)  # forward
        if way == "mask":
            outputs = outputs[outputs > 0]  # uncomputed mask
        if way == "known_mask":
            outputs = outputs[torch.arange(batch, device="cuda") % 2 == 0]
            assert len(outputs) == (batch + 1) // 2
        loss = outputs.square().mean()
        loss.backward()
    except torch.OutOfMemoryError:
        if way != "catch":
            raise
        batch //= 2
        continue
    optimizer.step()
    optimizer.zero_grad()
    print("step", step)
    if way == "early_stop" and loss.item() < 0.01:  # early stopping
        break
    if way == "leak":
        kept.append(outputs.detach())
    if way == "crash":
        raise ValueError("not about memory")
    if way == "cholesky":
        torch.linalg.cholesky(torch.eye(64, device="cuda"))
