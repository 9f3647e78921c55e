"""Records a program, and asks the reader about its log."""

from __future__ import annotations

import contextlib
import csv
import importlib.util
import itertools
import json
import os
import sys
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from .trial import PROGRAMS, Failed, Finished, Skipped, Trial

MIB = 1 << 20
LOG_FOLDER = "log"
# Exit statuses, as in tests/programs/hardware/cuda_libraries.py.
OUT_OF_MEMORY = 3
UNSUPPORTED = 77


class Block(NamedTuple):
    """A row of `memhook export`: one allocation."""

    device: str
    bytes: int
    start_order: int
    end_order: int
    origin: str
    library: str
    api: str
    range: str


def peak_bytes_of(blocks: Iterable[Block]) -> int:
    """The most that these blocks held at one time."""
    changes = [
        change
        for block in blocks
        for change in ((block.start_order, block.bytes), (block.end_order, -block.bytes))
    ]
    return max(itertools.accumulate(delta for _, delta in sorted(changes)), default=0)


def last_json(stdout: str) -> Any:
    """A program's result. Libraries may print before it, and at exit after it."""
    for line in reversed(stdout.splitlines()):
        with contextlib.suppress(ValueError):
            return json.loads(line)
    return None


def with_nvidia_wheels() -> dict[str, str]:
    """The variable by which the loader finds the libraries that pip has installed, too."""
    folders = os.environ.get("LD_LIBRARY_PATH", "").split(":")
    for site in sys.path:
        for name in ("libcudart.so.*", "libnccl.so.*"):
            folders += sorted(str(it.parent) for it in Path(site).glob(f"nvidia/*/lib/{name}"))
    return {"LD_LIBRARY_PATH": ":".join(filter(None, folders))}


def need_package(name: str) -> None:
    if not importlib.util.find_spec(name):
        raise Skipped(f"{name} is not installed")


class Recording:
    """A program's run under `memhook run`, which has passed the tests that every run must."""

    def __init__(
        self,
        trial: Trial,
        command: Sequence[object],
        variables: Mapping[str, str] | None = None,
        status: int = 0,
    ) -> None:
        self.trial = trial
        self.command = command
        self.log = trial.folder / LOG_FOLDER
        recorder = [trial.settings.memhook, "run", "-q", "-o", self.log, "--"]
        recorded = trial.run("recorded", [*recorder, *command], variables)
        if recorded.status != status:
            raise self.blame(recorded, command, variables, status)
        self.printed = trial.figures["program"] = last_json(recorded.stdout)
        self.summary = json.loads(self.read("summary", "summary", "--json"))
        trial.gpu = next((gpu["name"] for gpu in self.summary["gpus"]), None)

        trial.expect("warnings", self.summary["warnings"], [])
        trial.expect("complete", all(it["complete"] for it in self.summary["processes"]), True)
        on_gpus = [it for it in self.summary["accounts"] if it["device"] != "cpu"]
        trial.expect("anomalies on GPUs", sum(it["anomalies"] for it in on_gpus), 0)
        if status != OUT_OF_MEMORY:
            trial.expect("out_of_memory", self.summary["out_of_memory"], None)

    def blame(
        self,
        recorded: Finished,
        command: Sequence[object],
        variables: Mapping[str, str] | None,
        status: int,
    ) -> Exception:
        """Runs a program that has failed once more without memhook, to tell whose fault it is."""
        try:
            bare = self.trial.run("bare", command, variables)
        except Failed:
            return Failed(f"it did not finish without memhook, and with it: {recorded.describe()}")
        if bare.status == status:
            return Failed(f"it fails only under memhook, with {recorded.describe()}")
        if bare.status == recorded.status == UNSUPPORTED:
            return Skipped(bare.stderr.strip().rpartition("\n")[2])
        return Failed(f"it fails without memhook too. With it: {recorded.describe()}")

    def read(self, label: str, command: str, *arguments: str) -> str:
        # Lines are to be the program's, and not those of the helper through which it calls CUDA.
        own_code = ["--own", PROGRAMS, "--not-own", "cuda_libraries.py"]
        memhook = self.trial.settings.memhook
        return self.trial.output_of(label, [memhook, command, self.log, *own_code, *arguments])

    def figure(self, device: str, layer: str, field: str) -> int:
        """A field of one account. An account that never held anything gives 0."""
        accounts = self.summary["accounts"]
        return sum(it[field] for it in accounts if (it["device"], it["layer"]) == (device, layer))

    def bytes_by(self, key: str, at: str) -> dict[str, int]:
        """The rows of `top` for the first GPU's driver account."""
        options = ["--device", "cuda:0", "--layer", "driver", "--limit", "0", "--json"]
        top = json.loads(self.read(f"top-{key}", "top", "--by", key, "--at", at, *options))
        sums: dict[str, int] = {}
        for row in top["rows"]:
            sums[row["name"]] = sums.get(row["name"], 0) + row["bytes"]
        return sums

    def blocks(self, layer: str) -> list[Block]:
        if not any(account["layer"] == layer for account in self.summary["accounts"]):
            return []
        table = self.read(f"blocks-{layer}", "export", "--format", "csv", "--layer", layer)
        return [
            Block(
                row["device"],
                int(row["bytes"]),
                int(row["start_order"]),
                int(row["end_order"]),
                row["origin"],
                row["library"],
                row["api"],
                row["range"],
            )
            for row in csv.DictReader(table.splitlines())
        ]

    def driver_blocks(self) -> list[Block]:
        """Also notes, for the report, the most that each library held on each GPU."""
        blocks = self.blocks("driver")
        peaks = self.trial.figures["peak_bytes_by_library"] = {}
        for owner in sorted({(block.device, block.library) for block in blocks}):
            owned = (block for block in blocks if (block.device, block.library) == owner)
            peaks[" ".join(owner)] = peak_bytes_of(owned)
        return blocks
