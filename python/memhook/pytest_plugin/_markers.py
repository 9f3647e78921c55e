"""What a test's markers ask for."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TypeVar

import pytest

from ._text import parse_size

TENSOR_LAYERS = ("torch", "tensorflow")
# The first of these that rose in a test stands for the GPU.
GPU_LAYERS = (*TENSOR_LAYERS, "driver", "managed")
# The one of these that rose most stands for the host.
HOST_LAYERS = ("heap", "mmap", "pinned")
Parsed = TypeVar("Parsed")


@dataclass(frozen=True)
class Budget:
    marker: str
    limit_bytes: int
    # `cuda` is each GPU.
    device: str
    layer: str | None


@dataclass
class Limits:
    budgets: list[Budget] = field(default_factory=list)
    allowed_leak_bytes: int | None = None


def _layer(layer: object, choices: tuple[str, ...]) -> str | None:
    if layer is not None and layer not in choices:
        raise ValueError(f"unknown layer {layer!r}; choose from {', '.join(choices)}")
    return None if layer is None else str(layer)


def _limit_gpu_memory(size: object, *, device: object = None, layer: object = None) -> Budget:
    found = re.fullmatch(r"cuda|(?:cuda:)?([0-9]+)", "cuda" if device is None else str(device))
    if not found:
        raise ValueError(f"unknown device {device!r}; expected a GPU such as 0 or 'cuda:0'")
    name = f"cuda:{int(found[1])}" if found[1] else "cuda"
    return Budget("limit_gpu_memory", parse_size(size), name, _layer(layer, GPU_LAYERS))


def _limit_host_memory(size: object, *, layer: object = None) -> Budget:
    layer = _layer(layer, HOST_LAYERS + TENSOR_LAYERS)
    return Budget("limit_host_memory", parse_size(size), "cpu", layer)


def _no_leaked_tensors(allow: object = 0) -> int:
    return parse_size(allow)


def _parse_all(item: pytest.Item, name: str, parse: Callable[..., Parsed]) -> list[Parsed]:
    """The closest marker comes first."""
    parsed = []
    for mark in item.iter_markers(name):
        try:
            inspect.signature(parse).bind(*mark.args, **mark.kwargs)
            parsed.append(parse(*mark.args, **mark.kwargs))
        except (TypeError, ValueError) as error:
            raise ValueError(f"{name}: {error}") from None
    return parsed


def limits_of(item: pytest.Item) -> Limits:
    """A test's marker replaces that of its class or module for the same device and layer."""
    budgets: dict[tuple[str, str | None], Budget] = {}
    for budget in (
        *_parse_all(item, "limit_gpu_memory", _limit_gpu_memory),
        *_parse_all(item, "limit_host_memory", _limit_host_memory),
    ):
        budgets.setdefault((budget.device, budget.layer), budget)
    allowances_bytes = _parse_all(item, "no_leaked_tensors", _no_leaked_tensors)
    return Limits(list(budgets.values()), next(iter(allowances_bytes), None))
