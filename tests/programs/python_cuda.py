"""The package with PyTorch on the second of several GPUs."""

import json

import memhook
import torch

MIB = 1 << 20


def block(mib):
    return torch.empty(mib * MIB, dtype=torch.uint8, device="cuda:1")


class Transient(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.empty(MIB))

    def forward(self, data):
        assert data.device == self.weight.device
        block(512)


torch.cuda.set_device(1)
with memhook.region("outer") as outer:
    block(200)
    with memhook.region("inner") as inner:
        kept = block(20)
        block(60)

graph = torch.cuda.CUDAGraph()
with torch.cuda.graph(graph), memhook.region("captured"):
    kept[:4].clone()
del graph

model = Transient().to("cuda:1")
result = memhook.profile_memory(model, torch.empty(128))

runs = []
for mib in (100, 300):
    torch.cuda.empty_cache()
    with memhook.run_stats() as run:
        scratch = block(mib)
        free_bytes, total_bytes = torch.cuda.mem_get_info()
        reserved_bytes = torch.cuda.memory_reserved()
        del scratch
        torch.cuda.empty_cache()
    runs.append(run)
summary = memhook.profile_helper(runs, model, None, "cuda")

profiler = memhook.Profiler()
profiler.start()
scratch = block(400)
use = profiler.end(subtract_baseline=True)

printed = {
    "regions": [outer.as_dict(), inner.as_dict()],
    "result": result,
    "summary": summary,
    "references": [free_bytes, total_bytes - free_bytes, reserved_bytes],
    "sampled": [use.peak_mib, use.device, profiler.gpus["cuda:1"] is use],
    "contexts": [torch._C._cuda_hasPrimaryContext(gpu) for gpu in range(2)],
}
print(json.dumps(printed))
