"""Tells `memhook fit` what its answer rests on, in the file that the simulator writes to."""

from __future__ import annotations

import json
import os
import sys
from types import FrameType

_PATH = os.environ.get("SIMGPU_NOTES", os.devnull)
_STANDARD_LIBRARY = os.path.dirname(os.__file__)
_written: set[str] = set()


def write(kind: str, name: str = "", place: str = "", number: int = 0) -> None:
    note = {"pid": os.getpid(), "kind": kind, "name": name, "place": place, "number": number}
    line = json.dumps(note) + "\n"
    if line not in _written:
        _written.add(line)
        with open(_PATH, "a") as file:
            file.write(line)


def place(names_function: bool = False) -> str:
    """The user's innermost line, and on request the library's function that it led to."""
    frame: FrameType | None = sys._getframe()
    within = ""
    while frame:
        path = frame.f_code.co_filename
        package = str(frame.f_globals.get("__name__")).partition(".")[0]
        if "-packages" in path:
            if not within and package not in ("torch", "memhook_fit"):
                within = f"{frame.f_code.co_name} of {package}"
        elif not path.startswith((_STANDARD_LIBRARY, "<frozen")):
            name = os.path.basename(path).encode(errors="replace").decode()
            return f"{name}:{frame.f_lineno}" + (
                f" (in {within})" if within and names_function else ""
            )
        frame = frame.f_back
    return within or "the backward pass"
