# A single process asks each of three GPUs for its free memory, and then works on the freest.
# Right answer: the guilty line leaves a 300 MiB context on each of the other two, 600 MiB in all.
# The twin asks NVML, which makes no context.
import ctypes
import json
import sys
import time

import torch

nvml = ctypes.CDLL("libnvidia-ml.so.1")
nvml.nvmlInit_v2()


def free_and_used(index):
    handle, memory = ctypes.c_void_p(), (ctypes.c_ulonglong * 3)()
    nvml.nvmlDeviceGetHandleByIndex_v2(index, ctypes.byref(handle))
    nvml.nvmlDeviceGetMemoryInfo(handle, memory)
    return memory[1], memory[2]


devices = range(torch.cuda.device_count())
if sys.argv[1] == "healthy":
    free = [free_and_used(index)[0] for index in devices]
else:
    free = [torch.cuda.mem_get_info(index)[0] for index in devices]  # guilty
chosen = max(devices, key=lambda index: (free[index], index))
torch.cuda.set_device(chosen)
net = torch.nn.Linear(2048, 2048, device="cuda")
with torch.no_grad():
    for _ in range(40):
        net(torch.empty(512, 2048, device="cuda"))
        time.sleep(0.06)
print(json.dumps({"bytes": sum(free_and_used(index)[1] for index in devices if index != chosen)}))
