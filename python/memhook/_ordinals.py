"""Which of NVML's devices each of this process's CUDA ordinals means."""

from __future__ import annotations

import os
from typing import Any

from ._frameworks import loaded_torch, torch_gpus


def visible_uuids(devices: list[dict[str, Any]]) -> list[str]:
    """By CUDA ordinal. `devices` lists each GPU, followed by its MIG instances."""
    torch = loaded_torch()
    if torch_gpus() and hasattr(torch.cuda.get_device_properties(0), "uuid"):
        count = torch.cuda.device_count()
        return [f"GPU-{torch.cuda.get_device_properties(n).uuid}" for n in range(count)]

    instances: dict[str, list[str]] = {}
    for device in devices:
        if device.get("is_mig_instance") and instances:
            instances[next(reversed(instances))].append(device["uuid"])
        else:
            instances[device["uuid"]] = []
    named = _named(list(instances), [device["uuid"] for device in devices])
    # A partitioned GPU stands for its instances, and CUDA hides whole GPUs once it has an instance.
    parts = [part for uuid in named for part in instances.get(uuid, [uuid])]
    return parts or named


def _named(gpus: list[str], all_uuids: list[str]) -> list[str]:
    """What CUDA_VISIBLE_DEVICES lists. Its numbers count whole GPUs only."""
    if "CUDA_VISIBLE_DEVICES" not in os.environ:
        return gpus
    named = []
    for word in os.environ["CUDA_VISIBLE_DEVICES"].replace("MIG-", "GPU-").split(","):
        word = word.strip()
        if word.isdecimal():
            found = gpus[int(word) : int(word) + 1]
        else:
            found = [uuid for uuid in all_uuids if word and uuid.startswith(word)]
        # CUDA, too, stops at the first entry that names no GPU.
        if len(found) != 1:
            break
        named += found
    return named
