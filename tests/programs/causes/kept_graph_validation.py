# After some healthy training, validation runs without no_grad and collects its small predictions,
# each of which carries its graph. Right answer: 9 MiB of activations outlive each of 24 batches.
import json
import sys

import torch
from torch import nn

layers = [nn.Linear(256, 1024), nn.ReLU(), nn.Linear(1024, 1024), nn.ReLU(), nn.Linear(1024, 2)]
net = nn.Sequential(*layers).cuda()
optimizer = torch.optim.Adam(net.parameters())


def predict():
    return net(torch.empty(1024, 256, device="cuda"))  # allocates


for _ in range(6):
    predict().square().mean().backward()
    optimizer.step()
    optimizer.zero_grad()

net.eval()
before = torch.cuda.memory_allocated()
predictions = []
with torch.set_grad_enabled(sys.argv[1] == "buggy"):
    for _ in range(24):
        predictions.append(predict())  # guilty
grown = torch.cuda.memory_allocated() - before
print(json.dumps({"bytes": grown - sum(prediction.nbytes for prediction in predictions)}))
