# A forward hook records features for each request, and nothing clears them. Requests vary in size.
# Right answer: the guilty line grows to about 200 MiB; the model's own tensors come and go.
# After https://github.com/Mikubill/sketch2img/issues/7
import json
import random
import sys
import time

import torch
from torch import nn

healthy = sys.argv[1] == "healthy"
features = []


def record(module, inputs, output):
    features.append(output.half())  # guilty


net = nn.Sequential(nn.Linear(512, 2048), nn.GELU(), nn.Linear(2048, 512)).cuda().eval()
net[1].register_forward_hook(record)
random.seed(1)
with torch.inference_mode():
    for _ in range(100):
        net(torch.empty(random.randrange(128, 896), 512, device="cuda"))
        features[-1].mean()
        if healthy:
            features.clear()
        time.sleep(0.015)
print(json.dumps({"bytes": sum(feature.nbytes for feature in features)}))
