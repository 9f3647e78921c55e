# A sweep builds a CPU model for each trial. Its hook closes over the model, and the collector is
# off for speed, so no model is freed. Right answer: 128 MiB of weights that nothing can reach.
# After https://github.com/pytorch/pytorch/issues/46386
import gc
import json
import sys
import time
import weakref

import torch

weights = []


class Probe(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(1024, 2048, bias=False)  # allocates
        owner = weakref.proxy(self) if sys.argv[1] == "healthy" else self
        self.layer.register_forward_hook(lambda *call: owner.note(call[2]))  # guilty
        weights.append(weakref.ref(self.layer.weight))

    def note(self, output):
        self.score = float(output.mean())


torch.set_num_threads(1)
gc.disable()
for _ in range(16):
    probe = Probe()
    with torch.no_grad():
        probe.layer(torch.ones(8, 1024))
    del probe
    time.sleep(0.1)
print(json.dumps({"bytes": sum(weight().nbytes for weight in weights if weight() is not None)}))
