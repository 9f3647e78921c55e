"""Holds a test's figures against its markers, and words the failures."""

from __future__ import annotations

import gc
import linecache
import os
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import NamedTuple

from .._usage import Usage
from . import _lines, _meter, _simulation
from ._markers import TENSOR_LAYERS, Budget, Limits
from ._text import printable, spell_size

_MOST_LINES = 5
# Each costs a replay, so without a bound a suite in which all tests fail would take quadratic time.
_MOST_FAILURES_WITH_LINES = 25
_MOST_SOURCE_CHARACTERS = 100
_NO_STACK = "(no stack recorded)"
_SMALL_BLOCKS = "(blocks under 64 KiB, whose lines need MEMHOOK_STACKS=all)"


@dataclass
class Trial:
    """One run of one test."""

    limits: Limits
    body: _meter.Stretch | None = None
    usages: list[Usage] | None = None
    # Why there are no figures.
    problem: str = "it did not run in this process"
    # Those that the test's body asked for.
    late_fixtures: list[_meter.Stretch] = field(default_factory=list)
    # What the tensors must come back to. It is unknown if a wider fixture came or went since.
    baseline: _meter.Levels | None = None
    has_own_fixtures: bool = False


class Unchecked(NamedTuple):
    text: str
    # A dry run is not meant to check the host, so --memhook-strict lets that pass.
    is_expected: bool = False


@dataclass
class Verdict:
    failures: list[str] = field(default_factory=list)
    unchecked: list[Unchecked] = field(default_factory=list)


class Judge:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._is_simulated = _simulation.is_active()
        self.failed_count = 0

    def budgets(self, trial: Trial) -> Verdict:
        verdict = Verdict()
        for budget in trial.limits.budgets:
            usages = self._usages_for(budget, trial)
            if isinstance(usages, Unchecked):
                verdict.unchecked.append(usages._replace(text=f"{budget.marker}: {usages.text}"))
                continue
            assert trial.body
            for usage in usages:
                verdict.failures += self._failure(
                    "{account} rose by {found}, which is {excess} over the budget of {limit}",
                    usage,
                    _meter.rise_bytes(usage),
                    budget.limit_bytes,
                    partial(_lines.at_peak, trial.body, usage),
                )
        return verdict

    def _usages_for(self, budget: Budget, trial: Trial) -> list[Usage] | Unchecked:
        if budget.device == "cpu" and self._is_simulated:
            return Unchecked("a dry run does not measure the host", is_expected=True)
        if trial.usages is None:
            return Unchecked(trial.problem)
        if budget.device == "cpu":
            usage = _meter.of_host(trial.usages, budget.layer)
            layer = budget.layer or "heap"
            return [usage] if usage else Unchecked(f"the log has no {layer} layer for the host")
        if places := _simulation.places_of("guessed_shape"):
            return Unchecked(f"values that were never computed sized a tensor at {places[0]}")
        of_gpus = _meter.of_gpus(trial.usages, budget.layer)
        where = "a GPU" if budget.device == "cuda" else budget.device
        where += f" in the {budget.layer} layer" if budget.layer else ""
        chosen = [usage for usage in of_gpus if budget.device in ("cuda", usage.device)]
        return chosen or Unchecked(f"the test allocated nothing on {where}")

    def leaks(self, trial: Trial) -> Verdict:
        """Once the test's fixtures have ended, since they may hold what it made."""
        allowed_bytes, verdict = trial.limits.allowed_leak_bytes or 0, Verdict()
        if reason := self._why_leaks_are_unknown(trial):
            verdict.unchecked.append(reason._replace(text=f"no_leaked_tensors: {reason.text}"))
        if trial.body is None or trial.usages is None:
            return verdict
        suspects = [it for it in self._tensors(trial) if _meter.growth_bytes(it) > allowed_bytes]
        if suspects and max(_net_left_bytes(trial, suspects)) > allowed_bytes:
            gc.collect()
            wording = "{account}: the test left {found} of tensors behind"
            for usage, net_bytes in zip(suspects, _net_left_bytes(trial, suspects)):
                verdict.failures += self._failure(
                    wording + (", and {limit} is allowed" if allowed_bytes else ""),
                    usage,
                    net_bytes,
                    allowed_bytes,
                    partial(_lines.left_behind, trial.body, trial.late_fixtures, usage),
                    needs_lines=trial.baseline is None,
                )
        return verdict

    def _tensors(self, trial: Trial) -> list[Usage]:
        """In a dry run, the simulator keeps tensors of its own on the host."""
        tensors = [usage for usage in trial.usages or [] if usage.layer in TENSOR_LAYERS]
        return [usage for usage in tensors if usage.device != "cpu" or not self._is_simulated]

    def _why_leaks_are_unknown(self, trial: Trial) -> Unchecked | None:
        if trial.usages is None:
            return Unchecked(trial.problem)
        gpus, tensors = _meter.of_gpus(trial.usages), self._tensors(trial)
        for usage in gpus:
            if all(it.device != usage.device for it in tensors):
                return Unchecked(f"the log does not tell the tensors on {usage.device}")
        if self._is_simulated and not gpus:
            return Unchecked("a dry run checks only tensors on a GPU", is_expected=True)
        return None if tensors else Unchecked("no tensor of PyTorch or TensorFlow was seen")

    def _failure(
        self,
        wording: str,
        usage: Usage,
        counted_bytes: int,
        limit_bytes: int,
        find: Callable[[], _lines.Held],
        needs_lines: bool = False,
    ) -> list[str]:
        """The levels only raise a suspicion. The blocks settle it, and `needs_lines` insists."""
        if counted_bytes <= limit_bytes:
            return []
        found_bytes, details = counted_bytes, []
        if self.failed_count >= _MOST_FAILURES_WITH_LINES and not needs_lines:
            details = [
                f"  Lines are named for the first {_MOST_FAILURES_WITH_LINES} failures. Run this "
                "test alone to see its own, and to leave out any workspace that it made for cuBLAS."
            ]
        else:
            found_bytes, bytes_by_line = find()
            details = self._describe(bytes_by_line)
        if found_bytes <= limit_bytes:
            return []
        headline = wording.format(
            account=f"{'simulated ' if self._is_simulated else ''}{usage.device} {usage.layer}",
            found=spell_size(found_bytes),
            limit=spell_size(limit_bytes),
            excess=spell_size(found_bytes - limit_bytes),
        )
        return ["\n".join([f"memhook: {headline}", *details])]

    def _describe(self, bytes_by_line: Counter[str]) -> list[str]:
        rows, hidden = [], bytes_by_line.most_common()[_MOST_LINES:]
        for line, size_bytes in bytes_by_line.most_common(_MOST_LINES):
            path, _, number = line.rpartition(":")
            is_source = number.isdecimal() and os.path.isfile(path)
            source = linecache.getline(path, int(number)).strip() if is_source else ""
            name = _SMALL_BLOCKS if line == _NO_STACK else line.removeprefix(f"{self._folder}/")
            text = f"{name}   {source[:_MOST_SOURCE_CHARACTERS]}".rstrip()
            rows.append(f"  {spell_size(size_bytes):>10}  {printable(text)}")
        if hidden:
            hidden_bytes = sum(size_bytes for _, size_bytes in hidden)
            rows.append(f"  {spell_size(hidden_bytes):>10}  at other lines")
        return rows


def _net_left_bytes(trial: Trial, usages: list[Usage]) -> list[int]:
    """The most by which each account can be higher for the test's body having run."""
    grown_bytes = {(usage.device, usage.layer): _meter.growth_bytes(usage) for usage in usages}
    if trial.baseline is None:
        return list(grown_bytes.values())
    now = _meter.levels()
    return [
        min(in_body_bytes, now.get(account, 0) - trial.baseline.get(account, 0))
        for account, in_body_bytes in grown_bytes.items()
    ]
