"""Jobs that run out of memory on a GPU of 512 MiB, each for the reason that its name gives."""

import subprocess
import sys
import time

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint


def model(width, depth):
    layers = [nn.Sequential(nn.Linear(width, width), nn.Tanh()) for _ in range(depth)]
    return nn.Sequential(*layers).cuda()


def train(net, row_counts, forward=None):
    optimizer = torch.optim.AdamW(net.parameters())
    for count in row_counts:
        rows = torch.empty(count, net[0][0].in_features, device="cuda")
        (forward or net)(rows).mean().backward()
        optimizer.step()
        optimizer.zero_grad()


def hold(mib):
    return torch.empty(mib << 20, dtype=torch.uint8, device="cuda")


def activations():
    train(model(256, 24), [8, 32 << 10])


def activations_with_checkpointing():
    net = model(256, 24)

    def forward(rows):
        for layer in net:
            rows = checkpoint(layer, rows, use_reentrant=False)
        return rows

    train(net, [8, 32 << 10], forward)


def first_step_through_separate_modules():
    net = model(256, 24)

    def forward(rows):
        for layer in net:
            rows = layer(rows)
        return rows

    train(net, [32 << 10], forward)


def optimizer_state():
    train(model(2048, 10), [8])


def evaluation():
    net = model(256, 24)
    net(torch.empty(32 << 10, 256, device="cuda"))


def weights():
    model(2048, 40)


def scattered_blocks():
    blocks = [hold(4) for _ in range(120)]
    kept = blocks[::4]
    del blocks
    return kept, hold(200)


def other_process():
    other = subprocess.Popen([sys.executable, __file__, "neighbour"], stdout=subprocess.PIPE)
    try:
        other.stdout.readline()
        own = hold(100)
        time.sleep(0.5)
        return own, hold(150)
    finally:
        other.terminate()
        other.wait()


def neighbour():
    block = hold(300)
    print(block.nbytes, flush=True)
    time.sleep(120)


globals()[sys.argv[1]]()
