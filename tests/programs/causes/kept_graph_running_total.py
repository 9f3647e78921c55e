# A running total adds up losses that still have their graphs.
import json
import sys

import torch
from torch import nn

net = nn.Sequential(nn.Linear(512, 512), nn.Tanh(), nn.Linear(512, 1))
total, saved = torch.zeros(()), {}


def note(tensor):
    if not isinstance(tensor._base, nn.Parameter):
        saved[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
    return tensor.detach()


with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
    for _ in range(40):
        loss = net(torch.zeros(1024, 512)).square().mean()  # allocates
        total = total + (loss.detach() if sys.argv[1] == "healthy" else loss)  # guilty
print(json.dumps({"bytes": sum(saved.values())}))
