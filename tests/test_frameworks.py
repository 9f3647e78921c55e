"""The tensor layers, against the frameworks' own counters."""

import itertools
import json
import sys

import pytest
from harness import MIB, PROGRAMS, TESTS, account, line_of, memhook
from test_simgpu import CUBLAS_HANDLE_BYTES

ALLOCATORS = ["backend:native", "expandable_segments:True"]
# Devices, cuBLAS handles on each (one for each thread that multiplies), and the program.
JOBS = {
    "inference": (1, 1, [PROGRAMS / "torch_peaks_of.py", TESTS / "workloads/infer.py", "cuda"]),
    "training": (2, 2, [PROGRAMS / "torch_job.py"]),
}


@pytest.mark.parametrize("allocator", ALLOCATORS)
@pytest.mark.parametrize("job", JOBS)
def test_peaks_equal_pytorchs_own(job, allocator, record, simgpu, tmp_path):
    device_count, handle_count, arguments = JOBS[job]
    cublas_bytes = handle_count * CUBLAS_HANDLE_BYTES
    variables = {"SIMGPU_DEVICES": device_count, "PYTORCH_CUDA_ALLOC_CONF": allocator}
    variables["SIMGPU_LEDGER"] = tmp_path / "ledger"
    run = record(sys.executable, *arguments, env=simgpu.env | variables)
    summary, ledger = run.summary(), json.loads((tmp_path / "ledger").read_text())
    assert len(run.printed()) == device_count and summary["warnings"] == []
    for ordinal, (reserved, allocated) in enumerate(run.printed()):
        driver, tensors = (
            account(summary, f"cuda:{ordinal}", name) for name in ("driver", "torch")
        )
        libraries = run.bytes_by("library", "--device", f"cuda:{ordinal}", "--layer", "driver")
        assert libraries == {"PyTorch": reserved, "cuBLAS": cublas_bytes}
        assert driver["peak_bytes"] == ledger["devices"][ordinal]["peak"] == reserved + cublas_bytes
        assert tensors["reserved_peak_bytes"] == reserved
        assert tensors["peak_bytes"] == allocated > 0
        assert driver["anomalies"] == tensors["anomalies"] == 0
    for gpu in summary["gpus"]:
        split, tensors = gpu["at_peak"], account(summary, gpu["device"], "torch")
        assert split["tensor_bytes"] + split["cached_bytes"] == tensors["reserved_peak_bytes"]
        assert split["other_cuda_bytes"] == cublas_bytes


def test_the_cpu_peak_equals_torch_profilers(record):
    run = record(sys.executable, PROGRAMS / "torch_cpu_profiled.py")
    assert run.account("cpu", "torch")["peak_bytes"] == run.printed()


@pytest.mark.parametrize(("cause", "held_mib"), [("fragmentation", 500), ("real_use", 900)])
def test_summary_leads_with_the_failure_that_mattered(cause, held_mib, record, simgpu):
    script = PROGRAMS / "torch_out_of_memory.py"
    run = record(sys.executable, script, cause, env=simgpu.env | {"SIMGPU_MEM_MB": 1024}, status=1)
    summary = run.summary()
    found = summary["out_of_memory"]
    assert (found["device"], found["layer"], found["cause"]) == ("cuda:0", "torch", cause)
    assert (found["bytes"], found["held_bytes"]) == (300 * MIB, held_mib * MIB)
    assert found["cached_bytes"] == (900 - held_mib) * MIB
    assert "leak" not in [finding["kind"] for finding in summary["findings"]]
    failures = summary["processes"][0]["failures"]
    assert [f["bytes"] for f in failures if f["recovered"]] == [700 * MIB]

    text = memhook("summary", run.log, cwd=run.log).stdout
    assert text.startswith("Out of memory on cuda:0") and line_of(script, "# fails") in text
    assert (
        f"cause: {cause.replace('_', ' ')}" in text and "1 failed allocation was recovered" in text
    )
    assert sum(run.bytes_by("line", "--at", "oom").values()) == held_mib * MIB


@pytest.mark.parametrize("one_dnn", ["0", "1"])
def test_tensorflows_peak_and_nodes_equal_its_own_trace(one_dnn, record):
    script = PROGRAMS / "tensorflow_step.py"
    run = record(sys.executable, script, env={"TF_ENABLE_ONEDNN_OPTS": one_dnn})
    peak = max(itertools.accumulate(size for _, size, _ in run.printed()))
    # The trace leaves out the few scalars that exist before the step.
    assert 0 <= run.account("cpu", "tensorflow")["peak_bytes"] - peak < 4096
    nodes = run.bytes_by("operator", "--layer", "tensorflow")
    large = {node: size for _, size, node in run.printed() if size > MIB}
    assert len(large) == 3 and {node: nodes.get(node) for node in large} == large


def test_an_unknown_release_loses_its_layer_with_a_notice(record, program, tmp_path):
    stranger = program("two_runtimes.c", "-shared", "-fPIC", "-DRUNTIME=0")
    library = tmp_path / "libc10.so"
    library.write_bytes(stranger.read_bytes())
    run = record(sys.executable, "-c", f"import ctypes; ctypes.CDLL('{library}'); import _decimal")
    (warning,) = run.summary()["warnings"]
    assert "PyTorch is unknown" in warning
