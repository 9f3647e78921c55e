"""Makes each record that only findings need: a census, a context, threads and pinned tensors."""

import threading
import time

import torch

staging = [torch.empty(33 << 20, dtype=torch.uint8, pin_memory=True) for _ in range(2)]
history = [torch.empty(8 << 20, dtype=torch.uint8, device="cuda") for _ in range(3)]
worker = threading.Thread(target=time.sleep, args=[1])
worker.start()
worker.join()
