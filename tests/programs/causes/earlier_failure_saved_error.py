# A search for a batch size retries outside the except block, but saves the error to raise later.
# Right answer: the first attempt still holds about 480 MiB at the last failure. The twin fails
# twice, then fits. After https://github.com/pytorch/pytorch/issues/27600
import json
import sys

import torch
from torch import nn

net = nn.Sequential(*(m for _ in range(12) for m in (nn.Linear(256, 256), nn.Tanh()))).cuda()


def step(rows):
    loss = net(torch.empty(rows, 256, device="cuda")).mean()  # allocates
    loss.backward()


step(8)
base = torch.cuda.memory_allocated()
errors, held = [], 0
try:
    for rows in (96 << 10, 48 << 10, 24 << 10):
        held = torch.cuda.memory_allocated() - base
        try:
            step(rows)  # retries
            break
        except torch.OutOfMemoryError as error:
            errors.append(str(error) if sys.argv[1] == "healthy" else error)  # guilty
    else:
        raise RuntimeError("no batch size fits") from errors[-1]
finally:
    print(json.dumps({"bytes": held}))
