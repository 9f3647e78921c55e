"""Three training steps, which write each kind of record that tells what a tensor is for."""

import torch
from torch import nn

model = nn.Sequential(nn.Linear(64, 256), nn.BatchNorm1d(256), nn.ReLU(), nn.Linear(256, 8)).cuda()
optimizer = torch.optim.AdamW(model.parameters())
for _ in range(3):
    with torch.autograd.graph.saved_tensors_hooks(torch.Tensor.detach, lambda tensor: tensor):
        loss = model(torch.ones(512, 64, device="cuda")).sum()
    loss.square().backward()
    optimizer.step()
    optimizer.zero_grad()
