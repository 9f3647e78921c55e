"""Rank 0 keeps what it gathers."""

import torch
import torch.distributed as dist
from torch import nn

dist.init_process_group("gloo")
model = nn.parallel.DistributedDataParallel(nn.Linear(64, 4096))
optimizer = torch.optim.SGD(model.parameters())
predictions = []
for _ in range(20):
    output = model(torch.zeros(128, 64))
    output.square().mean().backward()
    optimizer.step()
    parts = [torch.empty_like(output) for _ in range(2)] if dist.get_rank() == 0 else None
    dist.gather(output.detach(), parts, dst=0)
    if parts:
        predictions.append(torch.cat(parts))  # keeps
dist.destroy_process_group()
