"""Each way in which PyTorch's own objects hold a tensor."""

import torch
import torch._dynamo  # Or several scenes would each import it.
from holders_common import DEVICE, KIB, NO_OBJECT, block, census, play
from torch import nn
from torch.utils.checkpoint import checkpoint


def floats(kib, **options):
    return torch.ones(kib * KIB // 4, device=DEVICE, **options)


def size(*tensors):
    """Of their blocks, each counted once. The GPU's allocator rounds up."""
    sizes = {it.untyped_storage().data_ptr(): it.untyped_storage().nbytes() for it in tensors}
    unit = 512 if DEVICE == "cuda" else 1
    return sum(-(-each // unit) * unit for each in sizes.values())


def network():
    layers = [nn.Linear(128, 128), nn.BatchNorm1d(128), nn.Tanh()]
    return nn.Sequential(nn.Sequential(nn.Sequential(*layers)), nn.Linear(128, 128)).to(DEVICE)


class Saving(torch.autograd.Function):
    @staticmethod
    def forward(ctx, value):
        ctx.save_for_backward(floats(2), floats(4))
        ctx.note = floats(8)
        return value + 1


def views():
    global corner, detached, storage
    corner = block(64)[3:5]
    detached = floats(8, requires_grad=True).exp().detach()
    storage = block(2).untyped_storage()
    census()
    return {"__main__.corner": 64 * KIB, "__main__.detached": 8 * KIB, "__main__.storage": 2 * KIB}


def array():
    global arrays
    arrays = [(step, block(4).numpy()[1:]) for step in range(3)]
    census()
    return {"__main__.arrays[*][*]": 12 * KIB}


def gradient():
    global leaf, output
    leaf = floats(4, requires_grad=True)
    leaf.sum().backward()
    leaf.extra = block(1)
    output = leaf + leaf
    census()
    return {
        "__main__.leaf": 4 * KIB,
        "__main__.leaf.grad": 4 * KIB,
        "__main__.leaf.extra": KIB,
        "__main__.output": 4 * KIB,
    }


def model():
    global optimizer, net
    optimizer, net = None, network()
    optimizer = torch.optim.SGD(net.parameters(), momentum=0.9)
    net(floats(4).view(8, 128)).sum().backward()
    optimizer.step()
    census()
    return {
        "__main__.net.parameters()": size(*net.parameters()),
        "__main__.net.parameters().grad": size(*(it.grad for it in net.parameters())),
        "__main__.net.buffers()": size(*net.buffers()),
        "__main__.optimizer.state[*]['momentum_buffer']": size(*net.parameters()),
    }


def graph():
    """The same loss is made again, to see what autograd saves for it."""

    def loss():
        hidden = net(floats(4).view(8, 128))
        hidden[:, :64].mul_(hidden[:, 64:].exp())
        chosen = torch.arange(8, device=DEVICE)
        return nn.functional.layer_norm(hidden[chosen], [128]).softmax(1).square().sum()

    global net, losses
    net = network()
    losses = [loss() for _ in range(3)]
    census()
    saved, state = [], [*net.parameters(), *net.buffers()]
    with torch.autograd.graph.saved_tensors_hooks(saved.append, print):
        loss()
    return {
        "__main__.net.parameters()": size(*net.parameters()),
        "__main__.net.buffers()": size(*net.buffers()),
        "__main__.losses[*]": size(*losses) + 3 * (size(*saved, *state) - size(*state)),
    }


def spent_graph():
    """The backward pass has freed what was saved, and its addresses are in use again."""
    global leaf, loss, later
    leaf = floats(4, requires_grad=True)
    loss = leaf.exp().sin().sum()
    loss.backward()
    later = [floats(4) for _ in range(4)]
    census()
    return {
        "__main__.leaf": 4 * KIB,
        "__main__.leaf.grad": 4 * KIB,
        "__main__.loss": size(loss),
        "__main__.later[*]": 16 * KIB,
    }


def custom_graphs():
    global leaf, custom, packed, checkpointed, node
    leaf = floats(1, requires_grad=True)
    custom = Saving.apply(leaf)
    with torch.autograd.graph.saved_tensors_hooks(lambda it: [it.repeat(32)], print):
        packed = (leaf + leaf).sin()
    options = {"use_reentrant": False, "preserve_rng_state": False}
    checkpointed = checkpoint(lambda it: it.exp().sin(), leaf.repeat(16), **options)
    node = leaf.repeat(64).sin().grad_fn
    census()
    return {
        "__main__.leaf": KIB,
        "__main__.custom": (1 + 14) * KIB,
        "__main__.packed": (1 + 32) * KIB,
        "__main__.checkpointed": (16 + 16) * KIB,
        "__main__.node": 64 * KIB,
    }


def bury(*tensors):
    cycle = [*tensors]
    cycle.append(cycle)


def dead_graph():
    bury(Saving.apply(floats(1, requires_grad=True).exp()))
    census()
    return {"garbage": 17 * KIB}


def shared_with_garbage():
    """Dead cycles refer to these too, but collecting them would free none."""
    global view, output
    base, saved = block(1), floats(2, requires_grad=True)
    view, output = base[1:], saved.sin()
    native = block(4)
    _capsule = torch.utils.dlpack.to_dlpack(native.detach())
    bury(base, saved, native)
    del base, saved, native
    census()
    return {"__main__.view": KIB, "__main__.output": 4 * KIB, NO_OBJECT: 4 * KIB}


def failure_in_backward():
    """On a GPU the error comes from another thread than the one that raises it."""
    global leaf, loss
    leaf = floats(4, requires_grad=True)
    loss = leaf.exp()[:1].expand(1 << 45)[:1].sum()
    expected = {"__main__.leaf": 4 * KIB, "__main__.loss": size(loss) + 4 * KIB}
    seed = torch.ones_like(loss)
    census(lambda: loss.backward(seed))
    return expected | {"failure_in_backward() local seed": size(seed)}


play(globals())
