"""The figures of one account over a stretch of the program."""

from __future__ import annotations

from dataclasses import dataclass

MIB = 1 << 20


@dataclass(frozen=True)
class Usage:
    """`None` is unknown, and `method` says how the rest was measured."""

    device: str
    layer: str
    start_bytes: int | None
    peak_bytes: int | None
    end_bytes: int | None
    method: str
    reserved_peak_bytes: int | None = None

    def __str__(self) -> str:
        start, peak, end = map(spell, (self.start_bytes, self.peak_bytes, self.end_bytes))
        return f"{self.device} {self.layer}: start {start}, peak {peak}, end {end} ({self.method})"


def to_mib(size_bytes: int | None) -> float | None:
    return None if size_bytes is None else size_bytes / MIB


def spell(size_bytes: int | None) -> str:
    return "unknown" if size_bytes is None else f"{size_bytes / MIB:,.1f} MiB"
