"""The heaviest tests, the markers that were not checked, and the JSON file."""

from __future__ import annotations

import json
import os
from collections import defaultdict
from typing import Any

import pytest

from . import _simulation
from ._text import printable, spell_size

_MOST_UNCHECKED_NAMED = 5
_SIMULATED = "Simulated: this is a dry run on no real GPU, whose kernels compute nothing."


class Summary:
    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._is_simulated = _simulation.is_active()
        self._tests: dict[str, dict[str, Any]] = {}
        name = config.option.memhook_json
        self._json_path = name and config.invocation_params.dir / os.path.expanduser(name)
        # Better now than after an hour of tests.
        if problem := self._write_json():
            raise pytest.UsageError(problem)

    def pytest_report_header(self) -> str:
        return f"memhook: {_SIMULATED if self._is_simulated else 'measuring each test'}"

    def pytest_sessionstart(self) -> None:
        for plugin in self._config.pluginmanager.get_plugins():
            if self._is_simulated and type(plugin).__name__ == "LogXML":
                junit: Any = plugin
                junit.add_global_property("memhook_simulated", "true")

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        figures = getattr(report, "memhook", None)
        if figures and report.when == "call":
            self._tests[report.nodeid] = {"id": report.nodeid, "outcome": report.outcome, **figures}
        elif figures and (test := self._tests.get(report.nodeid)):
            test["unchecked"] = [*test["unchecked"], *figures["unchecked"]]
            test["outcome"] = "failed" if report.failed else test["outcome"]

    def pytest_sessionfinish(self) -> None:
        self._json_problem = self._write_json()

    def _write_json(self) -> str | None:
        if not self._json_path:
            return None
        whole = {"schema": 1, "simulated": self._is_simulated, "tests": list(self._tests.values())}
        try:
            self._json_path.parent.mkdir(parents=True, exist_ok=True)
            self._json_path.write_text(json.dumps(whole, indent=1) + "\n")
        except OSError as error:
            return f"memhook: cannot write {printable(str(self._json_path))}: {error.strerror}"
        return None

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        if not self._tests:
            return
        write = terminalreporter.write_line
        terminalreporter.section("memhook (simulated)" if self._is_simulated else "memhook")
        if self._is_simulated:
            write(_SIMULATED)
        for line in self._table():
            write(line)
        for line in self._unchecked():
            write(line, yellow=True)
        if self._json_problem:
            write(self._json_problem, red=True)
        if self._config.option.memhook_logs:
            write(f"The logs are in {printable(self._config.option.memhook_logs)}")

    def _table(self) -> list[str]:
        tests = list(self._tests.values())
        count = self._config.option.memhook_top or len(tests)
        on_gpu, on_host = (
            sorted(tests, key=lambda test: -_rise_bytes(_highest(test, is_host)))
            for is_host in (False, True)
        )
        heaviest = [test for test in on_gpu[:count] if _highest(test, is_host=False)]
        heaviest += [it for it in on_host[:count] if _highest(it, True) or count >= len(tests)]
        shown = {test["id"]: test for test in heaviest}
        if not shown:
            return ["No test allocated memory that was measured."]
        rows = [("GPU peak", "", "host peak", "", "test")]
        rows += [
            (*self._cells(test, False), *self._cells(test, True), printable(name))
            for name, test in shown.items()
        ]
        gpu_width, host_width = (max(len(row[column]) for row in rows) for column in (1, 3))
        share = "Each test" if len(shown) == len(tests) else f"The heaviest of {len(tests):,} tests"
        return [f"{share}, by how far memory rose above its level at the test's start:"] + [
            f"{gpu:>11} {gpu_name:<{gpu_width}} {host:>11} {host_name:<{host_width}}  {name}"
            for gpu, gpu_name, host, host_name, name in rows
        ]

    def _cells(self, test: dict[str, Any], is_host: bool) -> tuple[str, str]:
        peak = _highest(test, is_host)
        if peak is None:
            return "unknown" if is_host or test["peaks"] is None else "none", ""
        account = peak["layer"] if is_host else f"{peak['device']} {peak['layer']}"
        return spell_size(peak["rise_bytes"]), account

    def _unchecked(self) -> list[str]:
        names_by_reason = defaultdict(list)
        for name, test in self._tests.items():
            for reason in test["unchecked"]:
                names_by_reason[reason].append(name)
        lines = []
        for reason, names in names_by_reason.items():
            shown = names if self._config.option.verbose > 0 else names[:_MOST_UNCHECKED_NAMED]
            lines += [f"NOT CHECKED {reason}", *(f"  {printable(name)}" for name in shown)]
            if len(names) > len(shown):
                lines.append(f"  and {len(names) - len(shown):,} more (-v lists all)")
        return lines


def _highest(test: dict[str, Any], is_host: bool) -> dict[str, Any] | None:
    peaks = [peak for peak in test["peaks"] or [] if (peak["device"] == "cpu") == is_host]
    return max(peaks, key=_rise_bytes, default=None)


def _rise_bytes(peak: dict[str, Any] | None) -> int:
    return int(peak["rise_bytes"]) if peak else -1
