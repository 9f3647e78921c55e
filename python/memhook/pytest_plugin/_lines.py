"""The lines behind a test's figures. Each question replays the log, so only a suspect is asked."""

from __future__ import annotations

import csv
import io
import json
import struct
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from .. import _binary
from .._usage import Usage
from ._markers import TENSOR_LAYERS
from ._meter import Stretch, rise_bytes

# See docs/log-format.md: the first frame is the note about the process.
_FIRST_FRAME_OFFSET = 128
_FRAME_HEADER = struct.Struct("<4xI24x")
_RECURRENT_OPERATORS = {"aten::lstm", "aten::gru", "aten::rnn_tanh", "aten::rnn_relu"}


class Held(NamedTuple):
    total_bytes: int
    bytes_by_line: Counter[str]


class _Block(NamedTuple):
    size_bytes: int
    line: str
    start_ns: int
    # Positions in the order of all changes. A live block has no end.
    start_order: int
    end_order: int | None
    is_lasting_workspace: bool


def _log_start_ns(log: str) -> int:
    with open(log, "rb") as file:
        file.seek(_FIRST_FRAME_OFFSET)
        (length,) = _FRAME_HEADER.unpack(file.read(_FRAME_HEADER.size))
        return int(json.loads(file.read(length))["start_monotonic_ns"])


def _ask(*arguments: str, usage: Usage) -> str:
    return _binary.run(*arguments, f"--device={usage.device}", f"--layer={usage.layer}", warn=False)


def _is_lasting_workspace(row: dict[str, str]) -> bool:
    """PyTorch keeps these for good, and whichever test comes first makes them."""
    if row["freed"] == "true" or row["layer"] != "torch" or row["device"] == "cpu":
        return False
    # A workspace has no shape. Nor has a bare storage, as of torch.load, but no operator makes it.
    is_of_cublas = row["shape"] == "(no shape)" and row["operator"].startswith("aten::")
    is_dropout_state = row["operator"] in _RECURRENT_OPERATORS and row["shape"].endswith("uint8")
    return is_of_cublas or is_dropout_state


def _blocks(body: Stretch, usage: Usage) -> list[_Block]:
    """Those that were alive at any time since the test began."""
    origin_ns = _log_start_ns(body.log)
    since = f"--from={body.start_ns - origin_ns}ns"
    table = _ask("export", body.log, "--format=csv", since, usage=usage)
    return [
        _Block(
            int(row["bytes"]),
            row["origin"],
            origin_ns + int(row["start_ns"]),
            int(row["start_order"]),
            int(row["end_order"]) if row["freed"] == "true" else None,
            _is_lasting_workspace(row),
        )
        for row in csv.DictReader(io.StringIO(table))
    ]


def _is_born_in(block: _Block, stretch: Stretch) -> bool:
    return stretch.start_ns <= block.start_ns <= stretch.end_ns


def _by_line(blocks: Iterable[_Block]) -> Counter[str]:
    bytes_by_line: Counter[str] = Counter()
    for block in blocks:
        bytes_by_line[block.line] += block.size_bytes
    return bytes_by_line


def left_behind(body: Stretch, fixtures: Sequence[Stretch], usage: Usage) -> Held:
    """What the test made and is still alive, but for what the fixtures that it asked for made."""
    bytes_by_line = _by_line(
        block
        for block in _blocks(body, usage)
        if block.end_order is None and not block.is_lasting_workspace and _is_born_in(block, body)
        if not any(_is_born_in(block, fixture) for fixture in fixtures)
    )
    return Held(sum(bytes_by_line.values()), bytes_by_line)


def at_peak(body: Stretch, usage: Usage) -> Held:
    """The rise, less lasting workspaces, and the lines that made what was new at that moment."""
    if usage.layer not in TENSOR_LAYERS:
        try:
            return Held(rise_bytes(usage), _growth_to_peak(body, usage))
        except Exception as error:
            # These layers have no workspaces to leave out, so the figure stands without its lines.
            return Held(rise_bytes(usage), Counter({f"(no lines: {error})": rise_bytes(usage)}))
    blocks = [block for block in _blocks(body, usage) if not block.is_lasting_workspace]
    born = [block for block in blocks if _is_born_in(block, body)]
    changes = [(block.start_order, block.size_bytes) for block in born]
    changes += [
        (block.end_order, -block.size_bytes)
        for block in blocks
        if block.end_order is not None and block.start_ns <= body.end_ns
    ]
    level_bytes = peak_bytes = peak_order = 0
    for order, change_bytes in sorted(changes):
        level_bytes += change_bytes
        if level_bytes > peak_bytes:
            peak_bytes, peak_order = level_bytes, order
    earlier = (block for block in born if block.start_order <= peak_order)
    alive = (it for it in earlier if it.end_order is None or it.end_order > peak_order)
    return Held(peak_bytes, _by_line(alive))


def _growth_to_peak(body: Stretch, usage: Usage) -> Counter[str]:
    """The heap has too many blocks to list them."""
    origin_ns = _log_start_ns(body.log)
    start, end = (f"{time_ns - origin_ns}ns" for time_ns in (body.start_ns, body.end_ns))
    sides = f"{body.log}@{start}", f"{body.log}@peak"
    answer = _ask("diff", *sides, f"--from={start}", f"--to={end}", "--json", usage=usage)
    bytes_by_line: Counter[str] = Counter()
    for row in json.loads(answer)["rows"]:
        bytes_by_line[row["name"]] += row["delta_bytes"]
    return +bytes_by_line
