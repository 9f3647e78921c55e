"""Calls a model for inference, whatever shape its input has."""

from __future__ import annotations

import contextlib
import inspect
import sys
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from ._frameworks import loaded_torch


def _signature(function: Any) -> inspect.Signature | None:
    schema = getattr(function, "schema", None)
    with contextlib.suppress(TypeError, ValueError):
        if schema is None:
            return inspect.signature(function)
        # TorchScript has no Python signature.
        kind, empty = inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.empty
        return inspect.Signature(
            [
                inspect.Parameter(it.name, kind, default=None if it.has_default_value() else empty)
                for it in schema.arguments
                if it.name != "self"
            ]
        )
    return None


def _accepts(function: Any, args: tuple[Any, ...], kwargs: Mapping[Any, Any]) -> bool:
    signature = _signature(function)
    try:
        return signature is None or signature.bind(*args, **kwargs) is not None
    except TypeError:
        return False


def _spread(function: Any, data: Any) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """A dict gives keyword arguments and a tuple positional ones, if the model takes them."""
    if isinstance(data, Mapping) and _accepts(function, (), data):
        return (), dict(data)
    is_sequence = isinstance(data, tuple) or (
        isinstance(data, list) and not _accepts(function, (data,), {})
    )
    if is_sequence and _accepts(function, tuple(data), {}):
        return tuple(data), {}
    return (data,), {}


def _map_leaves(change: Callable[[Any], Any], data: Any) -> Any:
    if type(data) is dict:
        return {key: _map_leaves(change, value) for key, value in data.items()}
    if type(data) in (tuple, list):
        return type(data)(_map_leaves(change, value) for value in data)
    return change(data)


def _is_array(data: object) -> bool:
    numpy = sys.modules.get("numpy")
    return numpy is not None and isinstance(data, numpy.ndarray)


def torch_call(model: Any, data: Any) -> Callable[[], Any]:
    """Input that lies wholly on the host is first moved to the device of the model's weights."""
    torch = loaded_torch()
    arguments = _spread(getattr(model, "forward", model), data)
    arguments = _map_leaves(lambda it: torch.as_tensor(it) if _is_array(it) else it, arguments)
    leaves: list[Any] = []
    _map_leaves(leaves.append, arguments)
    weights = model.parameters() if isinstance(model, torch.nn.Module) else []
    devices = {weight.device for weight in weights}
    if len(devices) == 1 and all(it.device.type == "cpu" for it in leaves if torch.is_tensor(it)):
        (device,) = devices
        arguments = _map_leaves(lambda it: it.to(device) if torch.is_tensor(it) else it, arguments)
    args, kwargs = arguments
    return lambda: model(*args, **kwargs)


@contextlib.contextmanager
def torch_inference(model: Any) -> Iterator[None]:
    """Evaluation mode without gradients. Afterwards each module is in the mode that it was in."""
    torch = loaded_torch()
    is_module = isinstance(model, torch.nn.Module)
    modules = [it for it in model.modules() if getattr(it, "training", False)] if is_module else []
    try:
        # Not by `eval`, which models override to refuse, or to merge weights.
        for module in modules:
            module.training = False
        with torch.no_grad():
            yield
    finally:
        for module in modules:
            module.training = True


def tensorflow_call(model: Any, data: Any) -> Callable[[], Any]:
    tensorflow = sys.modules["tensorflow"]
    data = _map_leaves(lambda it: tensorflow.constant(it) if _is_array(it) else it, data)
    if hasattr(model, "trainable_weights") and hasattr(model, "call"):
        # Keras takes several inputs as one structure, unless `call` was written otherwise.
        is_whole = _accepts(model.call, (data,), {})
        args, kwargs = ((data,), {}) if is_whole else _spread(model.call, data)
        return lambda: model(*args, **{"training": False, **kwargs})
    signatures = getattr(model, "signatures", None)
    if signatures:
        function = signatures.get("serving_default") or next(iter(signatures.values()))
        names = list(function.structured_input_signature[1])
        values = data if isinstance(data, (tuple, list)) else [data]
        is_named = isinstance(data, Mapping) and set(data) == set(names)
        # A signature's names are in no order, so only the model itself can place several values.
        if not callable(model) or is_named or len(names) == len(values) == 1:
            named = dict(data) if isinstance(data, Mapping) else dict(zip(sorted(names), values))
            return lambda: function(**named)
    args, kwargs = _spread(model if inspect.isroutine(model) else model.__call__, data)
    return lambda: model(*args, **kwargs)
