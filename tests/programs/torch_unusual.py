"""Unusual tensors and modules. It prints all that it could notice of a recorder."""

import copy
import gc
import sys
import weakref

import torch
from torch import nn
from torch._dynamo.utils import counters
from torch._subclasses import FakeTensorMode
from torch.testing._internal.two_tensor import TwoTensor

torch.manual_seed(1)


def step(model, x, optimizer_class=torch.optim.SGD):
    optimizer = optimizer_class(model.parameters(), lr=0.1)
    for _ in range(2):
        loss = model(x).sum()
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    return loss


class Marked(torch.Tensor):
    pass


class Watchful(nn.Linear):
    """Its methods would run if the recorder used it as Python code does."""

    def __hash__(self):
        return id(self)

    def __eq__(self, other):
        return self is other

    def __getattribute__(self, name):
        return super().__getattribute__(name)


print(step(nn.Embedding(9, 4, sparse=True), torch.arange(3), torch.optim.SparseAdam))
sparse = nn.Parameter(torch.eye(4).to_sparse())
torch.sparse.mm(sparse, torch.ones(4, 2)).sum().backward()
print(sparse.grad)
print(step(nn.Linear(4, 4, device="meta"), torch.ones(2, 4, device="meta")))
with FakeTensorMode():
    print(step(nn.Linear(4, 4), torch.ones(2, 4)).shape)
print(step(nn.Linear(4, 4), torch.ones(2, 4).as_subclass(Marked)))
wrapped = nn.Linear(4, 4, bias=False)
wrapped.weight = nn.Parameter(TwoTensor(torch.ones(4, 4), torch.ones(4, 4)))
print(step(wrapped, torch.ones(2, 4)))
print(step(nn.LazyLinear(3), torch.ones(2, 4)))
print(torch.func.vmap(torch.func.grad(lambda x: (x * x).sum()))(torch.ones(2, 3)))
print(
    torch.nested.nested_tensor([torch.ones(2, 4)], layout=torch.jagged, requires_grad=True)
    .sin()
    .dim()
)
with torch.inference_mode():
    print(nn.Linear(4, 1)(torch.ones(4)))

lazy = nn.Linear(4, 4)
lazy.register_buffer("copy", torch.ones(4)._lazy_clone())
lazy(torch.ones(4))
print("still shared:", torch._C._is_cow_tensor(lazy.copy))

compiled = torch.compile(
    nn.Sequential(nn.Linear(4, 8), nn.ReLU(), nn.Linear(8, 1)), backend="aot_eager"
)
print(step(compiled, torch.ones(2, 4)), step(compiled, torch.ones(2, 4)))
print({name: dict(counters[name]) for name in ("frames", "stats", "graph_break")})

model, calls = nn.Sequential(Watchful(4, 4), nn.BatchNorm1d(4)), []
gc.collect()
gc.disable()
sys.setprofile(lambda frame, event, _: event == "call" and calls.append(frame.f_code.co_name))
step(copy.deepcopy(model).double(), torch.ones(2, 4).double(), torch.optim.Adam)
sys.setprofile(None)
print(calls, gc.isenabled())
model(torch.ones(2, 4))
print(
    [name for it in model.modules() for name, value in vars(it).items() if "hook" in name and value]
)
alive = weakref.ref(model)
del model
print("freed at once:", alive() is None)
