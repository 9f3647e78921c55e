"""Carries the values of small tensors between ranks, which agree on sizes and objects that way."""

from __future__ import annotations

import datetime
import functools
import os
import pickle
import uuid
from collections import Counter
from typing import Any, Callable

import torch
from torch import Tensor

from . import values
from .call import Call, on_gpu

# More would make every rank wait at every bucket of gradients.
MOST_FLOATS = 64
# By the numbers of `ReduceOp`: the sum, the mean, the product, the least and the greatest.
_REDUCTIONS: list[Callable[[Tensor, int], Tensor]] = [
    torch.sum,
    torch.mean,
    torch.prod,
    torch.amin,
    torch.amax,
]

_Part = tuple[Tensor, "str | None"]
_message_counts: Counter[tuple[Any, ...]] = Counter()


@functools.cache
def _store() -> Any:
    store = torch.distributed.FileStore(os.environ["MEMHOOK_FIT_STORE"], -1)  # type: ignore[attr-defined]
    store.set_timeout(datetime.timedelta(minutes=30))
    # One command may launch several jobs. The ranks of each agree on a name in their own store.
    theirs = torch.distributed.distributed_c10d._get_default_store()
    name = theirs.compare_set("memhook_fit", "", uuid.uuid4().hex).decode()
    return torch.distributed.PrefixStore(name, store)  # type: ignore[attr-defined]


class _Round:
    """One message from each rank that has something to say."""

    def __init__(self, group: Any, *channel: Any) -> None:
        self.rank, self.size = group.rank(), group.size()
        self.channel = (group.group_name, *channel)
        _message_counts[self.channel] += 1
        self.number = _message_counts[self.channel]

    def say(self, tensors: list[Tensor]) -> None:
        parts = [(values.read(it).clone(), values.origin(it)) for it in tensors]
        _store().set(repr((self.channel, self.number, self.rank)), pickle.dumps(parts))

    def hear(self, rank: int) -> list[_Part]:
        parts: list[_Part] = pickle.loads(_store().get(repr((self.channel, self.number, rank))))
        return parts

    def from_all(self, tensor: Tensor) -> list[_Part]:
        self.say([tensor])
        return [self.hear(rank)[0] for rank in range(self.size)]


def _is_carried(tensors: list[Tensor]) -> bool:
    """Every rank must decide alike, so only sizes count."""
    limits = (MOST_FLOATS if values.is_float(it) else values.MOST_INTEGERS for it in tensors)
    return all(tensor.numel() <= limit for tensor, limit in zip(tensors, limits))


def _joined(parts: list[_Part]) -> _Part:
    origin = next((origin for _, origin in parts if origin), None)
    return torch.stack([tensor for tensor, _ in parts]), origin


def _received(call: Call, targets: list[Tensor], sources: list[Tensor]) -> list[_Part] | None:
    """What goes in each target."""
    name, group = call.operator.name, torch.distributed.ProcessGroup.unbox(call["process_group"])
    if name in ("send", "recv_"):
        ends = (group.rank(), call["dst"]) if name == "send" else (call["src"], group.rank())
        pair = _Round(group, ends)
        if name == "send":
            pair.say(targets)
        return pair.hear(ends[0])
    everyone = _Round(group)
    if name == "barrier":
        everyone.from_all(targets[0])
    elif name in ("allreduce_", "reduce_") and call["reduce_op"].op() < len(_REDUCTIONS):
        stacked, origin = _joined(everyone.from_all(targets[0]))
        return [(_REDUCTIONS[call["reduce_op"].op()](stacked, 0), origin)]
    elif name in ("allgather_", "gather_"):
        return everyone.from_all(sources[0])
    elif name == "_allgather_base_":
        return [_joined(everyone.from_all(sources[0]))]
    elif name in ("broadcast_", "scatter_"):
        if everyone.rank == call["root_rank"]:
            everyone.say(sources or targets)
        return everyone.hear(call["root_rank"])[everyone.rank if name == "scatter_" else 0 :]
    return None


def follow(call: Call) -> Any:
    result = call.run()
    first, *rest = call.arguments.values()
    targets, sources = list(on_gpu(first)), list(on_gpu(rest))
    parts = _received(call, targets, sources) if _is_carried(targets + sources) else None
    for target, (tensor, origin) in zip(targets, parts or []):
        values.write(target, tensor.view(target.shape), origin)
    for target in targets[len(parts or []) :]:
        values.forget(target)
    return result
