"""Tensors that come and go, for a golden log. It lasts long enough for the GPU to be sampled."""

import time

import torch

kept = [torch.empty(size << 18, device="cuda") for size in range(1, 9)]
del kept[::2]
kept.append(torch.empty(1000))
time.sleep(2)
