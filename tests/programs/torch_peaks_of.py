"""Runs a script, then prints PyTorch's own peaks."""

import json
import runpy
import sys

import torch

sys.argv.pop(0)
runpy.run_path(sys.argv[0])
print(json.dumps([[torch.cuda.max_memory_reserved(), torch.cuda.max_memory_allocated()]]))
