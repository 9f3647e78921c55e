"""What the plugin needs of the part of `memhook fit` that lives in the job's Python."""

from __future__ import annotations

import json
import os
import sys


def is_active() -> bool:
    return os.environ.get("MEMHOOK_SIMULATED") == "1"


def _written_notes() -> set[str]:
    """The package is loaded with CUDA's runtime, so a test may be the first to have it."""
    notes: set[str] = getattr(sys.modules.get("memhook_fit.notes"), "_written", set())
    return notes


def begin_test() -> None:
    # Each note is written only once, but every test that it holds for must know.
    _written_notes().clear()


def places_of(*kinds: str) -> list[str]:
    """Where the present test got values that no kernel had computed."""
    notes = map(json.loads, tuple(_written_notes()))
    return sorted({note["place"] for note in notes if note["kind"] in kinds})
