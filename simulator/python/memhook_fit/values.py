"""What the tensors on the GPU would hold, as far as that is known.

Small storages have a twin on the host. Any other holds a stand-in in every element: 1, which is a
finite loss, a harmless norm and a mask that keeps everything.
"""

from __future__ import annotations

import weakref
from dataclasses import dataclass

import torch
from torch import Tensor

# Masks, indices and token ids decide a job's path. Few floats do.
MOST_INTEGERS = 1 << 22
MOST_FLOATS = 1 << 16
# The origin of a value that a kernel was to compute, unless a choice such as `topk` made it.
UNCOMPUTED = "kernel"


@dataclass
class _Contents:
    twin: torch.UntypedStorage | None = None
    everywhere: bool = True
    # None for what a real run would have.
    origin: str | None = UNCOMPUTED


_UNKNOWN = _Contents()
# By address. A Python object for a storage would keep autograd from adding to it in place.
_by_storage: dict[int, _Contents] = {}
_address_of = torch._C._storage_id  # type: ignore[attr-defined]


def is_float(tensor: Tensor) -> bool:
    return bool(tensor.is_floating_point() or tensor.is_complex())


def is_small(tensor: Tensor) -> bool:
    return bool(tensor.numel() <= (MOST_FLOATS if is_float(tensor) else MOST_INTEGERS))


def _contents(tensor: Tensor) -> _Contents:
    return _by_storage.get(_address_of(tensor), _UNKNOWN)


def _keep(tensor: Tensor, contents: _Contents) -> None:
    address = _address_of(tensor)
    if address not in _by_storage:
        weakref.finalize(tensor.untyped_storage(), _by_storage.pop, address).atexit = False
    _by_storage[address] = contents


def _view(twin: torch.UntypedStorage, tensor: Tensor) -> Tensor:
    view = torch.empty(0, dtype=tensor.dtype, device="cpu")
    return view.set_(twin, tensor.storage_offset(), tensor.shape, tensor.stride())


def origin(tensor: Tensor) -> str | None:
    return _contents(tensor).origin if tensor.numel() else None


def is_followed(tensor: Tensor) -> bool:
    return _contents(tensor) is not _UNKNOWN


def has_twin(tensor: Tensor) -> bool:
    return _contents(tensor).twin is not None


def read(tensor: Tensor) -> Tensor:
    """On the host. It shares memory with the twin, and takes none if there is no twin."""
    contents = _contents(tensor)
    if contents.twin is not None:
        return _view(contents.twin, tensor)
    return torch.full((), contents.everywhere, dtype=tensor.dtype, device="cpu").expand(
        tensor.shape
    )


def write(tensor: Tensor, values: Tensor, values_origin: str | None) -> None:
    storage_bytes = tensor.untyped_storage().nbytes()
    before = _contents(tensor)
    if storage_bytes > tensor.numel() * tensor.element_size():
        values_origin = values_origin or before.origin
    is_doubtful = values_origin and is_float(tensor)
    if storage_bytes > MOST_INTEGERS * 8 or (is_doubtful and not values.isfinite().all()):
        return forget(tensor)
    twin = before.twin
    if twin is None or twin.nbytes() < storage_bytes:
        twin = torch.zeros(storage_bytes, dtype=torch.uint8, device="cpu").untyped_storage()
    _view(twin, tensor).copy_(values)
    _keep(tensor, _Contents(twin, origin=values_origin))


def write_everywhere(mask: Tensor, value: bool, value_origin: str | None) -> None:
    _keep(mask, _Contents(everywhere=value, origin=value_origin or UNCOMPUTED))


def forget(tensor: Tensor) -> None:
    if is_followed(tensor):
        _keep(tensor, _UNKNOWN)
