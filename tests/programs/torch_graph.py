"""Captures and replays a CUDA graph, then prints PyTorch's own peaks."""

import json

import torch

source = torch.ones(4 << 20, device="cuda")
graph = torch.cuda.CUDAGraph()
with torch.cuda.graph(graph):
    result = torch.cat([source * 2, source + 1])
for _ in range(3):
    graph.replay()
torch.cuda.synchronize()
print(json.dumps([[torch.cuda.max_memory_reserved(), torch.cuda.max_memory_allocated()]]))
