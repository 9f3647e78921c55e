"""Ends the job once enough steps have run. It does so as the next one starts, so a job that has no
next step runs to its own end."""

from __future__ import annotations

import atexit
import contextlib
import functools
import os
import sys
import threading
import warnings
from collections import Counter
from typing import Any

import torch
from torch.nn.modules import module as modules
from torch.optim import optimizer as optimizers

from . import notes

# An optimizer's state appears in its first step, so only the second runs beside it.
FEWEST_STEPS = 3
MOST_STEPS = 10
MOST_FORWARDS_WITHOUT_GROWTH = 300
EXIT_HANDLER_SECONDS = 5


def _levels_bytes() -> tuple[int, int]:
    """Allocated and reserved, on all devices."""
    is_started = torch.cuda.is_initialized()  # type: ignore[no-untyped-call]
    devices = range(torch.cuda.device_count() if is_started else 0)
    figures = [torch.cuda.memory_stats_as_nested_dict(device) for device in devices]
    allocated, reserved = (
        sum(of_device[name]["all"]["current"] for of_device in figures)
        for name in ("allocated_bytes", "reserved_bytes")
    )
    return allocated, reserved


class _Steps:
    def __init__(self, limit: int | None) -> None:
        self.limit = limit
        self.has_optimizer = False
        self.optimizer_steps: Counter[int] = Counter()
        # Optimizers that step with no pass between them make one step.
        self.stepped_in_a_row: set[int] = set()
        self.levels_bytes: list[tuple[int, int]] = []
        self.forwards = 0
        self.forwards_without_growth = 0
        self.highest_bytes = 0
        self.thread = threading.local()
        self.verdict: tuple[str, int] | None = None

    def before_forward(self, module: torch.nn.Module, *_: Any) -> None:
        if torch.compiler.is_compiling():
            return
        depth = getattr(self.thread, "depth", 0)
        if depth == 0:
            self.stop_if_done()
            self.stepped_in_a_row.clear()
        self.thread.depth = depth + 1

    def after_forward(self, module: torch.nn.Module, *_: Any) -> None:
        if torch.compiler.is_compiling():
            return
        self.thread.depth = max(getattr(self.thread, "depth", 0) - 1, 0)
        is_recomputed = torch._C._current_graph_task_id() != -1
        if self.thread.depth or is_recomputed:
            return
        self.forwards += 1
        allocated_bytes, _reserved_bytes = _levels_bytes()
        has_grown = allocated_bytes > self.highest_bytes
        self.forwards_without_growth = 0 if has_grown else self.forwards_without_growth + 1
        self.highest_bytes = max(self.highest_bytes, allocated_bytes)
        if self.limit is not None and not self.has_optimizer:
            is_done = self.forwards >= self.limit
        elif self.has_optimizer and not self.optimizer_steps:
            # Its state is still to come, after an evaluation or a long accumulation.
            is_done = False
        else:
            most = max(MOST_FORWARDS_WITHOUT_GROWTH, self.limit or 0)
            is_done = self.forwards_without_growth >= most
        if is_done:
            self.verdict = "forward", self.forwards

    def before_step(self, optimizer: torch.optim.Optimizer, *_: Any) -> None:
        if id(optimizer) in self.stepped_in_a_row:
            self.stop_if_done()
            self.stepped_in_a_row.clear()

    def after_step(self, optimizer: torch.optim.Optimizer, *_: Any) -> None:
        if self.stepped_in_a_row:
            self.levels_bytes.pop()
        self.stepped_in_a_row.add(id(optimizer))
        self.optimizer_steps[id(optimizer)] += 1
        self.levels_bytes.append(_levels_bytes())
        self.forwards_without_growth = 0
        count = len(self.levels_bytes)
        if count >= (self.limit or MOST_STEPS) or (self.limit is None and self.has_settled()):
            self.verdict = "optimizer", count

    def has_settled(self) -> bool:
        if len(self.levels_bytes) < FEWEST_STEPS or min(self.optimizer_steps.values()) < 2:
            return False
        return all(now <= before for before, now in zip(*self.levels_bytes[-2:]))

    def growth_bytes(self) -> int:
        """The least by which what was left rose in a step, once the optimizer had its state."""
        allocated = [allocated for allocated, _ in self.levels_bytes[1:]]
        return max(0, min((b - a for a, b in zip(allocated, allocated[1:])), default=0))

    def stop_if_done(self) -> None:
        if self.verdict is None:
            return
        (unit, count), self.verdict = self.verdict, None
        notes.write("stopped", unit, number=count)
        if growth_bytes := self.growth_bytes():
            notes.write("growing", number=growth_bytes)
        # An exception could be caught, or could start an hour's saving on its way out.
        threading.Timer(EXIT_HANDLER_SECONDS, os._exit, [0]).start()
        atexit._run_exitfuncs()
        for stream in (sys.stdout, sys.stderr):
            with contextlib.suppress(AttributeError, OSError, ValueError):
                stream.flush()
        os._exit(0)


def watch() -> None:
    limit = os.environ.get("MEMHOOK_FIT_STEPS")
    steps = _Steps(int(limit) if limit else None)
    modules.register_module_forward_pre_hook(steps.before_forward)
    modules.register_module_forward_hook(steps.after_forward, always_call=True)
    warnings.filterwarnings("ignore", "Using `torch.compile.* when there are global hooks")
    optimizers.register_optimizer_step_pre_hook(steps.before_step)
    optimizers.register_optimizer_step_post_hook(steps.after_step)
    add_group = torch.optim.Optimizer.add_param_group

    @functools.wraps(add_group)
    def add_group_and_tell(optimizer: torch.optim.Optimizer, param_group: Any) -> None:
        steps.has_optimizer = True
        add_group(optimizer, param_group)

    torch.optim.Optimizer.add_param_group = add_group_and_tell  # type: ignore[assignment]
