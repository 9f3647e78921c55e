"""Small PyTorch jobs, each in a forked child that prints its name and pid, and is then killed.

They need a GPU of 256 MiB.
"""

import copy
import json
import os
import signal
import sys
import threading
import traceback

import torch
from torch import nn
from torch.distributed.fsdp import fully_shard
from torch.testing._internal.distributed.fake_pg import FakeStore

MIB = 1 << 20


class Plant(torch.autograd.Function):
    @staticmethod
    def forward(_, x):
        torch.empty(3, 1000, 1001, dtype=torch.float16, device=x.device)
        return x.clone()

    @staticmethod
    def backward(_, gradient):
        torch.empty(7, MIB, device=gradient.device)
        return gradient


class Mlp(nn.Module):
    def __init__(self):
        super().__init__()
        self.up, self.down, self.is_planted = nn.Linear(64, 256), nn.Linear(256, 64), False

    def forward(self, x):
        return self.down(self.up(Plant.apply(x) if self.is_planted else x).relu())


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("scale", torch.ones(64))
        self.layers = nn.ModuleList(nn.Sequential() for _ in range(4))
        for layer in self.layers:
            layer.add_module("mlp", Mlp())

    def forward(self, x):
        for layer in self.layers:
            x = x + layer(x)
        return x * self.scale


def batch(size=8):
    return torch.ones(size, 64, device="cuda")


def train(model, optimizers, count=3, size=8):
    for _ in range(count):
        loss = nn.MSELoss()(model(batch(size)), batch(size))
        loss.backward()
        for optimizer in optimizers:
            optimizer.step()
        model.zero_grad()


def adam(model):
    return [torch.optim.Adam(model.parameters())]


def planted():
    model = Net().cuda()
    model.layers[2].mlp.is_planted = True
    train(model, adam(model))


def long_and_even():
    model = Net().cuda()
    optimizers = adam(model)
    train(model, optimizers, 40)
    train(model, optimizers, 1, size=2000)
    train(model, optimizers, 40)


def checkpointed(is_on=True):
    model = Net().cuda()
    for layer in model.layers if is_on else []:
        layer.forward = lambda x, mlp=layer.mlp: torch.utils.checkpoint.checkpoint(
            mlp, x, use_reentrant=False
        )
    train(model, adam(model), size=4096)


def not_checkpointed():
    checkpointed(is_on=False)


def kept_graphs(keep=lambda loss: loss):
    model, history = Net().cuda(), []
    for _ in range(60):
        history.append(keep(model(batch(64)).sum()))
    return history


def kept_numbers():
    return kept_graphs(lambda loss: loss.item())


def evaluated_first():
    model = Net().cuda()
    with torch.no_grad():
        for _ in range(5):
            model(batch())
    train(model, adam(model))


def two_optimizers():
    model = Net().cuda()
    train(model, adam(model.layers[:2]) + [torch.optim.Adam(model.layers[2:].parameters())])


def two_kinds_of_optimizer():
    model = Net().cuda()
    train(model, adam(model.layers[:2]) + [torch.optim.SGD(model.layers[2:].parameters())])


def with_closure():
    model = Net().cuda()
    (optimizer,) = adam(model)
    for _ in range(3):
        optimizer.step(lambda: model(batch()).sum().backward())


def stepped_in_backward():
    model = Net().cuda()
    optimizers = {it: torch.optim.Adam([it]) for it in model.parameters()}
    for parameter in optimizers:
        parameter.register_post_accumulate_grad_hook(lambda it: optimizers[it].step())
    train(model, [])


@torch.no_grad()
def called_directly():
    model, x = Net().cuda(), batch()
    return [model.forward(x) for _ in range(3)], x + 1


def served_by_threads():
    model = Net().cuda()
    for _ in range(3):
        thread = threading.Thread(target=torch.no_grad()(lambda: model(batch()).sum()))
        thread.start()
        thread.join()


def resumed():
    model = Net()
    (optimizer,) = adam(model)
    model(batch().cpu()).sum().backward()
    optimizer.step()
    model = Net().cuda()
    (resumed,) = adam(model)
    resumed.load_state_dict(optimizer.state_dict())
    return model, resumed


def averaged():
    model = Net().cuda()
    average = copy.deepcopy(model)
    train(model, adam(model))
    return model, average


def input_with_gradient():
    model, x = Net().cuda().requires_grad_(False), batch().requires_grad_()
    model(x).sum().backward()
    return model, x


def failed_in_first_backward():
    model = Net().cuda()
    model.layers[2].mlp.is_planted = True
    torch.cuda.set_per_process_memory_fraction(28 / 256)
    train(model, adam(model))


def failed_while_moving():
    nn.Sequential(*[nn.Linear(4096, 6400, bias=False) for _ in range(3)]).cuda()


def failed_on_a_full_card():
    """The cache has nearly 2 MiB, in a segment that is for small tensors only."""
    kept = [torch.empty(size, dtype=torch.uint8, device="cuda") for size in (250 * MIB, 1)]
    kept.append(torch.empty(3 * MIB // 2, dtype=torch.uint8, device="cuda"))


def oddly_named():
    model = type("=1+1\033[2J", (Net,), {})().cuda()
    model.add_module("é,\n<b>", nn.Linear(2048, 2048, device="cuda"))
    train(model, adam(model))


def sharded():
    """Rank 0 of two. Each layer is gathered for its own pass."""
    torch.distributed.init_process_group("fake", store=FakeStore(), rank=0, world_size=2)
    model = nn.Sequential(*[nn.Linear(1024, 1024, bias=False) for _ in range(3)]).cuda()
    for module in [*model, model]:
        fully_shard(module, reshard_after_forward=False)
    (optimizer,) = adam(model)
    for _ in range(2):
        model(torch.ones(8, 1024, device="cuda")).sum().backward()
        optimizer.step()
    return model, optimizer, model(torch.ones(8, 1024, device="cuda"))


def dumped(fused=False):
    torch.cuda.memory._record_memory_history(stacks="python")
    model = Net().cuda()
    optimizer = torch.optim.Adam(model.parameters(), fused=fused)
    train(model, [optimizer], size=1024)
    model(batch(1024)).sum().backward()
    optimizer.step()
    torch.cuda.memory._dump_snapshot(f"{'fused' if fused else 'foreach'}.pickle")
    return model, optimizer


def dumped_fused():
    return dumped(fused=True)


# Each optimizer would import this.
torch.optim.SGD([torch.zeros(1)])
for name in sys.argv[1:]:
    if (pid := os.fork()) == 0:
        print(json.dumps([name, os.getpid()]), flush=True)
        try:
            kept = globals()[name]()
        except torch.OutOfMemoryError:
            pass
        except BaseException:
            traceback.print_exc()
        os.kill(os.getpid(), signal.SIGKILL)
    os.waitpid(pid, 0)
