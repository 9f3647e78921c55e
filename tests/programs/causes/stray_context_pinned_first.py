# Each rank pins memory before it chooses its GPU, and so makes a context on GPU 0.
import json
import os
import subprocess
import sys
import time

if "RANK" not in os.environ:
    command = [sys.executable, *sys.argv]
    ranks = [subprocess.Popen(command, env=os.environ | {"RANK": str(it)}) for it in range(2)]
    status = max(rank.wait() for rank in ranks)
    print(json.dumps({"bytes": int(os.environ["SIMGPU_CONTEXT_MB"]) << 20}))
    sys.exit(status)

import torch

if sys.argv[1] == "healthy":
    torch.cuda.set_device(int(os.environ["RANK"]))
staging = torch.empty(1 << 20, pin_memory=True)  # guilty
torch.cuda.set_device(int(os.environ["RANK"]))
shard = torch.empty(64 << 20, dtype=torch.uint8, device="cuda")
time.sleep(1)
