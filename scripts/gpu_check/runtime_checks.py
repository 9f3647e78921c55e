"""Programs that call NVIDIA's libraries themselves, and so know each amount to the byte."""

from __future__ import annotations

import shutil
import sys
from typing import Any

from .recording import MIB, OUT_OF_MEMORY, Recording, with_nvidia_wheels
from .trial import PROGRAMS, Skipped, Trial

PYTHON_ARENA_BYTES = MIB
# One rank needs no network, so NCCL is kept to the loopback interface.
NCCL_VARIABLES = {
    "NCCL_SOCKET_IFNAME": "lo",
    "NCCL_IB_DISABLE": "1",
    "NCCL_NET_PLUGIN": "none",
    "NCCL_RAS_ENABLE": "0",
    "NCCL_DEBUG": "WARN",
}


def record(trial: Trial, script: str, *arguments: str, status: int = 0, **more: str) -> Recording:
    command = [sys.executable, PROGRAMS / "hardware" / script, *arguments]
    return Recording(trial, command, with_nvidia_wheels() | more, status)


def line_of(script: str, marker: str) -> str:
    """As memhook names the line that holds the marker."""
    path = PROGRAMS / "hardware" / script
    lines = path.read_text("utf-8").splitlines()
    (number,) = (number for number, line in enumerate(lines, 1) if marker in line)
    return f"{path}:{number}"


def leak(trial: Trial) -> None:
    """The runtime's exit handler frees all that is left, which must not hide a leak."""
    run = record(trial, "leak.py")
    device_bytes, pinned_bytes = run.printed["device_bytes"], run.printed["pinned_bytes"]
    trial.expect("left on the GPU", run.figure("cuda:0", "driver", "end_bytes"), device_bytes)
    trial.expect("left pinned", run.figure("cpu", "pinned", "end_bytes"), pinned_bytes)
    guilty = {line_of("leak.py", "# leaks"): device_bytes}
    trial.expect("lines at the end", run.bytes_by("line", at="end"), guilty)


def host_visible_memory(trial: Trial, device: str, layer: str) -> None:
    run = record(trial, "host_visible.py", layer)
    held_bytes = run.printed["held_bytes"]
    trial.expect(f"{layer} peak", run.figure(device, layer, "peak_bytes"), held_bytes)
    trial.expect(f"{layer} left", run.figure(device, layer, "end_bytes"), 0)
    trial.expect("driver peak", run.figure("cuda:0", "driver", "peak_bytes"), 0)
    line = line_of("host_visible.py", f"# allocates {layer}")
    origins = [block.origin for block in run.blocks(layer)]
    trial.expect_that(line in origins, f"{line} is not among the lines {origins}")
    # The driver maps such memory into the process, and those mappings must not count as well.
    for other in ("mmap", "file"):
        again_bytes = sum(block.bytes for block in run.blocks(other) if block.origin == line)
        # Python may happen to map an arena of its own on that line.
        is_an_arena = again_bytes <= PYTHON_ARENA_BYTES
        trial.expect_that(is_an_arena, f"counted again in {other}: {again_bytes} bytes")


def pinned(trial: Trial) -> None:
    host_visible_memory(trial, "cpu", "pinned")


def managed(trial: Trial) -> None:
    host_visible_memory(trial, "cuda:0", "managed")


def expect_one_failure(run: Recording, layer: str, is_recovered: bool) -> None:
    failures = [
        (failure["device"], failure["layer"], failure["bytes"], failure["recovered"])
        for process in run.summary["processes"]
        for failure in process["failures"]
        if failure["device"] != "cpu"
    ]
    planned = ("cuda:0", layer, run.printed["asked_bytes"], is_recovered)
    run.trial.expect("failures (device, layer, bytes, recovered)", failures, [planned])


def expect_out_of_memory(run: Recording, layer: str) -> None:
    expect_one_failure(run, layer, is_recovered=False)
    expected = {
        "device": "cuda:0",
        "layer": layer,
        "bytes": run.printed["asked_bytes"],
        "held_bytes": run.printed["held_bytes"],
        "cause": "real_use",
    }
    verdict = run.summary["out_of_memory"]
    run.trial.expect("out_of_memory", verdict and {key: verdict[key] for key in expected}, expected)


def out_of_memory(trial: Trial) -> None:
    expect_out_of_memory(record(trial, "runs_out.py", "fatal", status=OUT_OF_MEMORY), "driver")


def retry(trial: Trial) -> None:
    expect_one_failure(record(trial, "runs_out.py", "retry"), "driver", is_recovered=True)


def nvml(trial: Trial) -> None:
    """Holds the samples against what NVML told the program itself meanwhile."""
    run = record(trial, "watched_by_nvml.py")
    told, (gpu,) = run.printed, run.summary["gpus"]
    sampled, unseen_bytes = gpu["sampled"] or {}, gpu["at_peak"]["sampled_unseen_bytes"]
    trial.figures.update(sampled=sampled, unseen_bytes=unseen_bytes)
    if told["free_bytes"]:
        least_bytes, told_bytes = sampled.get("least_free_bytes"), max(told["free_bytes"])
        is_low_enough = least_bytes is not None and least_bytes <= told_bytes
        trial.expect_that(is_low_enough, f"least free: {least_bytes}, but NVML said {told_bytes}")

    peak_bytes = sampled.get("process_peak_bytes")
    if not told["own_bytes"]:
        trial.expect("the process's unknown use", (peak_bytes, unseen_bytes), (None, None))
        raise Skipped(
            f"NVML gives no figure for our pid {told['pid']}, and lists {told['listed_pids']}."
            " memhook rightly says unknown"
        )
    told_bytes = min(told["own_bytes"])
    is_high_enough = peak_bytes is not None and peak_bytes >= told_bytes
    trial.expect_that(is_high_enough, f"process peak: {peak_bytes}, but NVML said {told_bytes}")
    beyond = [own_bytes - told["held_bytes"] for own_bytes in told["own_bytes"]]
    trial.expect_that(unseen_bytes in beyond, f"unseen: {unseen_bytes}, expected one of {beyond}")


def nccl_ranges(trial: Trial) -> None:
    """NCCL ends its start-up range by an extension of NVTX. Left open, it would enclose all."""
    run = record(trial, "nccl_start.py", status=0, **NCCL_VARIABLES)
    blocks = run.driver_blocks()
    rows = trial.figures["bytes_by_range"] = run.bytes_by("range", at="peak")
    # If its range never reached us, the rest would pass and prove nothing.
    nccls = sorted({block.range for block in blocks if block.library == "NCCL"})
    is_seen = any("ncclCommInitRank" in name for name in nccls)
    trial.expect_that(is_seen, f"no block of NCCL's is in its start-up range, only in {nccls}")
    line = line_of("nccl_start.py", "# in no range")
    ranges = [block.range for block in blocks if block.origin == line]
    trial.expect("the range after the start", ranges, ["(no range)"])
    trial.expect("bytes in the range 'step'", rows.get("step"), run.printed["step_bytes"])


def static_runtime(trial: Trial) -> Any:
    if not shutil.which("nvcc"):
        raise Skipped("nvcc is not on PATH")
    binary = trial.folder / "static_runtime"
    source = PROGRAMS / "static_runtime.cu"
    trial.output_of("nvcc", ["nvcc", "--cudart", "static", source, "-o", binary])
    run = Recording(trial, [binary])
    trial.expect("driver peak", run.figure("cuda:0", "driver", "peak_bytes"), run.printed)
    return run.summary["gpus"]
