# Adam makes its state at the first step, inside the segment that the step's logits just left, so
# the next step's logits have nowhere to go. Right answer: fragmentation; the guilty line's 32 MiB
# pin a 320 MiB segment. The twin sets max_split_size_mb.
# After https://github.com/pytorch/pytorch/issues/35901
import json
import os
import sys

if sys.argv[1] == "healthy":
    os.environ["PYTORCH_CUDA_ALLOC_CONF"] = "max_split_size_mb:128"

import torch

head = torch.nn.Linear(256, 16384, bias=False).cuda()
optimizer = torch.optim.Adam(head.parameters())
unusable = 0
try:
    for _ in range(4):
        head(torch.empty(64, 256, device="cuda")).mean().backward()
        with torch.no_grad():
            head(torch.empty(5120, 256, device="cuda")).argmax(1)
        optimizer.step()  # guilty
        optimizer.zero_grad()
except torch.OutOfMemoryError:
    unusable = torch.cuda.memory_reserved() - torch.cuda.memory_allocated()
    raise
finally:
    print(json.dumps({"bytes": unusable}))
