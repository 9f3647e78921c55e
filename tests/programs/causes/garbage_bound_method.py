# Each step's tensor hangs off an object that keeps one of its own bound methods, which is a cycle.
import json
import sys
import time

import torch


class Step:
    def __init__(self):
        self.buffer = torch.empty(1 << 20, device="cuda")  # allocates
        self.notes = [[] for _ in range(8)]
        self.on_done = None if sys.argv[1] == "healthy" else self.finish  # guilty

    def finish(self):
        return self.buffer.numel()


for _ in range(1500):
    Step().finish()
    time.sleep(0.002)
print(json.dumps({"bytes": torch.cuda.max_memory_allocated()}))
