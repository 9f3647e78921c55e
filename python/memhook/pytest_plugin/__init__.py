"""The pytest plugin's options and markers. All else is imported only once it is switched on."""

from __future__ import annotations

import argparse
from collections.abc import Iterator

import pytest

_MARKERS = (
    "limit_gpu_memory(size, *, device=None, layer=None): with --memhook, fail the test if a GPU's "
    "memory rises by more than size, such as '2GiB'",
    "limit_host_memory(size, *, layer=None): with --memhook, fail the test if the host's memory "
    "rises by more than size",
    "no_leaked_tensors(allow=0): with --memhook, fail the test if tensors that it made outlive it",
)


def _count(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"expected a whole number such as 2, not {text!r}")
    return int(text)


def pytest_addoption(parser: pytest.Parser) -> None:
    add = parser.getgroup("memhook", "GPU and host memory of each test").addoption
    add("--memhook", action="store_true", help="Measure each test, and check memhook's markers")
    add(
        "--memhook-top",
        type=_count,
        default=5,
        metavar="N",
        help="List the N heaviest tests on the GPU and on the host; 0 is all (default: 5)",
    )
    add("--memhook-json", metavar="FILE", help="Write every test's figures to this file")
    add("--memhook-logs", metavar="DIR", help="Keep the logs in this folder")
    add("--memhook-strict", action="store_true", help="Fail a test whose marker cannot be checked")
    add(
        "--memhook-dry-run",
        metavar="GPU",
        help="As --memhook, on a simulated GPU: a size such as 24GiB, or a card such as a100-80gb",
    )
    add("--memhook-gpus", type=_count, default=1, metavar="N", help="Simulate N GPUs (default: 1)")
    add(
        "--memhook-keep",
        action="append",
        default=[],
        metavar="PATH",
        help="Keep what a dry run writes to this file or folder, as it does its reports",
    )


def _is_on(options: argparse.Namespace) -> bool:
    is_only_asking = any(getattr(options, name, False) for name in ("help", "version", "markers"))
    return (options.memhook or options.memhook_dry_run is not None) and not is_only_asking


# As the outermost wrapper, this runs before pytest captures the output or imports a conftest.py.
@pytest.hookimpl(hookwrapper=True, tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> Iterator[None]:
    if _is_on(early_config.known_args_namespace):
        from . import _launch

        _launch.arrange_preload(early_config)
    yield


def pytest_configure(config: pytest.Config) -> None:
    for marker in _MARKERS:
        config.addinivalue_line("markers", marker)
    if _is_on(config.option):
        from . import _launch, _summary, _watcher

        _launch.require_preload(config)
        config.pluginmanager.register(_watcher.Watcher(config), "memhook-watcher")
        if not hasattr(config, "workerinput"):
            config.pluginmanager.register(_summary.Summary(config), "memhook-summary")
