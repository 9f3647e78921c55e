"""Logs, against the counters of PyTorch, CuPy and JAX.

Those know only their own allocator. cuBLAS and its kin allocate beside it, so the comparison takes
the blocks of the framework alone, and the report gives the rest by library.
"""

from __future__ import annotations

import sys
from typing import Any

from .recording import (
    MIB,
    OUT_OF_MEMORY,
    Block,
    Recording,
    last_json,
    need_package,
    peak_bytes_of,
)
from .runtime_checks import expect_one_failure, expect_out_of_memory
from .trial import PROGRAMS, ROOT, Trial

NVIDIA_LIBRARIES = {"cuBLAS", "cuDNN", "cuFFT", "cuRAND", "cuSOLVER", "cuSPARSE", "NCCL"}
POOL_ALIGNMENT_BYTES = 512
MAX_BESIDE_POOL_BYTES = 64 * MIB


def record_torch(
    trial: Trial,
    *arguments: object,
    allocator: str = "backend:native",
    records_host: bool = False,
    status: int = 0,
) -> Recording:
    """The import alone makes two million mallocs, so most checks leave the host out."""
    need_package("torch")
    variables = {"PYTORCH_CUDA_ALLOC_CONF": allocator, "MEMHOOK_HOST": str(int(records_host))}
    return Recording(trial, [sys.executable, *arguments], variables, status)


def pytorchs_blocks(run: Recording) -> list[list[Block]]:
    """For each GPU that the program has printed peaks of."""
    run.trial.expect_that(bool(run.printed), "PyTorch sees no GPU")
    own = [block for block in run.driver_blocks() if block.library == "PyTorch"]
    devices = [f"cuda:{ordinal}" for ordinal in range(len(run.printed))]
    return [[block for block in own if block.device == device] for device in devices]


def expect_pytorchs_peaks(run: Recording) -> list[Block]:
    by_gpu = pytorchs_blocks(run)
    for ordinal, (reserved_bytes, allocated_bytes) in enumerate(run.printed):
        device = f"cuda:{ordinal}"
        driver_bytes = peak_bytes_of(by_gpu[ordinal])
        run.trial.expect(f"peak of PyTorch's blocks on {device}", driver_bytes, reserved_bytes)
        tensor_bytes = run.figure(device, "torch", "peak_bytes")
        run.trial.expect(f"torch peak on {device}", tensor_bytes, allocated_bytes)
    return [block for blocks in by_gpu for block in blocks]


def torch_native(trial: Trial) -> Any:
    run = record_torch(trial, PROGRAMS / "torch_job.py", records_host=True)
    expect_pytorchs_peaks(run)
    return run.summary["gpus"]


def torch_expandable(trial: Trial) -> Any:
    run = record_torch(trial, PROGRAMS / "torch_job.py", allocator="expandable_segments:True")
    calls = sorted({block.api for block in expect_pytorchs_peaks(run)})
    # Where PyTorch cannot use the setting, it falls back on its native allocator.
    trial.expect_that("cuMemCreate" in calls, f"PyTorch never called cuMemCreate, only {calls}")
    return run.summary["gpus"]


def torch_graphs(trial: Trial) -> Any:
    run = record_torch(trial, PROGRAMS / "torch_graph.py")
    expect_pytorchs_peaks(run)
    return run.summary["gpus"]


def aligned(block: Block) -> Block:
    return block._replace(bytes=block.bytes + -block.bytes % POOL_ALIGNMENT_BYTES)


def torch_pools(trial: Trial) -> Any:
    """PyTorch's figure here is the pool's own, and NVIDIA does not say whether that is rounded."""
    run = record_torch(trial, PROGRAMS / "torch_job.py", allocator="backend:cudaMallocAsync")
    for ordinal, blocks in enumerate(pytorchs_blocks(run)):
        exact_bytes, aligned_bytes = peak_bytes_of(blocks), peak_bytes_of(map(aligned, blocks))
        _, allocated_bytes = run.printed[ordinal]
        trial.expect_that(
            allocated_bytes in (exact_bytes, aligned_bytes),
            f"peak of PyTorch's blocks on cuda:{ordinal}: {exact_bytes}, or {aligned_bytes} when"
            f" aligned, expected {allocated_bytes}",
        )
    return run.summary["gpus"]


def torch_out_of_memory(trial: Trial) -> None:
    script = PROGRAMS / "hardware/torch_runs_out.py"
    run = record_torch(trial, script, "fatal", status=OUT_OF_MEMORY)
    trial.expect("PyTorch's count of errors", run.printed["errors"], 1)
    expect_out_of_memory(run, "torch")


def torch_retry(trial: Trial) -> None:
    run = record_torch(trial, PROGRAMS / "hardware/torch_runs_out.py", "retry")
    trial.expect("PyTorch's count of retries", run.printed["retries"], 1)
    expect_one_failure(run, "driver", is_recovered=True)


def torch_overhead(trial: Trial) -> Any:
    workload = ROOT / "tests/workloads/tensors.py"
    run = record_torch(trial, workload)
    trial.expect_that(run.figure("cuda:0", "torch", "frees") > 0, "the loop was not recorded")
    times = {"memhook_no_host_s": run.printed}
    for name, arguments in (("bare", []), ("pytorch_history", ["history"])):
        printed = trial.output_of(name, [sys.executable, workload, *arguments])
        times[f"{name}_s"] = last_json(printed)
    trial.figures.update(times)
    return times


def pool_of(trial: Trial, package: str) -> Any:
    need_package(package)
    command = [sys.executable, PROGRAMS / f"{package}_job.py"]
    run = Recording(trial, command, {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"})
    blocks = [block for block in run.driver_blocks() if block.device == "cuda:0"]
    own_bytes = peak_bytes_of(block for block in blocks if block.library not in NVIDIA_LIBRARIES)
    # The framework itself may make a few allocations beside its pool.
    excess_bytes = own_bytes - run.printed
    trial.expect_that(
        0 <= excess_bytes <= MAX_BESIDE_POOL_BYTES,
        f"peak of its blocks: {own_bytes}, expected {run.printed} or up to 64 MiB more",
    )
    return {"pool_bytes": run.printed, "excess_bytes": excess_bytes}


def cupy(trial: Trial) -> Any:
    return pool_of(trial, "cupy")


def jax(trial: Trial) -> Any:
    return pool_of(trial, "jax")
