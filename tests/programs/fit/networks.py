"""Two steps of a network whose work goes through one of NVIDIA's libraries."""

import sys

import counters  # noqa: F401
import torch
from torch import nn


def recurrent():
    layer = nn.LSTM(64, 128, 2, dropout=0.1, bidirectional=True, proj_size=32).cuda()
    return layer, lambda: layer(torch.randn(50, 8, 64, device="cuda"))[0].sum()


def attention():
    layer = nn.TransformerEncoderLayer(256, 4, batch_first=True).to("cuda", torch.half)
    return layer, lambda: layer(torch.randn(8, 512, 256, device="cuda").half()).sum()


def spectrum():
    layer = nn.Linear(256, 256).cuda()
    return layer, lambda: torch.fft.rfft(layer(torch.randn(8, 256, device="cuda"))).abs().sum()


def resnet():
    from torchvision.models import resnet50

    network, labels = resnet50().cuda(), torch.randint(1000, (16,)).cuda()
    images = torch.randn(16, 3, 224, 224)
    return network, lambda: nn.functional.cross_entropy(network(images.cuda()), labels)


torch.backends.cudnn.benchmark = "benchmark" in sys.argv
model, loss = globals()[sys.argv[1]]()
optimizer = torch.optim.SGD(model.parameters(), 0.1, momentum=0.9)
for _ in range(2):
    loss().backward()
    nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    optimizer.step()
    optimizer.zero_grad()
