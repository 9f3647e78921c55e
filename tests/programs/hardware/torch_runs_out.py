"""torch_runs_out.py fatal|retry: asks for more than the GPU has left.

In `fatal` a tensor is in the way. In `retry` only PyTorch's cache is, which it then empties.
"""

import sys

import torch
from cuda_libraries import MIB, OUT_OF_MEMORY, print_result

# PyTorch rounds large requests to this, so it will ask the driver for exactly these amounts.
SEGMENT_BYTES = 2 * MIB

free_segments = torch.cuda.mem_get_info()[0] // SEGMENT_BYTES
held_bytes, asked_bytes = (free_segments * tenths // 10 * SEGMENT_BYTES for tenths in (5, 7))
held = torch.empty(held_bytes, dtype=torch.uint8, device="cuda")
if sys.argv[1] == "retry":
    del held
try:
    torch.empty(asked_bytes, dtype=torch.uint8, device="cuda")
    status = 0
except torch.cuda.OutOfMemoryError:
    status = OUT_OF_MEMORY
counts = torch.cuda.memory_stats()
print_result(
    held_bytes=held_bytes,
    asked_bytes=asked_bytes,
    errors=counts["num_ooms"],
    retries=counts["num_alloc_retries"],
)
sys.exit(status)
