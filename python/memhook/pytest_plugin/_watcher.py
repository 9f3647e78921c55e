"""The hooks that run around each test, in whichever process runs it.

A test's figures travel on its report, as plain data, which is how xdist gets them to the summary.
"""

from __future__ import annotations

import contextlib
import gc
import sys
from collections.abc import Callable, Generator, Iterator
from typing import Any

import pytest
from _pytest.runner import runtestprotocol

from . import _meter, _simulation
from ._judge import Judge, Trial, Unchecked, Verdict
from ._markers import Limits, limits_of
from ._text import printable

# pytest keeps a failed test's frames there, and drops them as the next test's body begins.
_POST_MORTEM = ("last_type", "last_value", "last_traceback", "last_exc")


class Watcher:
    def __init__(self, config: pytest.Config) -> None:
        self._is_strict: bool = config.option.memhook_strict
        self._is_simulated = _simulation.is_active()
        self._judge = Judge(config.invocation_params.dir)
        self._sweeper = _meter.GarbageSweeper()
        self._trial = Trial(Limits())
        self._is_in_body = False
        self._is_first_test = True
        # Set while a test that passed awaits its check for leaks.
        self._unjudged_report: pytest.TestReport | None = None

    @contextlib.contextmanager
    def _measuring(self) -> Iterator[None]:
        """A fault of ours must not become the test's, whatever that has patched or broken."""
        try:
            yield
        except Exception as error:
            self._trial.problem = f"it could not be measured: {printable(str(error))}"

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> Iterator[None]:
        self._trial, self._unjudged_report = Trial(Limits()), None
        with contextlib.suppress(ValueError):
            self._trial.limits = limits_of(item)
        _simulation.begin_test()
        self._drop_last_failure()
        with self._measuring():
            if self._trial.limits.allowed_leak_bytes is not None:
                self._trial.baseline = self._sweeper.sweep("setup")
            elif self._is_first_test:
                # Starts the probe, before a fixture can patch what that takes.
                _meter.levels()
        self._is_first_test = False
        yield

    @pytest.hookimpl(specname="pytest_runtest_setup")
    def pytest_runtest_setup_refusing_bad_markers(self, item: pytest.Item) -> None:
        try:
            limits_of(item)
        except ValueError as error:
            raise pytest.fail.Exception(f"memhook: {printable(str(error))}", False) from None

    def _drop_last_failure(self) -> None:
        for name in _POST_MORTEM:
            if vars(sys).pop(name, None) is not None:
                self._sweeper.forget()

    @pytest.hookimpl(hookwrapper=True)
    def pytest_fixture_setup(self, fixturedef: Any) -> Iterator[None]:
        trial, stretch, is_wide = self._trial, None, fixturedef.scope != "function"
        if self._is_in_body:
            with self._measuring():
                stretch = _meter.Stretch(f"fixture {fixturedef.argname}")
        # A parameter of the test is served as a fixture too.
        trial.has_own_fixtures |= not is_wide and fixturedef.func.__module__ != "_pytest.python"
        yield
        if stretch:
            stretch.close()
            trial.late_fixtures.append(stretch)
        if is_wide:
            self._sweeper.forget()
            trial.baseline = None
            is_wanted = trial.limits.allowed_leak_bytes is not None
            if is_wanted and not (trial.has_own_fixtures or self._is_in_body):
                with self._measuring():
                    trial.baseline = self._sweeper.sweep("setup")

    def pytest_fixture_post_finalizer(self, fixturedef: Any) -> None:
        if fixturedef.scope != "function":
            self._sweeper.forget()
            self._trial.baseline = None

    @pytest.hookimpl(hookwrapper=True, trylast=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Iterator[None]:
        trial = self._trial
        _simulation.begin_test()
        with self._measuring():
            if gc.isenabled():
                self._sweeper.sweep("body")
            trial.body = _meter.Stretch(item.nodeid)
        self._is_in_body = True
        try:
            yield
        finally:
            self._is_in_body = False
            if trial.body:
                trial.body.close()

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self, call: pytest.CallInfo[None]) -> Generator[None, Any, None]:
        report = (yield).get_result()
        # Subtests make their reports in the middle of the body.
        if call.when != "call" or self._is_in_body:
            return
        trial = self._trial
        with self._measuring():
            trial.usages = trial.body.usages() if trial.body else None
        report.memhook = {"peaks": self._peaks(trial), "unchecked": []}
        if call.excinfo is None:
            self._apply(report, self._judge.budgets, "the budget")
            if trial.limits.allowed_leak_bytes is not None:
                self._unjudged_report = report
        elif report.failed and (places := _simulation.places_of("stand_in", "choice")):
            text = f"This dry run gave the test values that were never computed, at {places[0]}."
            report.sections.append(("memhook", printable(text)))

    def _peaks(self, trial: Trial) -> list[dict[str, Any]] | None:
        if trial.usages is None:
            return None
        host = None if self._is_simulated else _meter.of_host(trial.usages)
        return [
            {
                "device": usage.device,
                "layer": usage.layer,
                "rise_bytes": _meter.rise_bytes(usage),
                "start_bytes": usage.start_bytes,
                "peak_bytes": usage.peak_bytes,
                "end_bytes": usage.end_bytes,
            }
            for usage in filter(None, [*_meter.of_gpus(trial.usages), host])
        ]

    @pytest.hookimpl(hookwrapper=True, specname="pytest_runtest_protocol")
    def pytest_runtest_protocol_of_another_plugin(self, item: pytest.Item) -> Iterator[None]:
        """One that reruns tests has reported the test already, so a leak is a further report."""
        self._trial = unused_trial = Trial(Limits())
        yield
        has_run_elsewhere = self._trial is unused_trial and _is_leak_checked(item)
        if self._unjudged_report is None and not has_run_elsewhere:
            return
        self._unjudged_report = None
        keywords: Any = dict.fromkeys(item.keywords, 1)
        report = pytest.TestReport(item.nodeid, item.location, keywords, "passed", None, "teardown")
        report.__dict__["memhook"] = figures = {"unchecked": list[str]()}
        self._apply(report, self._judge.leaks, "no_leaked_tensors")
        if report.failed or figures["unchecked"]:
            item.ihook.pytest_runtest_logreport(report=report)

    def pytest_runtest_protocol(self, item: pytest.Item, nextitem: pytest.Item | None) -> Any:
        """A leak shows only after the teardown, so the test's reports are held back until then."""
        if not _is_leak_checked(item):
            return None
        if self._is_run_by_another_plugin(item, nextitem):
            return True
        item.ihook.pytest_runtest_logstart(nodeid=item.nodeid, location=item.location)
        reports = runtestprotocol(item, log=False, nextitem=nextitem)
        unjudged, self._unjudged_report = self._unjudged_report, None
        # The traceback of a failed teardown holds the fixture.
        if unjudged and not reports[-1].failed:
            self._apply(unjudged, self._judge.leaks, "no_leaked_tensors")
        for report in reports:
            item.ihook.pytest_runtest_logreport(report=report)
        item.ihook.pytest_runtest_logfinish(nodeid=item.nodeid, location=item.location)
        return True

    def _is_run_by_another_plugin(self, item: pytest.Item, nextitem: pytest.Item | None) -> bool:
        """Gives their turn to those that come between this plugin and pytest's own runner."""
        hooks = item.ihook.pytest_runtest_protocol.get_hookimpls()
        plain = [it for it in hooks if not (it.hookwrapper or getattr(it, "wrapper", False))]
        names = [hook.plugin_name for hook in plain]
        between = plain[names.index("runner") + 1 : names.index("memhook-watcher")]
        arguments = {"item": item, "nextitem": nextitem}
        results = (it.function(*map(arguments.get, it.argnames)) for it in reversed(between))
        return any(result is not None for result in results)

    def _apply(self, report: Any, judge: Callable[[Trial], Verdict], subject: str) -> None:
        try:
            verdict = judge(self._trial)
        except Exception as error:
            verdict = Verdict(unchecked=[Unchecked(f"{subject}: cannot read the log: {error}")])
        for unchecked in verdict.unchecked:
            report.memhook["unchecked"].append(printable(unchecked.text))
            if self._is_strict and not unchecked.is_expected:
                verdict.failures.append(f"memhook: cannot check {printable(unchecked.text)}")
        if verdict.failures:
            _fail(report, "\n".join(verdict.failures))
            self._judge.failed_count += report.failed


def _is_leak_checked(item: pytest.Item) -> bool:
    return item.get_closest_marker("no_leaked_tensors") is not None


def _fail(report: Any, text: str) -> None:
    """As if the test had raised it: under `xfail` this is the failure that was expected."""
    earlier = str(report.longrepr or "")
    if earlier.startswith("[XPASS(strict)] "):
        report.wasxfail = earlier.removeprefix("[XPASS(strict)] ")
    elif earlier:
        text = f"{earlier}\n{text}"
    report.outcome = "skipped" if hasattr(report, "wasxfail") else "failed"
    report.longrepr = text
