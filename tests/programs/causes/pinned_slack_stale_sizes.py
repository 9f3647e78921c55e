# A curriculum doubles the batch at each stage. No size is rounded, but the pinned blocks of earlier
# stages stay cached and are never used again. Right answer: 180 MiB pinned by the guilty line for
# 96 MiB of tensors; 84 MiB is cache. The twin empties the host cache between stages.
import collections
import json
import sys
import time

import torch

queue = collections.deque()
for tokens in (1024, 2048, 4096, 8192):
    queue.clear()
    torch.cuda.synchronize()
    if sys.argv[1] == "healthy":
        torch._C._host_emptyCache()
    for _ in range(6):
        if len(queue) == 3:
            queue.popleft().cuda()
        queue.append(torch.empty(tokens, 1024).pin_memory())  # guilty
        time.sleep(0.03)
pinned = torch.cuda.host_memory_stats()["allocated_bytes.current"]
print(json.dumps({"bytes": pinned - sum(batch.nbytes for batch in queue)}))
