"""Puts a function of ours just above PyTorch's CUDA kernels. The kernel still runs, and allocates
what it would; `following` then works out what it would have computed.

A dispatch mode would be simpler, but under one PyTorch takes other paths and allocates otherwise.
"""

from __future__ import annotations

import functools
import re
from typing import Any, Callable

import torch

from . import collectives, following, notes
from .call import Call, Operator

# These leave contents as they are, or compute what no twin is kept of.
_LEFT_ALONE = re.compile(
    r"::(_foreach|_fused|as_strided|view|_reshape_alias|unfold|set_|resize|empty|record_stream|is_)"
    r"|mm|conv|attention|_norm|backward|cudnn|rnn|pool|loss|upsample|linalg|fft|nested|sparse"
)
# PyTorch passes these a number wrapped as a tensor on the GPU, which it cannot hand to Python.
_UNREACHABLE = {"aten::pow.Tensor_Tensor_out", "aten::isin.Tensor_Tensor_out"}
_BACKEND_SELECT = torch._C.DispatchKey.BackendSelect
_CUDA = torch._C.DispatchKey.CUDA
# The registrations last as long as these.
_libraries: dict[str, Any] = {}


def _kernel(name: str, follow: Callable[[Call], Any]) -> Callable[..., Any]:
    describe = functools.cache(lambda: Operator(name))

    def kernel(keys: torch._C.DispatchKeySet, /, *args: Any, **kwargs: Any) -> Any:
        keys = keys.remove(_BACKEND_SELECT)
        if keys.highestPriorityTypeId() != _CUDA:
            return describe().run(keys, args, kwargs)
        with torch._C.DisableTorchFunction():
            return follow(Call(describe(), keys, args, kwargs))

    return kernel


def install() -> None:
    registered = torch._C._dispatch_get_registrations_for_dispatch_key
    # Factories have a kernel there already. They fill their result through other operators.
    names = {*registered("CUDA"), "aten::copy_"} - set(registered("BackendSelect"))
    for name in names - _UNREACHABLE:
        namespace = name.partition("::")[0]
        if namespace == "c10d":
            follow = collectives.follow
        elif namespace == "aten" and not _LEFT_ALONE.search(name):
            follow = following.follow
        else:
            continue
        if namespace not in _libraries:
            _libraries[namespace] = torch.library.Library(namespace, "IMPL")  # type: ignore[no-untyped-call]
        _libraries[namespace].m.impl(name, "BackendSelect", _kernel(name, follow), True)
    notes.write("following")
