"""Finds and runs the `memhook` binary."""

from __future__ import annotations

import contextlib
import json
import os
import subprocess
import warnings
from pathlib import Path
from subprocess import Popen  # By name, since a test that is being measured may have patched it.
from typing import Any, Union

BAD_INPUT = 2
AnyPath = Union[str, "os.PathLike[str]"]


class MemhookError(RuntimeError):
    """The binary is missing or refused its input, or there is nothing to measure with."""


def _is_binary(path: Path) -> bool:
    """False for scripts: another project has a command of the same name."""
    try:
        if not (path.is_file() and os.access(path, os.X_OK)):
            return False
        with path.open("rb") as file:
            return file.read(4) == b"\x7fELF"
    except OSError:
        return False


def _library_folders() -> list[Path]:
    lines = []
    with contextlib.suppress(OSError):
        lines = Path("/proc/self/maps").read_bytes().split(b"\n")
    paths = [line.split(maxsplit=5)[-1] for line in lines if line.endswith(b"/libmemhook.so")]
    return [Path(os.fsdecode(path)).parent for path in paths[:1]]


def find_binary() -> str:
    chosen = os.environ.get("MEMHOOK_BIN")
    if chosen:
        if not _is_binary(Path(chosen)):
            raise MemhookError(
                f"MEMHOOK_BIN={chosen} is not the compiled memhook binary; correct or unset it"
            )
        return os.path.abspath(chosen)
    # Where `pip install` puts it: with --target, and in a prefix's lib/pythonX.Y/site-packages.
    site_packages = Path(__file__).parent.parent
    folders = [site_packages / "bin", site_packages.parent.parent.parent / "bin"]
    for folder in _library_folders():
        folders += [folder, folder.parent / "bin"]
    for folder in [*folders, *map(Path, os.get_exec_path())]:
        if _is_binary(folder / "memhook"):
            return os.path.abspath(folder / "memhook")
    raise MemhookError("cannot find the memhook binary; put it on PATH, or set MEMHOOK_BIN")


def _start(arguments: tuple[object, ...], **options: Any) -> Popen[bytes]:
    binary = find_binary()
    try:
        return Popen(
            [binary, *map(str, arguments)],
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            **options,
        )
    except OSError as error:
        raise MemhookError(f"cannot run {binary}: {error.strerror}") from error


def _messages(stderr: bytes) -> list[str]:
    lines = stderr.decode(errors="backslashreplace").splitlines()
    return [line.removeprefix("memhook: ") for line in lines if line.strip()]


def _failure(stderr: bytes, status: int) -> MemhookError:
    return MemhookError("; ".join(_messages(stderr)) or f"memhook ended with status {status}")


def run(*arguments: object, warn: bool = True) -> str:
    """Gives the output. The binary's warnings become Python's, and its refusal an exception."""
    with _start(arguments, stdin=subprocess.DEVNULL) as process:
        stdout, stderr = process.communicate()
    if process.returncode != 0:
        raise _failure(stderr, process.returncode)
    for message in _messages(stderr):
        if warn and message.startswith("warning: "):
            warnings.warn(message.removeprefix("warning: "), RuntimeWarning, stacklevel=3)
    return stdout.decode(errors="backslashreplace")


class Probe:
    """A running `memhook probe`, spoken to in lines of JSON."""

    def __init__(self, *arguments: object) -> None:
        self._owner_pid = os.getpid()
        # In a session of its own, it survives a Ctrl-C that the program handles.
        self._process = _start(("probe", *arguments), stdin=subprocess.PIPE, start_new_session=True)

    def send(self, message: object) -> None:
        assert self._process.stdin
        # If the probe has ended, `receive` tells why.
        with contextlib.suppress(BrokenPipeError):
            self._process.stdin.write(json.dumps(message).encode() + b"\n")
            self._process.stdin.flush()

    def receive(self) -> Any:
        assert self._process.stdout and self._process.stderr
        line = self._process.stdout.readline()
        if not line:
            raise _failure(self._process.stderr.read(), self._process.wait())
        return json.loads(line)

    def close(self) -> None:
        process = self._process
        pipes: list[Any] = [process.stdin, process.stdout, process.stderr]
        if os.getpid() != self._owner_pid:
            # A thread that the fork left behind may hold a buffer's lock.
            pipes, process.returncode = [pipe.raw for pipe in pipes], 0
        elif not pipes[0].closed:
            # A forked child may hold the pipe open, so closing it is not enough.
            self.send(None)
        for pipe in pipes:
            with contextlib.suppress(OSError):
                pipe.close()
        process.wait()
