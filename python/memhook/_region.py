"""`memhook.region`: the memory and time of a block of code."""

from __future__ import annotations

import dataclasses
import functools
import inspect
import time
import warnings
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, TypeVar, cast, overload

from . import _recording
from ._binary import MemhookError
from ._counters import Watch
from ._frameworks import synchronize
from ._usage import Usage

Function = TypeVar("Function", bound=Callable[..., Any])

# The layer that stands for a device is the first of these that it has.
_HOST_LAYERS = ("heap", "resident")
_GPU_LAYERS = ("torch", "tensorflow", "driver", "managed")


class Measurement:
    """One pass through a region."""

    def __init__(self, name: str, needs_counters: bool = False) -> None:
        self._name = name
        self._accounts: list[Usage] | None = None
        self.time_s = 0.0
        recording = _recording.current()
        synchronize()
        self.watch = Watch(with_frameworks=needs_counters or recording is None)
        self._range = _recording.Range(recording, name) if recording else None
        self._start_s = time.perf_counter()

    def __enter__(self) -> Measurement:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        try:
            synchronize()
        except Exception:
            # A device that has failed fails again here, which must not hide the first error.
            if kind is None:
                raise
        finally:
            self.time_s = time.perf_counter() - self._start_s
            if self._range:
                self._range.close()
            self.watch.stop()

    def accounts(self) -> list[Usage]:
        if self._accounts is None:
            try:
                on_devices = self._range.accounts() if self._range else self.watch.tensors()
            except MemhookError as error:
                message = f"region {self._name!r} has no figures from the log: {error}"
                warnings.warn(message, RuntimeWarning, stacklevel=3)
                on_devices = self.watch.tensors()
            self._accounts = [*on_devices, self.watch.resident()]
        return self._accounts

    def devices(self) -> dict[str, Usage]:
        chosen: dict[str, Usage] = {}
        for usage in self.accounts():
            layers = _HOST_LAYERS if usage.device == "cpu" else _GPU_LAYERS
            rival = chosen.get(usage.device)
            if usage.layer in layers[: layers.index(rival.layer) if rival else None]:
                chosen[usage.device] = usage
        return dict(sorted(chosen.items(), key=lambda item: (len(item[0]), item[0])))


_entered: ContextVar[tuple[tuple[Region, Measurement], ...]] = ContextVar("regions", default=())


class Region:
    """A context manager and a decorator. Its figures are those of the pass that ended last."""

    def __init__(self, name: str) -> None:
        if not isinstance(name, str):
            raise TypeError(f"a region's name is a str, not {type(name).__name__}")
        self.name = name
        self._open: list[Measurement] = []
        self._last: Measurement | None = None

    def __enter__(self) -> Region:
        measurement = Measurement(self.name)
        self._open.append(measurement)
        _entered.set((*_entered.get(), (self, measurement)))
        return self

    def __exit__(self, *exception: Any) -> None:
        # Threads and tasks may be inside one region at once, and each ends its own pass.
        entered = _entered.get()
        own = [passed for of, passed in entered if of is self and passed in self._open]
        measurement = (own or self._open)[-1]
        self._open.remove(measurement)
        _entered.set(tuple((of, passed) for of, passed in entered if passed in of._open))
        try:
            measurement.__exit__(*exception)
        finally:
            self._last = measurement

    def __call__(self, function: Function) -> Function:
        """The result has the region as its attribute `region`."""

        def call(*args: Any, **kwargs: Any) -> Any:
            with self:
                return function(*args, **kwargs)

        async def wait(*args: Any, **kwargs: Any) -> Any:
            with self:
                return await function(*args, **kwargs)

        def generate(*args: Any, **kwargs: Any) -> Any:
            with self:
                return (yield from function(*args, **kwargs))

        async def generate_async(*args: Any, **kwargs: Any) -> Any:
            with self:
                # Asynchronous generators have no `yield from`.
                inner = function(*args, **kwargs)
                step = inner.asend(None)
                while True:
                    try:
                        item = await step
                    except StopAsyncIteration:
                        return
                    try:
                        step = inner.asend((yield item))
                    except GeneratorExit:
                        await inner.aclose()
                        raise
                    except BaseException as error:
                        step = inner.athrow(error)

        wrapper: Any = call
        if inspect.iscoroutinefunction(function):
            wrapper = wait
        elif inspect.isgeneratorfunction(function):
            wrapper = generate
        elif inspect.isasyncgenfunction(function):
            wrapper = generate_async
        functools.update_wrapper(wrapper, function)
        wrapper.region = self
        return cast(Function, wrapper)

    def _ended(self) -> Measurement:
        if self._last is None:
            raise RuntimeError(f"region {self.name!r} has no figures until it has ended")
        return self._last

    @property
    def time_s(self) -> float:
        """From one device synchronize to the next."""
        return self._ended().time_s

    @property
    def resident(self) -> Usage:
        return self._ended().watch.resident()

    @property
    def devices(self) -> dict[str, Usage]:
        """A GPU's tensors, else its driver layer; for `cpu` the heap, else resident memory."""
        return self._ended().devices()

    @property
    def accounts(self) -> dict[tuple[str, str], Usage]:
        """By device and layer. Layers overlap, so they must not be added up."""
        return {(usage.device, usage.layer): usage for usage in self._ended().accounts()}

    def as_dict(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "time_s": self.time_s,
            "resident": dataclasses.asdict(self.resident),
            "devices": {name: dataclasses.asdict(usage) for name, usage in self.devices.items()},
            "accounts": [dataclasses.asdict(usage) for usage in self.accounts.values()],
        }

    def __repr__(self) -> str:
        return f"<memhook region {self.name!r}>"

    def __str__(self) -> str:
        if self._last is None:
            return repr(self)
        usages = dict.fromkeys([self.resident, *self.devices.values()])
        return "\n  ".join([f"{self.name}: {self.time_s:.6f} s", *map(str, usages)])


@overload
def region(name: str) -> Region: ...
@overload
def region(name: Function) -> Function: ...
def region(name: Any) -> Any:
    """Names a range in the log and measures it: `with region("step") as r`, or `@region`."""
    if callable(name):
        return Region(getattr(name, "__qualname__", type(name).__name__))(name)
    return Region(name)
