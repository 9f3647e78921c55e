"""Healthy PyTorch jobs that look like some bug. The arguments are a job's name and a device."""

import sys

import torch
from torch import nn

job, device = sys.argv[1:]
torch.set_num_threads(1)
net = nn.Sequential(nn.Linear(512, 512), nn.Tanh(), nn.Linear(512, 512), nn.Tanh()).to(device)
optimizer = torch.optim.AdamW(net.parameters())


def batch():
    return torch.zeros(1024, 512, device=device)


def update(loss):
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()


def preloaded_batches():
    for rows in [batch() for _ in range(30)]:
        update(net(rows).mean())


def summed_losses():
    for _ in range(3):
        update(sum(net(batch()).mean() for _ in range(12)))


def unrolled():
    for length in (10, 12, 9, 30):
        state = batch()
        for _ in range(length):
            state = net(state)
        update(state.mean())


def epochs_with_evaluation():
    for _ in range(3):
        for _ in range(8):
            update(net(batch()).mean())
        with torch.no_grad():
            torch.cat([net(batch()) for _ in range(10)]).mean()


def loader_with_workers():
    rows = torch.zeros(1, 512).expand(8192, -1)
    for part in torch.utils.data.DataLoader(rows, batch_size=256, num_workers=2):
        update(net(part.to(device)).mean())


def no_modules():
    weights = [torch.zeros(512, 512, device=device, requires_grad=True) for _ in range(16)]
    for _ in range(8):
        state = batch()
        for weight in weights:
            state = (state @ weight).tanh()
        state.mean().backward()


globals()[job]()
