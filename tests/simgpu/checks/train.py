"""Trains a small model on every device, replays it as a CUDA graph, and prints PyTorch's peaks."""

import json

import torch


def train(device: torch.device) -> None:
    layers = [torch.nn.Linear(512, 2048), torch.nn.ReLU(), torch.nn.Linear(2048, 10)]
    model = torch.nn.Sequential(*layers).to(device)
    optimizer = torch.optim.Adam(model.parameters())
    batch = torch.ones(256 * (device.index + 1), 512).pin_memory().to(device)
    for _ in range(3):
        optimizer.zero_grad()
        model(batch).square().mean().backward()
        optimizer.step()


def replay_graph(device: torch.device) -> list[int]:
    """Returns what a captured copy delivers when its source has changed since the capture."""
    source = torch.zeros(4, dtype=torch.int64, device=device)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=torch.cuda.Stream(device)):
        scratch = source.clone()
        result = scratch.clone()
        del scratch
    source.copy_(torch.arange(4))
    graph.replay()
    graph.replay()
    return result.tolist()


devices = [torch.device("cuda", index) for index in range(torch.cuda.device_count())]
replayed = []
for device in devices:
    with torch.cuda.device(device):
        train(device)
        replayed.append(replay_graph(device))
reserved = [torch.cuda.max_memory_reserved(device) for device in devices]
print(json.dumps({"replayed": replayed, "reserved": reserved}))
