"""Starts pytest's command line again with the library preloaded, which cannot be done later."""

from __future__ import annotations

import contextlib
import os
import re
import signal
import sys
import tempfile
from pathlib import Path
from typing import NoReturn

import pytest

from .. import _binary, _recording
from . import _dry_run, _simulation

# Tells the new pytest that it was started by us. It holds the folder to remove, if there is one.
_RESTARTED = "MEMHOOK_PYTEST_RESTARTED"
_ADVICE = (
    "run `pytest --memhook` or `python -m pytest --memhook`, or start your script with "
    "`memhook run -q -- python SCRIPT` (for a dry run, `memhook fit`)"
)


def arrange_preload(config: pytest.Config) -> None:
    """Returns only in a process that has what the options ask for."""
    temporary_folder = os.environ.pop(_RESTARTED, None)
    if temporary_folder:
        config.add_cleanup(lambda: _remove_after_exit(temporary_folder))
    _dry_run.enter(config)
    if _is_arranged(config.known_args_namespace.memhook_dry_run):
        return
    if temporary_folder is not None:
        raise pytest.UsageError(
            "memhook: pytest was started again with LD_PRELOAD, but is not being recorded. Its "
            "Python may be linked statically, or the log folder may be full or read-only."
        )
    if not _is_own_command(config):
        raise pytest.UsageError(
            "memhook: the preload needs a new process, and starting this one again would repeat "
            f"what it did before it called pytest.main(); {_ADVICE}"
        )
    try:
        _restart(config)
    except (_binary.MemhookError, OSError) as error:
        raise pytest.UsageError(f"memhook: {error}") from None


def require_preload(config: pytest.Config) -> None:
    if not _is_arranged(config.option.memhook_dry_run):
        raise pytest.UsageError(
            "memhook: the plugin was loaded or switched on too late to arrange the preload, as by "
            "a conftest.py; give `-p memhook.pytest_plugin --memhook` on the command line"
        )


def _is_arranged(dry_run_gpu: str | None) -> bool:
    return _recording.current() is not None and (dry_run_gpu is None or _simulation.is_active())


def _is_own_command(config: pytest.Config) -> bool:
    program = Path(sys.argv[0] if sys.argv else "")
    is_pytest = program.name in ("pytest", "py.test") or program.match("pytest/__main__.py")
    return is_pytest and list(config.invocation_params.args) == sys.argv[1:]


def _restart(config: pytest.Config) -> NoReturn:
    options = config.known_args_namespace
    # With the interpreter's own flags, which Python 3.9 does not keep.
    words = Path("/proc/self/cmdline").read_bytes().split(b"\0")[1:-1]
    command = [sys.executable, *map(os.fsdecode, getattr(sys, "orig_argv", [b"", *words])[1:])]
    variables = _variables()
    kept_folder = options.memhook_logs and os.path.abspath(options.memhook_logs)
    if kept_folder:
        os.makedirs(kept_folder, exist_ok=True)
    sys.stdout.flush()
    sys.stderr.flush()
    if options.memhook_dry_run is not None:
        _end_as(_dry_run.run(options, command, variables | {_RESTARTED: ""}, kept_folder))
    variables["LD_PRELOAD"] = _preloads(_binary.run("lib").rstrip("\n"))
    variables["MEMHOOK_OUT"] = kept_folder or tempfile.mkdtemp(prefix="memhook-pytest-")
    variables[_RESTARTED] = "" if kept_folder else variables["MEMHOOK_OUT"]
    os.execve(sys.executable, command, variables)


def _variables() -> dict[str, str]:
    variables = dict(os.environ)
    # Without roles and stacks a workspace cannot be told from a tensor, and a buffered log would
    # make each test wait a second.
    for name in ("MEMHOOK_ROLES", "MEMHOOK_BUFFERED", "MEMHOOK_TREE"):
        variables.pop(name, None)
    if variables.get("MEMHOOK_STACKS") != "all":
        variables["MEMHOOK_STACKS"] = "large"
    return variables


def _preloads(library: str) -> str:
    """Ours goes first, to see what another allocator would hide. A sanitizer needs that place."""
    theirs = re.findall(r"[^: ]+", os.environ.get("LD_PRELOAD", ""))
    entries = [library, *(it for it in theirs if not it.endswith("libmemhook.so"))]
    return ":".join(sorted(entries, key=lambda entry: "libasan" not in entry))


def _end_as(status: int) -> NoReturn:
    """A negative status is a signal. This process has run no tests, so nothing of it need end."""
    sys.stdout.flush()
    sys.stderr.flush()
    if status < 0:
        with contextlib.suppress(OSError):
            signal.signal(-status, signal.SIG_DFL)
        os.kill(os.getpid(), -status)
    os._exit(status if status >= 0 else 128 - status)


def _remove_after_exit(folder: str) -> None:
    """The library would complain of a log that went while it writes, as it does until the end."""
    with contextlib.suppress(OSError):
        # The end that writes stays open for as long as this process lives.
        reading_end, _ = os.pipe()
        os.posix_spawn(
            "/bin/sh",
            ["sh", "-c", 'read -r _; rm -rf -- "$0"', folder],
            {"PATH": os.environ.get("PATH", "") + os.pathsep + os.defpath},
            file_actions=[(os.POSIX_SPAWN_DUP2, reading_end, 0)],
        )
