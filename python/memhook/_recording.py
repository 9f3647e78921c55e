"""Ranges in this process's own log, when libmemhook.so is preloaded.

Marking a range costs two calls into the library. The log is read only when figures are asked for,
by one `memhook probe` that goes on from where it stopped, and answers for all unread ranges.
"""

from __future__ import annotations

import atexit
import contextlib
import ctypes
import os
import re
import threading
import time
import weakref
from pathlib import Path
from typing import Any

from ._binary import MemhookError, Probe
from ._usage import Usage

_METHOD = "exact, from the log"
# A log in buffered mode is saved by the first event that comes a second after the last save.
_SAVE_INTERVAL_S = 1.05


def clock_ns() -> int:
    """The log's clock. A test may have frozen or replaced `time.monotonic_ns`."""
    return time.clock_gettime_ns(time.CLOCK_MONOTONIC)


class Piece:
    """One push and its pop, known by the clock's readings around the push."""

    def __init__(self, window_ns: tuple[int, int]) -> None:
        self.window_ns = window_ns
        self.rows: list[dict[str, Any]] | None = None


class Range:
    """It has several pieces if one below it on the thread's stack ended first, as tasks may."""

    def __init__(self, recording: Recording, name: str) -> None:
        self.name = name.replace("\0", "\\0").encode(errors="backslashreplace")
        self.pieces: list[Piece] = []
        self.is_stranded = False
        self._recording = recording
        recording.push(self)

    def close(self) -> None:
        self._recording.close(self)

    def accounts(self) -> list[Usage]:
        self._recording.read(self)
        joined: dict[tuple[str, str], Usage] = {}
        for piece in self.pieces:
            for row in piece.rows or []:
                key, figures = (row["device"], row["layer"]), row["figures"]
                usage = Usage(*key, **figures, method=_METHOD)
                first = Usage(*key, 0, 0, 0, _METHOD) if piece is not self.pieces[0] else usage
                joined[key] = _join(joined.get(key, first), usage)
        # The log may have lost the host's layers on the way.
        return [joined[row["device"], row["layer"]] for row in self.pieces[-1].rows or []]


def _join(first: Usage, second: Usage) -> Usage:
    reserves = [u.reserved_peak_bytes for u in (first, second) if u.reserved_peak_bytes is not None]
    peak_bytes = max(first.peak_bytes or 0, second.peak_bytes or 0)
    figures = (first.start_bytes, peak_bytes, second.end_bytes)
    return Usage(first.device, first.layer, *figures, _METHOD, max(reserves, default=None))


class Recording:
    def __init__(self, library: ctypes.CDLL, log: str) -> None:
        self._push, self._pop = library.memhook_range_push, library.memhook_range_pop
        self._push.argtypes = [ctypes.c_char_p]
        self._push.restype = self._pop.restype = None
        self.log, self._pid = log, os.getpid()
        self._threads = threading.local()
        # Keeps the windows of pushes apart, and guards `_unread`.
        self._marking = threading.RLock()
        self._reading = threading.RLock()
        self._unread: weakref.WeakSet[Piece] = weakref.WeakSet()
        self._probe: Probe | None = None

    def _stack(self) -> list[Range]:
        stack: list[Range] = self._threads.__dict__.setdefault("stack", [])
        return stack

    def push(self, marked: Range) -> None:
        with self._marking:
            before_ns = clock_ns()
            self._push(marked.name)
            piece = Piece((before_ns, clock_ns()))
            self._unread.add(piece)
        marked.pieces.append(piece)
        self._stack().append(marked)

    def close(self, marked: Range) -> None:
        stack = self._stack()
        if os.getpid() != self._pid or marked not in stack:
            marked.is_stranded = True
            return
        above = []
        while True:
            self._pop()
            if (innermost := stack.pop()) is marked:
                break
            above.append(innermost)
        for other in reversed(above):
            if not other.is_stranded:
                self.push(other)

    def read(self, marked: Range) -> None:
        """Fills in the rows of the range's pieces, or says why it cannot."""

        def is_read() -> bool:
            return all(piece.rows is not None for piece in marked.pieces)

        if is_read() and not marked.is_stranded:
            return
        if os.getpid() != self._pid:
            raise MemhookError("it began before this process was forked")
        if marked.is_stranded:
            raise MemhookError("it ended on another thread than it began on")
        with self._reading:
            losses = self._catch_up()
            if not is_read() and not losses:
                time.sleep(_SAVE_INTERVAL_S)
                Range(self, "(memhook saves the log)").close()
                losses = self._catch_up()
        if not is_read():
            raise MemhookError("; ".join(losses) or f"{self.log} does not hold it")

    def _catch_up(self) -> list[str]:
        with self._marking:
            pieces = sorted(self._unread, key=lambda piece: piece.window_ns)
            now_ns = clock_ns()
        try:
            self._probe = self._probe or Probe("regions", self.log)
            self._probe.send({"now_ns": now_ns, "windows": [piece.window_ns for piece in pieces]})
            answer = self._probe.receive()
        except BaseException:
            # After an interruption, its next answer would be to this question.
            self.end_probe()
            raise
        with self._marking:
            for piece, rows in zip(pieces, answer["regions"]):
                if rows is not None:
                    piece.rows = rows
                    self._unread.discard(piece)
        return list(answer["losses"])

    def end_probe(self) -> None:
        probe, self._probe = self._probe, None
        if probe:
            probe.close()


def _find_own_log() -> str | None:
    """The library keeps its log open, and mapped too in case the program closes descriptors."""
    paths = []
    with contextlib.suppress(OSError):
        for descriptor in sorted(os.listdir("/proc/self/fd"), key=int, reverse=True):
            with contextlib.suppress(OSError):
                paths.append(os.readlink(f"/proc/self/fd/{descriptor}"))
        lines = Path("/proc/self/maps").read_bytes().split(b"\n")
        paths += [os.fsdecode(line.split(maxsplit=5)[-1]) for line in lines if line]
    own_name = re.compile(rf"-{os.getpid()}-\d+\.memhook$")
    return next(filter(own_name.search, paths), None)


_lock = threading.RLock()
_found: list[Recording | None] = []


def current() -> Recording | None:
    """`None` in plain `python`, and where the library could open no log."""
    with _lock:
        if not _found:
            # `PyDLL` keeps the GIL, which these short calls would only lose time by giving up.
            library = ctypes.PyDLL(None)
            log = _find_own_log() if hasattr(library, "memhook_range_push") else None
            _found.append(Recording(library, log) if log else None)
        return _found[0]


def _end_probe() -> None:
    for recording in filter(None, _found):
        recording.end_probe()


def _forget_parent() -> None:
    global _lock
    _lock = threading.RLock()
    _end_probe()
    _found.clear()


atexit.register(_end_probe)
os.register_at_fork(after_in_child=_forget_parent)
