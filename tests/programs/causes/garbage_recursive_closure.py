# A recursive inner function captures itself and the batch, so each batch waits for the collector.
# Right answer: one 6 MiB batch is needed at a time; the rest of the peak is dead batches.
# After https://github.com/pytorch/pytorch/pull/20397
import json
import sys
import time

import torch


def flatten(batch):
    leaves = []

    def visit(node):  # guilty
        if isinstance(node, dict):
            for child in node.values():
                visit(child)
        else:
            leaves.append(node)

    visit(batch)
    if sys.argv[1] == "healthy":
        visit = None
    return leaves


def load():
    return {side: {"image": torch.empty(3, 512, 512, device="cuda")} for side in "lr"}  # allocates


for _ in range(600):
    needed = sum(leaf.nbytes for leaf in flatten(load()))
    time.sleep(0.004)
print(json.dumps({"bytes": torch.cuda.max_memory_allocated() - needed}))
