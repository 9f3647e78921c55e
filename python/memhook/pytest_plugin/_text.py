"""Sizes and names, read and written as the `memhook` command does."""

from __future__ import annotations

import re
from fractions import Fraction

_SIZE = re.compile(r"(\d+\.?\d*|\.\d+)\s*(?:b|bytes|([kmgtp])(i|ib|b)?)?", re.ASCII)
# What could move a cursor, break a line or reorder one, and what no encoding can write.
_UNPRINTABLE = re.compile("[\0-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def parse_size(size: object) -> int:
    """`G` and `GiB` are powers of 1024, and `GB` of 1000. A number is bytes."""
    found = _SIZE.fullmatch(str(size).strip().lower().replace("_", ""))
    if not found or not isinstance(size, (str, int, float)):
        raise ValueError(f"expected a size such as 4096, '512MiB' or '8GB', not {size!r}")
    number, prefix, suffix = found.groups()
    power = "kmgtp".index(prefix) + 1 if prefix else 0
    return int(Fraction(number) * (1000 if suffix == "b" else 1024) ** power)


def spell_size(size_bytes: int) -> str:
    if size_bytes < 1024:
        return f"{size_bytes} B"
    power = min((size_bytes.bit_length() - 1) // 10, 5)
    value = size_bytes / 1024**power
    return f"{value:.{2 if value < 99.995 else 1}f} {'KMGTP'[power - 1]}iB"


def printable(text: str) -> str:
    return _UNPRINTABLE.sub(lambda found: found[0].encode("unicode_escape").decode(), text)
