"""One run of one check: its commands, the files that keep their output, and what it found."""

from __future__ import annotations

import contextlib
import json
import os
import signal
import subprocess
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent.parent
PROGRAMS = ROOT / "tests/programs"
# With the machine's own values of these, a check would not test what its name says.
CLEARED_PREFIXES = (
    "PYTORCH_ALLOC_CONF",
    "PYTORCH_CUDA_ALLOC_CONF",
    "PYTORCH_NO_CUDA_MEMORY_CACHING",
    "NCCL_",
    "NVTX_INJECTION",
)
QUOTED_CHARACTERS = 1500


class Skipped(Exception):
    """This machine lacks what the check needs."""


class Failed(Exception):
    """The check cannot go on."""


@dataclass(frozen=True)
class Settings:
    memhook: Path
    max_event_ns: float


@dataclass(frozen=True)
class Finished:
    """A command's end. A negative status is the signal that killed it."""

    status: int
    stdout: str
    stderr: str

    def describe(self) -> str:
        ending = f"status {self.status}" if self.status >= 0 else f"signal {-self.status}"
        last_words = (self.stdout + self.stderr)[-QUOTED_CHARACTERS:].strip()
        return f"{ending}: {last_words}" if last_words else ending


def stop(process: subprocess.Popen[bytes]) -> None:
    """Ends a command and its children, which are a process group of their own."""
    with contextlib.suppress(ProcessLookupError):
        # Python answers this signal by printing where each thread is.
        os.killpg(process.pid, signal.SIGABRT)
        time.sleep(0.5)
        os.killpg(process.pid, signal.SIGKILL)
    # A process that is stuck inside a GPU's driver may outlast even SIGKILL.
    with contextlib.suppress(subprocess.TimeoutExpired):
        process.wait(1)


class Trial:
    def __init__(self, settings: Settings, folder: Path, deadline_s: float) -> None:
        self.settings = settings
        self.folder = folder
        self.deadline_s = deadline_s
        self.gpu: str | None = None
        self.figures: dict[str, Any] = {}
        self.mismatches: list[str] = []
        self.commands: dict[str, dict[str, Any]] = {}

    def expect(self, what: str, found: object, expected: object) -> None:
        """Fails the check but lets it go on, so that one run shows all that is wrong."""
        self.expect_that(found == expected, f"{what}: {found}, expected {expected}")

    def expect_that(self, holds: bool, otherwise: str) -> None:
        if not holds:
            self.mismatches.append(otherwise)

    def run(
        self, label: str, command: Sequence[object], variables: Mapping[str, str] | None = None
    ) -> Finished:
        """Keeps the output in LABEL.stdout and LABEL.stderr, and the rest in commands.json."""
        self.folder.mkdir(parents=True, exist_ok=True)
        words = [str(word) for word in command]
        inherited = {k: v for k, v in os.environ.items() if not k.startswith(CLEARED_PREFIXES)}
        # Files, because reading a pipe waits for every process that has inherited it.
        stdout, stderr = self.folder / f"{label}.stdout", self.folder / f"{label}.stderr"
        start_s = time.monotonic()
        with stdout.open("wb") as out, stderr.open("wb") as errors:
            process = subprocess.Popen(
                words,
                env={**inherited, "PYTHONFAULTHANDLER": "1", **(variables or {})},
                stdin=subprocess.DEVNULL,
                stdout=out,
                stderr=errors,
                start_new_session=True,
            )
        try:
            status = process.wait(max(0, self.deadline_s - start_s))
        except subprocess.TimeoutExpired:
            status = None
        finally:
            if process.returncode is None:
                stop(process)
        seconds = round(time.monotonic() - start_s, 2)
        self.commands[label] = {
            "command": words,
            "variables": variables or {},
            "status": status,
            "seconds": seconds,
        }
        (self.folder / "commands.json").write_text(json.dumps(self.commands, indent=2) + "\n")
        printed, said = (path.read_text("utf-8", "replace") for path in (stdout, stderr))
        if status is None:
            last_words = said[-QUOTED_CHARACTERS:].strip()
            raise Failed(f"{label} was out of time after {seconds:.0f} s. {last_words}".strip())
        return Finished(status, printed, said)

    def output_of(
        self, label: str, command: Sequence[object], variables: Mapping[str, str] | None = None
    ) -> str:
        finished = self.run(label, command, variables)
        if finished.status:
            raise Failed(f"{label} ended with {finished.describe()}")
        return finished.stdout
