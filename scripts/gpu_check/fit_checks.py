"""Dry runs, against real runs of the same jobs. The real logs are kept, to teach the simulator."""

from __future__ import annotations

import json
import re
from typing import Any

from .framework_checks import record_torch
from .recording import need_package
from .trial import PROGRAMS, Failed, Trial

CARD_NAME = re.compile(r"\b(T4|L4|A10|A100|H100|H200|3090|4090)\b")
LARGEST_A100_40GB_BYTES = 40 << 30
# Whatever cuDNN does not touch should be exact. Its workspace is only assumed.
MAX_ERROR = 0.01
MAX_ERROR_WITH_CUDNN = 0.15


def as_card(gpu: dict[str, Any]) -> str:
    """The value of `--gpu` for a GPU of a summary."""
    name = CARD_NAME.search(gpu["name"])
    if name and name[0] == "A100" and gpu["capacity_bytes"] > LARGEST_A100_40GB_BYTES:
        return "A100-80GB"
    return name[0] if name else str(gpu["capacity_bytes"])


def compare(trial: Trial, script: str, way: str, max_error: float) -> Any:
    real = record_torch(trial, PROGRAMS / "fit" / script, way)
    if not real.summary["gpus"]:
        raise Failed("the job used no GPU")
    gpu = real.summary["gpus"][0]
    # These jobs save nothing, and a container may allow no overlay.
    flags = ["--json", "--allow-writes", "--steps", 1000, "--gpu", as_card(gpu)]
    command = [trial.settings.memhook, "fit", *flags, "-o", trial.folder / "dry", "--"]
    answer = json.loads(trial.output_of("dry", [*command, *real.command]))
    dry = answer["gpus"][0]
    real_bytes = {
        "allocated_peak_bytes": real.figure("cuda:0", "torch", "peak_bytes"),
        "reserved_peak_bytes": real.figure("cuda:0", "torch", "reserved_peak_bytes"),
        "capacity_bytes": gpu["capacity_bytes"],
    }
    for name, expected_bytes in real_bytes.items():
        trial.expect_that(
            abs(dry[name] - expected_bytes) <= max_error * expected_bytes,
            f"dry {name}: {dry[name]}, expected {expected_bytes} within {max_error:.0%}",
        )
    real_bytes["context_bytes"] = gpu["at_peak"]["sampled_unseen_bytes"]
    trial.figures.update(real=real_bytes, dry=dry)
    return {"real": real_bytes, "dry": dry}


def attention(trial: Trial) -> Any:
    return compare(trial, "networks.py", "attention", MAX_ERROR)


def convolutions(trial: Trial) -> Any:
    need_package("torchvision")
    return compare(trial, "networks.py", "resnet", MAX_ERROR_WITH_CUDNN)


def generation(trial: Trial) -> Any:
    need_package("transformers")
    return compare(trial, "llama.py", "decode", MAX_ERROR)
