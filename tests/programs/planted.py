"""planted.py DEVICE leak|clean: weights from a thread pool, a transient, and perhaps a leak."""

import concurrent.futures
import functools
import sys

import nvtx
import torch

device, leaks = sys.argv[1], sys.argv[2] == "leak"
make_weight = functools.partial(torch.zeros, 1024, device=device)
with torch.cuda.nvtx.range("load"), concurrent.futures.ThreadPoolExecutor(2) as pool:
    weights = list(pool.map(make_weight, [1024] * 12))  # weights

history, recent = [], []
batch = torch.ones(128, 1024, device=device)
with nvtx.annotate("train"):
    for step in range(40):
        with torch.cuda.nvtx.range("step"):
            hidden = batch
            for weight in weights[:2]:
                hidden = hidden @ weight
            recent = [*recent[-5:], hidden + 1]
            if leaks:
                history.append(hidden.clone())  # leak
            if step == 30:
                with nvtx.annotate("spike", domain="mine"):
                    torch.cat([batch] * 256)  # transient
history.clear()
