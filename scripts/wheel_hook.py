"""Puts the command and the libraries into the wheel, so that they land in a prefix's bin and lib.

The command is the binary itself. A Python launcher would be recorded under an exported LD_PRELOAD.
"""

from __future__ import annotations

import os
import shutil
import subprocess
import sysconfig
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


def build(root: Path) -> Path:
    if not shutil.which("cargo"):
        raise SystemExit("building libmemhook needs Rust's cargo on PATH, and a C compiler")
    target = root / os.environ.get("CARGO_TARGET_DIR", "target")
    command = ["cargo", "build", "--release", "--locked", "--target-dir", str(target)]
    subprocess.run(command, cwd=root, env={**os.environ, "MEMHOOK_EMBED_LIBRARY": "0"}, check=True)
    return target / "release"


class AddBinaries(BuildHookInterface[Any]):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        binaries = Path(os.environ.get("MEMHOOK_PREBUILT") or build(Path(self.root)))
        platform = os.environ.get("MEMHOOK_WHEEL_PLATFORM") or sysconfig.get_platform()
        build_data["tag"] = f"py3-none-{platform.replace('-', '_')}"
        build_data["pure_python"] = False
        build_data["shared_scripts"][str(binaries / "memhook")] = "memhook"
        for library in ("libmemhook.so", "libmemhook_simulator.so"):
            build_data["shared_data"][str(binaries / library)] = f"lib/{library}"
