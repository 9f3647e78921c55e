"""Counts a model's parameters and multiply-accumulates, and splits them at its `backbone`."""

from __future__ import annotations

import contextlib
import importlib
from collections.abc import Iterator
from typing import Any, NamedTuple

from ._calling import torch_call, torch_inference
from ._frameworks import framework_of, loaded_torch
from ._sizes import count_parameters


class _Split(NamedTuple):
    total: float
    backbone: float | None
    per_head: float | None


class Split(_Split):
    """`backbone` and `per_head` are `None` for a model with no backbone."""

    method = ""


def _split(total: int, backbone: int | None, heads: int, unit: float, method: str) -> Split:
    if heads < 1:
        raise ValueError(f"num_branches must be 1 or more, not {heads}")
    if backbone is None:
        split = Split(total / unit, None, None)
    else:
        split = Split(total / unit, backbone / unit, (total - backbone) / heads / unit)
    split.method = method
    return split


def _backbone(model: Any) -> Any:
    # DataParallel and its kin keep the model in `module`.
    for holder in (model, getattr(model, "module", None)):
        backbone = getattr(holder, "backbone", None)
        with contextlib.suppress(ValueError):
            framework_of(backbone)
            return backbone
    return None


def split_parameters(model: Any, num_branches: int) -> Split:
    total, backbone = count_parameters(model), _backbone(model)
    in_backbone = None if backbone is None else count_parameters(backbone)
    return _split(total, in_backbone, num_branches, 1e6, "counted, shared weights once")


@contextlib.contextmanager
def _unfused(torch: Any) -> Iterator[None]:
    """The FLOP counter takes fused attention and recurrent kernels for no work at all."""
    with contextlib.ExitStack() as stack:
        for backend in (torch.backends.mkldnn, torch.backends.cudnn):
            stack.callback(setattr, backend, "enabled", backend.enabled)
            backend.enabled = False
        cuda = torch.backends.cuda
        for kernel in ("flash", "mem_efficient", "cudnn", "math"):
            if switch := getattr(cuda, f"enable_{kernel}_sdp", None):
                stack.callback(switch, getattr(cuda, f"{kernel}_sdp_enabled")())
                switch(kernel == "math")
        if attention := getattr(torch.backends, "mha", None):
            stack.callback(attention.set_fastpath_enabled, attention.get_fastpath_enabled())
            attention.set_fastpath_enabled(False)
        yield


class _Share:
    """The work done inside any module of the backbone: many models call its parts themselves."""

    def __init__(self, counter: Any) -> None:
        self.flops: int | None = None
        self._counter, self._depth, self._entry_flops = counter, 0, 0

    def enter(self, *_: object) -> None:
        if self._depth == 0:
            self._entry_flops = self._counter.get_total_flops()
        self._depth += 1

    def leave(self, *_: object) -> None:
        self._depth -= 1
        if self._depth == 0:
            self.flops = (self.flops or 0) + self._counter.get_total_flops() - self._entry_flops


def split_macs(model: Any, data: Any, num_branches: int) -> Split:
    if framework_of(model) != "torch":
        raise ValueError("MACs come from PyTorch's FLOP counter, so they need a PyTorch model")
    torch, backbone = loaded_torch(), _backbone(model)
    counter = importlib.import_module("torch.utils.flop_counter").FlopCounterMode(display=False)
    call, share = torch_call(model, data), _Share(counter)
    with torch_inference(model), _unfused(torch), contextlib.ExitStack() as hooks:
        # TorchScript runs no hooks.
        parts = list(backbone.modules()) if isinstance(backbone, torch.nn.Module) else []
        if not any(isinstance(part, getattr(torch.jit, "ScriptModule", ())) for part in parts):
            for part in parts:
                hooks.enter_context(part.register_forward_pre_hook(share.enter))
                hooks.enter_context(part.register_forward_hook(share.leave))
        with counter:
            call()
    method = "PyTorch's FLOP counter, at two FLOPs a MAC"
    return _split(counter.get_total_flops(), share.flops, num_branches, 2e9, method)
