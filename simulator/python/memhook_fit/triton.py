"""Shows Triton the simulated driver, which it links its launchers against."""

from __future__ import annotations

import contextlib
import os
from pathlib import Path


def show_driver() -> None:
    mapped = Path("/proc/self/maps").read_bytes().splitlines()
    for row in mapped:
        if row.endswith(b"/libcuda.so.1"):
            driver = Path(os.fsdecode(row[row.index(b"/") :]))
            with contextlib.suppress(FileExistsError):
                driver.with_suffix("").symlink_to(driver.name)
            os.environ["TRITON_LIBCUDA_PATH"] = str(driver.parent)
            return
