"""Trains until the GPU is full, because it keeps every step's batch and output."""

import time

import torch
from torch import nn
from torch.cuda import nvtx

WIDTH, BATCH = 1024, 4096


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.up = nn.Linear(WIDTH, 4 * WIDTH, device="cuda")
        self.down = nn.Linear(4 * WIDTH, WIDTH, device="cuda")

    def forward(self, x):
        hidden = torch.relu(self.up(x))
        return x + self.down(hidden)


def train_step(model, optimizer, batch):
    with nvtx.range("forward"):
        output = model(batch)
        loss = output.square().mean()
        time.sleep(0.08)
    with nvtx.range("backward"):
        loss.backward()
        time.sleep(0.08)
    with nvtx.range("update"):
        optimizer.step()
        optimizer.zero_grad()
        time.sleep(0.04)
    return output


def main():
    with nvtx.range("build"):
        model = nn.Sequential(*[Block() for _ in range(6)])
        optimizer = torch.optim.AdamW(model.parameters())
    history = []
    for step in range(1000):
        with nvtx.range(f"step {step}"):
            batch = torch.empty(BATCH, WIDTH, device="cuda")
            output = train_step(model, optimizer, batch)
            history.append(torch.cat([batch, output.detach()]))


main()
