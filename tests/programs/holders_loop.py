"""A job that never fails and has no census at exit. Arguments: the device, and the kind of job."""

import os
import sys
import threading
import time

import torch
from holders_common import DEVICE, block

SECONDS = 2


class Step:
    def __init__(self, is_cyclic):
        self.buffer = block(256)
        self.callback = self.finish if is_cyclic else None

    def finish(self):
        pass


def rounds():
    start = time.monotonic()
    while time.monotonic() < start + SECONDS:
        yield
        time.sleep(0.002)


def cyclic():
    # Garbage takes a search of all objects, which a run must be long enough to afford.
    time.sleep(3)
    for _ in rounds():
        Step(is_cyclic=True)


def healthy():
    for _ in rounds():
        Step(is_cyclic=False)


def leaking():
    history = []
    for _ in rounds():
        history.append(block(256))


def threaded():
    thread = threading.Thread(target=leaking)
    thread.start()
    thread.join()


def training():
    layers = [it for _ in range(16) for it in (torch.nn.Linear(64, 64), torch.nn.Tanh())]
    model = torch.nn.Sequential(*layers).to(DEVICE)
    for _ in rounds():
        model(torch.ones(8192, 64, device=DEVICE)).sum().backward()


globals()[sys.argv[2]]()
os._exit(0)
