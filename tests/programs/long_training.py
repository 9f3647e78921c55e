"""Trains for so many steps. Step 5 has a long batch, and each step leaves a little behind."""

import sys

import torch
from torch import nn

model = nn.Sequential(nn.Linear(256, 512), nn.ReLU(), nn.Linear(512, 256)).cuda()
optimizer = torch.optim.AdamW(model.parameters())
history = []
for step in range(1, int(sys.argv[1]) + 1):
    outputs = model(torch.ones(100_000 if step == 5 else 32 + step % 3, 256, device="cuda"))
    outputs.sum().backward()
    optimizer.step()
    optimizer.zero_grad()
    history.append(outputs.detach()[:32].clone())
