# A loader's worker hands over each batch in shared memory, and the loop keeps them all.
import json
import sys
import time

import torch

seen = []
tiles = torch.ones(1, 1 << 18).expand(240, -1)
for batch in torch.utils.data.DataLoader(tiles, batch_size=4, num_workers=1):  # allocates
    seen.append(batch.sum() if sys.argv[1] == "healthy" else batch)  # guilty
    time.sleep(0.01)
with open("/proc/self/maps") as maps:
    spans = [line.split()[0].split("-") for line in maps if "/torch_" in line]
print(json.dumps({"bytes": sum(int(end, 16) - int(start, 16) for start, end in spans)}))
