"""Trains for ever under torchrun, with DDP or FSDP."""

import os
import sys

import counters  # noqa: F401
import torch
import torch.distributed as dist
from torch import nn
from torch.distributed import fsdp

rank = int(os.environ["LOCAL_RANK"])
torch.cuda.set_device(rank)
dist.init_process_group("nccl")
names, total = [None, None], torch.tensor([rank + 1], device="cuda")
dist.all_gather_object(names, f"rank {rank}")
dist.all_reduce(total)
dist.barrier()
assert (names, total.item()) == (["rank 0", "rank 1"], 3)

model = nn.Sequential(*(nn.Linear(2048, 2048) for _ in range(8))).cuda()
if sys.argv[1] == "ddp":
    model = nn.parallel.DistributedDataParallel(model, find_unused_parameters=True)
elif sys.argv[1] == "fsdp":
    model = fsdp.FullyShardedDataParallel(model)
else:
    for layer in [*model, model]:
        fsdp.fully_shard(layer)
optimizer = torch.optim.AdamW(model.parameters())
while True:
    model(torch.randn(64, 2048, device="cuda")).sum().backward()
    optimizer.step()
    optimizer.zero_grad()
