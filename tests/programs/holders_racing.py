"""Takes censuses while another thread frees a graph without the GIL. Prints the children's ids."""

import os
import threading
import time

import torch
from holders_common import DEVICE, block, fail


def train(is_ready):
    leaf = torch.ones(1 << 14, device=DEVICE, requires_grad=True)
    while True:
        value = leaf
        for _ in range(300):
            value = value.sin()
        is_ready.set()
        value.sum().backward()


children = []
for delay_ms in range(3):
    if (pid := os.fork()) == 0:
        kept = [block(4), block(4)]
        is_ready = threading.Event()
        threading.Thread(target=train, args=(is_ready,), daemon=True).start()
        for _ in range(3):
            is_ready.clear()
            is_ready.wait()
            time.sleep(delay_ms / 1000)
            fail()
        os._exit(0)
    assert os.waitpid(pid, 0)[1] == 0
    children.append(pid)
print(children)
