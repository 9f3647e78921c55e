# A layer updates its running variance without detaching, so each step adds a branch to a graph
# that backward never frees. Right answer: 2 MiB of CPU activations outlive each of 40 steps.
# After https://github.com/pytorch/pytorch/issues/20275
import json
import sys

import torch
from torch import nn
from torch.multiprocessing.reductions import StorageWeakRef

inputs = []


class Scale(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.register_buffer("variance", torch.ones(width))

    def forward(self, x):
        inputs[:] = [entry for entry in inputs if not entry[0].expired()]
        inputs.append((StorageWeakRef(x.untyped_storage()), x.nbytes))
        seen = x.detach() if sys.argv[1] == "healthy" else x
        self.variance = 0.9 * self.variance + 0.1 * seen.var(0)  # guilty
        return x / (self.variance.detach() + 1e-5).sqrt()


torch.set_num_threads(1)
net = nn.Sequential(nn.Linear(64, 1024), Scale(1024), nn.ReLU(), nn.Linear(1024, 1))
for _ in range(40):
    net(torch.randn(512, 64)).square().mean().backward()  # allocates
    for parameter in net.parameters():
        parameter.data.sub_(parameter.grad, alpha=1e-4)
    net.zero_grad()
print(json.dumps({"bytes": sum(size for storage, size in inputs if not storage.expired())}))
