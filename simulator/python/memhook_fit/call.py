"""One call of one of PyTorch's operators."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import Any, Callable

import torch
from torch import Tensor

# These write their first argument without reading it.
_OVERWRITING = {"copy_", "fill_", "zero_", "random_", "uniform_", "normal_", "bernoulli_"}


def on_gpu(value: Any) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        if value.is_cuda:
            yield value
    elif isinstance(value, (list, tuple)):
        for item in value:
            yield from on_gpu(item)


def mapped(value: Any, change: Callable[[Tensor], Tensor]) -> Any:
    if isinstance(value, (list, tuple)):
        return [mapped(item, change) for item in value]
    return change(value) if isinstance(value, Tensor) else value


class Operator:
    def __init__(self, qualified_name: str) -> None:
        namespace, _, rest = qualified_name.partition("::")
        self.name, _, overload = rest.partition(".")
        packet = getattr(getattr(torch.ops, namespace), self.name)
        self.overload = getattr(packet, overload or "default")
        arguments = self.overload._schema.arguments
        self.names = [argument.name for argument in arguments]
        self.defaults = {it.name: it.default_value for it in arguments if it.has_default_value()}
        self.written = [it.name for it in arguments if it.alias_info and it.alias_info.is_write]
        self.overwritten = {it.name for it in arguments if it.is_out}
        if self.name in _OVERWRITING:
            self.overwritten.add("self")
        self._tensor_positions = [
            position
            for position, argument in enumerate(arguments)
            if str(argument.type) in ("Tensor", "Optional[Tensor]")
        ]
        self._takes_numbers = torch._C._should_allow_numbers_as_tensors(self.name)
        self._has_kernel = functools.cache(self.overload.has_kernel_for_dispatch_key)

    def run(self, keys: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        backend = keys.highestPriorityTypeId()
        if self._takes_numbers and self._has_kernel(backend):
            # Only this way wraps a number again. It crashes if the backend lacks its own kernel.
            return self.overload._op_dk(backend, *args, **kwargs)
        return self.overload.redispatch(keys, *self._without_numbers(args), **kwargs)

    def run_on_host(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        args = args if self._takes_numbers else self._without_numbers(args)
        return self.overload(*args, **kwargs)

    def _without_numbers(self, args: tuple[Any, ...]) -> tuple[Any, ...]:
        """A number that PyTorch had wrapped as a tensor has reached us as a number."""
        for at in self._tensor_positions:
            if at < len(args) and isinstance(args[at], (int, float, complex)):
                args = (*args[:at], torch.tensor(args[at], device="cpu"), *args[at + 1 :])
        return args


class Call:
    def __init__(
        self, operator: Operator, keys: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> None:
        self.operator, self._keys, self._positional_count = operator, keys, len(args)
        self.arguments = dict(zip(operator.names, args), **kwargs)

    def __getitem__(self, name: str) -> Any:
        return self.arguments.get(name, self.operator.defaults.get(name))

    def _split(self, arguments: dict[str, Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        items, count = list(arguments.items()), self._positional_count
        return tuple(value for _, value in items[:count]), dict(items[count:])

    def run(self) -> Any:
        return self.operator.run(self._keys, *self._split(self.arguments))

    def run_on_host(self, arguments: dict[str, Any]) -> Any:
        return self.operator.run_on_host(*self._split(arguments))

    def inputs(self) -> list[Tensor]:
        unread = self.operator.overwritten
        return list(on_gpu([value for name, value in self.arguments.items() if name not in unread]))

    def outputs(self, result: Any) -> list[Tensor]:
        written = [self.arguments.get(name) for name in self.operator.written]
        return list(on_gpu(written or result))
