"""The report, on stdout and as JSON. It is whole after each check, in case the run is cut off."""

from __future__ import annotations

import json
import platform
from importlib import metadata
from pathlib import Path
from typing import Any

from .recording import MIB

PACKAGE_PREFIXES = ("torch", "jax", "cupy", "nvidia-cuda-runtime", "nvidia-cublas", "nvidia-nccl")
SIMULATED = "the SIMULATED GPU, which proves nothing about hardware"


def describe_machine() -> dict[str, Any]:
    try:
        driver = Path("/proc/driver/nvidia/version").read_text().partition("\n")[0]
    except OSError:
        driver = None
    versions = {str(it.metadata["Name"]): it.version for it in metadata.distributions()}
    return {
        "system": platform.platform(),
        "driver": driver,
        "python": platform.python_version(),
        "packages": {
            it: versions[it] for it in sorted(versions) if it.startswith(PACKAGE_PREFIXES)
        },
    }


def figure_lines(figures: dict[str, Any]) -> list[str]:
    """Of a check's figures, those that are worth reading as it goes."""
    lines = [
        f"{name}: {value:.4g}" for name, value in figures.items() if name.endswith(("_s", "_ns"))
    ]
    for owner, peak_bytes in figures.get("peak_bytes_by_library", {}).items():
        lines.append(f"{owner}: {peak_bytes / MIB:.2f} MiB")
    return lines


class Report:
    def __init__(self, path: Path, logs: Path, names: list[str]) -> None:
        self.path = path
        self.logs = logs
        self.pending = list(names)
        self.machine = describe_machine()
        self.gpu: str | None = None
        self.checks: list[dict[str, Any]] = []
        path.parent.mkdir(parents=True, exist_ok=True)
        self.save()

    @property
    def is_simulated(self) -> bool:
        return "Simulated" in (self.gpu or "")

    @property
    def has_failures(self) -> bool:
        return any(check["result"] == "FAILED" for check in self.checks)

    @property
    def where(self) -> str:
        return SIMULATED if self.is_simulated else self.gpu or "no GPU"

    def add(self, check: dict[str, Any], gpu: str | None) -> None:
        """`gpu` is the one that the check saw, so that no single check has to work to tell it."""
        if gpu and not self.gpu:
            self.gpu = gpu
            print(f"On {self.where}:")
        self.checks.append(check)
        self.pending.remove(check["name"])
        self.save()
        reason = "" if check["result"] == "passed" else f": {check['detail']}"
        lines = [f"{check['result']:8}{check['name']}{reason}", *figure_lines(check["figures"])]
        print(*lines, sep="\n" + 10 * " ", flush=True)

    def save(self) -> None:
        report = {
            "gpu": self.gpu,
            "is_simulated": self.is_simulated,
            "machine": self.machine,
            "checks": self.checks,
            "pending": self.pending,
        }
        self.path.write_text(json.dumps(report, indent=2) + "\n")

    def conclude(self) -> None:
        print(f"Ran on {self.where}. The report is in {self.path}, and the logs in {self.logs}.")
