"""Rank 1 holds a larger tensor than the others, while all meet in a collective."""

import torch
import torch.distributed as dist

dist.init_process_group("gloo")
shard = torch.empty((300 if dist.get_rank() == 1 else 20) << 20, dtype=torch.uint8)  # shard
total = torch.ones(1)
dist.all_reduce(total)
assert total.item() == dist.get_world_size()
dist.destroy_process_group()
