"""The sizes of models, datasets and live tensors. Memory that tensors share is counted once."""

from __future__ import annotations

import contextlib
import gc
import math
import sys
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from ._frameworks import framework_of, loaded_torch

_SPARSE_PARTS = {
    "torch.sparse_coo": ("_indices", "_values"),
    "torch.sparse_csr": ("crow_indices", "col_indices", "values"),
    "torch.sparse_bsr": ("crow_indices", "col_indices", "values"),
    "torch.sparse_csc": ("ccol_indices", "row_indices", "values"),
    "torch.sparse_bsc": ("ccol_indices", "row_indices", "values"),
}
_MAX_DATASET_DEPTH = 8


def _dense_parts(tensor: Any) -> list[Any]:
    if parts := _SPARSE_PARTS.get(str(tensor.layout)):
        return [getattr(tensor, part)() for part in parts]
    if hasattr(tensor, "__tensor_flatten__"):
        inner = [getattr(tensor, name) for name in tensor.__tensor_flatten__()[0]]
        return [part for it in inner if loaded_torch().is_tensor(it) for part in _dense_parts(it)]
    return [tensor]


def _viewed_bytes(tensors: Iterable[Any]) -> int:
    """What the tensors cover of their storages: a slice counts as itself, not as the whole."""
    views: dict[int, tuple[Any, set[tuple[Any, ...]]]] = {}
    for part in (part for tensor in tensors for part in _dense_parts(tensor)):
        storage = part.untyped_storage()
        view = (part.numel() * part.element_size(), part.storage_offset(), part.stride())
        views.setdefault(storage._cdata, (storage, set()))[1].add(view)
    return sum(min(it.nbytes(), sum(view[0] for view in seen)) for it, seen in views.values())


def _tensorflow_weights(model: Any) -> list[Any]:
    # Keras also keeps the state of metrics and random generators among its variables.
    for name in ("weights", "variables"):
        if isinstance(weights := getattr(model, name, None), (list, tuple)):
            return list({id(it): it for it in weights}.values())
    raise ValueError(f"this {type(model).__name__} does not list its variables; give the model")


def count_parameters(model: Any, trainable_only: bool = False) -> int:
    if framework_of(model) == "torch":
        return sum(
            it.numel() for it in model.parameters() if it.requires_grad or not trainable_only
        )
    weights = _tensorflow_weights(model)
    return sum(math.prod(it.shape) for it in weights if it.trainable or not trainable_only)


def model_bytes(model: Any) -> int:
    if framework_of(model) == "torch":
        # Quantised layers keep their weights in neither list.
        state = _arrays_in(model.state_dict(keep_vars=True), set(), 0)
        return _viewed_bytes([*model.parameters(), *model.buffers(), *state])
    as_dtype = sys.modules["tensorflow"].as_dtype
    weights = _tensorflow_weights(model)
    return sum(math.prod(it.shape) * as_dtype(it.dtype).size for it in weights)


def _arrays_in(holder: Any, seen: set[int], depth: int) -> Iterator[Any]:
    if isinstance(holder, (str, bytes, int, float, type)) or id(holder) in seen:
        return
    seen.add(id(holder))
    torch = loaded_torch()
    is_array = any(hasattr(type(holder), mark) for mark in ("__array_interface__", "_numpy"))
    if is_array or (torch and torch.is_tensor(holder)):
        yield holder
        return
    inner: Iterable[Any] = ()
    if isinstance(holder, Mapping):
        inner = holder.values()
    elif isinstance(holder, (list, tuple, set)):
        inner = holder
    elif hasattr(holder, "stores"):
        # A graph of PyTorch Geometric, which is callable.
        inner = holder.stores
    elif not callable(holder) and not isinstance(holder, type(sys)):
        inner = getattr(holder, "__dict__", {}).values()
    if depth < _MAX_DATASET_DEPTH:
        for item in inner:
            yield from _arrays_in(item, seen, depth + 1)


def dataset_bytes(dataset: Any) -> tuple[int | None, str]:
    """The size, and how it was found."""
    torch = loaded_torch()
    if torch and isinstance(dataset, torch.utils.data.DataLoader):
        return dataset_bytes(dataset.dataset)
    if hasattr(dataset, "index_select") and hasattr(dataset, "indices") and hasattr(dataset, "get"):
        # PyTorch Geometric: a split shares the tensors of the whole, or its graphs lie on disk.
        if dataset._indices is None and getattr(dataset, "_data", None) is not None:
            return dataset_bytes(dataset._data)
        graphs = (dataset.get(index) for index in dataset.indices())
        return sum(dataset_bytes(graph)[0] or 0 for graph in graphs), "its graphs' tensors"
    if torch and isinstance(dataset, torch.utils.data.Subset):
        whole = dataset.dataset
        if hasattr(whole, "index_select"):
            return dataset_bytes(whole.index_select([int(index) for index in dataset.indices]))
        size_bytes, method = dataset_bytes(whole)
        if size_bytes is None:
            return None, method
        return size_bytes * len(dataset) // max(len(whole), 1), f"its share of {method}"
    arrays = list(_arrays_in(dataset, set(), 0))
    if not arrays:
        return None, "unknown: it holds no arrays in memory"
    tensors = [it for it in arrays if torch and torch.is_tensor(it)]
    others = sum(_array_bytes(it) for it in arrays if not (torch and torch.is_tensor(it)))
    return _viewed_bytes(tensors) + others, "the arrays held in memory"


def _array_bytes(array: Any) -> int:
    """Of NumPy's arrays, TensorFlow's tensors and Pillow's images."""
    if hasattr(array, "nbytes"):
        return int(array.nbytes)
    if hasattr(array, "_numpy"):
        return int(math.prod(array.shape) * array.dtype.size)
    interface = array.__array_interface__
    return int(math.prod(interface["shape"])) * int(interface["typestr"][2:])


def live_tensor_bytes() -> tuple[int, int] | tuple[None, None]:
    """On the CPU and on GPUs: the storages of the PyTorch tensors that Python can reach."""
    torch = loaded_torch()
    if torch is None:
        return None, None
    gc.collect()
    storages: dict[tuple[Any, int], int] = {}
    # `isinstance` would ask each object for its class, which wakes lazy modules and dead proxies.
    for tensor in [it for it in gc.get_objects() if issubclass(type(it), torch.Tensor)]:
        # Fake tensors and some subclasses have no storage.
        with contextlib.suppress(RuntimeError, ValueError):
            has_gradient = tensor.is_leaf and tensor.grad is not None
            for whole in (tensor, tensor.grad) if has_gradient else (tensor,):
                for part in _dense_parts(whole):
                    storage = part.untyped_storage()
                    if storage.device.type != "meta":
                        key = (storage.device, storage.data_ptr())
                        storages[key] = max(storages.get(key, 0), storage.nbytes())
    on_cpu = sum(size for (device, _), size in storages.items() if device.type == "cpu")
    return on_cpu, sum(storages.values()) - on_cpu
