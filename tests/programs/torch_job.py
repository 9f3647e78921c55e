"""Trains in one thread for each device, then prints PyTorch's own peaks."""

import json
import threading

import torch


def train(device):
    layers = [torch.nn.Linear(512, 2048), torch.nn.ReLU(), torch.nn.Linear(2048, 512)]
    model = torch.nn.Sequential(*layers).to(device)
    optimizer = torch.optim.Adam(model.parameters())
    for step in range(6):
        optimizer.zero_grad()
        model(torch.empty(300 * (step + 1 + device), 512, device=device)).sum().backward()
        optimizer.step()
        if step == 3:
            torch.cuda.empty_cache()


devices = range(torch.cuda.device_count())
threads = [threading.Thread(target=train, args=(device,)) for device in devices]
for thread in threads:
    thread.start()
for thread in threads:
    thread.join()
peaks = torch.cuda.max_memory_reserved, torch.cuda.max_memory_allocated
print(json.dumps([[peak(device) for peak in peaks] for device in devices]))
