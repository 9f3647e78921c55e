"""scripts/gpu-check, on the simulated GPU: each check passes there, and each can fail."""

import json
import os
import re
import shutil
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import pytest
from harness import (
    BUILT,
    MEMHOOK,
    MIB,
    PROGRAMS,
    ROOT,
    account,
    call,
    line_of,
    memhook_json,
    nvtx_include_folder,
)
from test_simgpu import CUBLAS_HANDLE_BYTES

sys.path.insert(0, str(ROOT / "scripts"))
from gpu_check.plan import CHECKS, run_check  # noqa: E402
from gpu_check.trial import Finished, Settings, Trial  # noqa: E402

# One worker makes the full run for all of them.
pytestmark = pytest.mark.xdist_group("gpu_check")

GPU_CHECK = [sys.executable, ROOT / "scripts/gpu-check"]
# No result here may depend on how fast the machine is.
UNHURRIED = ["--time-limit-s", 20_000, "--max-event-ns", 1e9]
# Stands in for nvcc: it builds the program without its kernel, for the simulated runtime.
NVCC = """#!/bin/sh
sed '/__global__/d; /<<</d' "$3" | c++ -xc++ -fpermissive -w -include cuda_runtime_api.h - \\
    -I {0}/include -L {0} -lcudart -o "$5"
"""


def gpu_check(folder, *arguments, binaries=BUILT, limits=UNHURRIED, **options):
    path = folder / "report.json"
    result = call([*GPU_CHECK, "--binaries", binaries, "-o", path, *limits, *arguments], **options)
    report = json.loads(path.read_text())
    checks = {check["name"]: check for check in report["checks"]}
    return SimpleNamespace(stdout=result.stdout, report=report, checks=checks)


@pytest.fixture(scope="module")
def with_nccl(cuda_program, simgpu):
    """Puts a stand-in for NCCL in a folder, and gives the variables that make programs use it."""

    def install(folder, *flags):
        flags = ("-shared", "-fPIC", "-I", nvtx_include_folder(), *flags)
        shutil.copy(cuda_program("nccl_stand_in.c", *flags), folder / "libnccl.so.2")
        # The simulator leaves the libraries in its own folder as they are.
        paths = {"LD_LIBRARY_PATH": f"{simgpu.folder}:{folder}", "SIMGPU_LIBRARIES": folder}
        return simgpu.env | paths

    return install


@pytest.fixture(scope="module")
def full_run(simgpu, with_nccl, tmp_path_factory):
    """On two GPUs, with stand-ins for all that cannot run on them."""
    folder, stand_ins = tmp_path_factory.mktemp("gpu_check"), tmp_path_factory.mktemp("stand_ins")
    for package in ("cupy", "jax"):
        shutil.copy(PROGRAMS / "pool_stand_in.py", stand_ins / f"{package}.py")
    (stand_ins / "nvcc").write_text(NVCC.format(simgpu.folder))
    (stand_ins / "nvcc").chmod(0o755)
    variables = with_nccl(stand_ins) | {
        "PATH": f"{stand_ins}:{os.environ['PATH']}",
        "PYTHONPATH": stand_ins,
        "SIMGPU_DEVICES": 2,
        "SIMGPU_STATE": folder / "state",
        "SIMGPU_CONTEXT_MB": 300,
        # The machine's own settings must not reach the checks.
        "PYTORCH_NO_CUDA_MEMORY_CACHING": 1,
    }
    run = gpu_check(folder, env=variables, status=None)
    run.stand_ins = stand_ins
    return run


@pytest.mark.parametrize("name", [check.name for check in CHECKS])
def test_a_check_passes_on_the_simulated_gpu(name, full_run):
    assert full_run.checks[name]["result"] == "passed", full_run.checks[name]["detail"]


def test_the_report_says_that_the_gpu_is_simulated_and_gives_the_rest_by_library(full_run):
    report, native = full_run.report, full_run.checks["torch, native allocator"]
    assert (report["gpu"], report["is_simulated"], report["pending"]) == ("Simulated GPU", True, [])
    assert "proves nothing about hardware" in full_run.stdout.splitlines()[-1]
    for ordinal, (reserved_bytes, _) in enumerate(native["figures"]["program"]):
        peaks = native["figures"]["peak_bytes_by_library"]
        assert peaks[f"cuda:{ordinal} PyTorch"] == reserved_bytes
        assert peaks[f"cuda:{ordinal} cuBLAS"] == 2 * CUBLAS_HANDLE_BYTES
    assert "cuda:1 cuBLAS: 16.25 MiB" in full_run.stdout
    assert full_run.checks["NVML"]["figures"]["unseen_bytes"] == 300 * MIB


def test_details_keep_their_form(full_run):
    details = {name: check["detail"] for name, check in full_run.checks.items()}
    assert details["doctor"]["passed"]
    assert {gpu["device"] for gpu in details["torch, native allocator"]} == {"cuda:0", "cuda:1"}
    assert details["cupy"] == details["jax"] == {"pool_bytes": 600 * MIB, "excess_bytes": 0}
    assert set(details["torch, overhead"]) == {"bare_s", "memhook_no_host_s", "pytorch_history_s"}


def test_logs_are_kept(full_run):
    summary = memhook_json(
        "summary", Path(full_run.checks["runtime, managed memory"]["logs"], "log")
    )
    assert account(summary, "cuda:0", "managed")["peak_bytes"] == 64 * MIB + 1


class Replayed(Trial):
    """Gives a check the output that the full run has kept, with one command's edited."""

    def __init__(self, kept, scratch, label, pattern, replacement):
        super().__init__(Settings(MEMHOOK, max_event_ns=1e9), scratch, deadline_s=0)
        self.kept, self.label, self.edit = Path(kept), label, (pattern, replacement)

    def run(self, label, command, variables=None):
        stdout = (self.kept / f"{label}.stdout").read_text()
        if label == self.label:
            stdout, count = re.subn(*self.edit, stdout)
            assert count, "the edit changes nothing"
        status = json.loads((self.kept / "commands.json").read_text())[label]["status"]
        return Finished(status, stdout, "")


def field(name, value, old=r"\d+"):
    """An edit of every JSON field of that name."""
    return rf'"{name}": ?{old}', f'"{name}": {value}'


ONE_BYTE_MORE = r",driver,(\d+),", lambda found: f",driver,{int(found[1]) + 1},"
TWICE_THE_BYTES = r",driver,(\d+),", lambda found: f",driver,{2 * int(found[1])},"
EXTRA_FAILURE = '{"device": "cuda:0", "layer": "driver", "bytes": 1, "recovered": false},'
# A check, the command whose output is edited, the edit, and what the check must then say.
FAULTS = [
    ("/bin/true", "summary", field("ended", '"cut_off"', '"exit"'), "how the processes ended"),
    ("/bin/true", "summary", field("complete", "false", "true"), "complete: False"),
    ("/bin/true", "summary", field("warnings", '["?"]', r"\[\]"), "warnings: ['?']"),
    ("cost of an event", "recorded", field("event_ns", 2 * 10**9), "an event costs"),
    ("cost of an event", "summary", field("frees", 0), "the log has 0 frees"),
    ("doctor", "doctor", field("problem", '"?"', "null"), "problems: {'malloc': '?'"),
    ("doctor", "doctor", field("gpu", "null", '"[^"]*"'), "no GPU"),
    ("runtime, leak", "summary", field("end_bytes", 0), "left on the GPU: 0"),
    ("runtime, leak", "summary", field("end_bytes", 0), "left pinned: 0"),
    ("runtime, leak", "top-line", (r"leak\.py:", "other.py:"), "lines at the end"),
    ("runtime, leak", "summary", field("anomalies", 1), "anomalies on GPUs: 1"),
    ("runtime, pinned memory", "summary", field("peak_bytes", 1), "pinned peak: 1"),
    ("runtime, pinned memory", "summary", field("end_bytes", 1), "pinned left: 1"),
    ("runtime, pinned memory", "blocks-pinned", ("host_visible", "?"), "not among the lines"),
    ("runtime, managed memory", "summary", ('"managed"', '"driver"'), "managed peak: 0"),
    ("runtime, managed memory", "summary", ('"managed"', '"driver"'), "driver peak: 67108865"),
    ("runtime, out of memory", "summary", field("recovered", "true", "false"), "failures"),
    ("runtime, out of memory", "summary", ("real_use", "unseen"), "'cause': 'unseen'"),
    ("runtime, retry", "summary", field("recovered", "false", "true"), "failures"),
    ("runtime, retry", "summary", field("out_of_memory", "{}", "null"), "out_of_memory: {}"),
    ("NVML", "summary", field("process_peak_bytes", "null"), "process peak: None"),
    ("NVML", "summary", field("sampled_unseen_bytes", 0), "unseen: 0"),
    ("NVML", "summary", field("least_free_bytes", 2**40), "least free"),
    ("NVML", "recorded", field("own_bytes", "[]", r"\[\d+\]"), "the process's unknown use"),
    ("NCCL, ranges", "blocks-driver", ("ncclCommInitRank", ""), "no block of NCCL's"),
    ("nvcc, static runtime", "summary", field("peak_bytes", 1), "driver peak: 1"),
    ("cupy", "blocks-driver", TWICE_THE_BYTES, "peak of its blocks"),
    ("jax", "recorded", (r"\d+", str(600 * MIB + 1)), "peak of its blocks"),
    ("torch, out of memory", "summary", field("failures", "[" + EXTRA_FAILURE, r"\["), "failures"),
    ("torch, out of memory", "summary", field("held_bytes", 0), "'held_bytes': 0"),
    ("torch, retry", "summary", field("recovered", "false", "true"), "failures"),
    ("torch, retry", "recorded", field("retries", 0), "count of retries: 0"),
    ("torch, CUDA graphs", "blocks-driver", ONE_BYTE_MORE, "PyTorch's blocks on cuda:0"),
    ("torch, expandable segments", "blocks-driver", ONE_BYTE_MORE, "PyTorch's blocks on cuda:1"),
    ("torch, expandable segments", "blocks-driver", ("cuMemCreate", "cuMemAlloc"), "never called"),
    ("torch, cudaMallocAsync", "blocks-driver", ONE_BYTE_MORE, "PyTorch's blocks on cuda:1"),
    ("torch, native allocator", "blocks-driver", ("cuBLAS", "PyTorch"), "PyTorch's blocks"),
    ("torch, native allocator", "summary", field("peak_bytes", 1), "torch peak on cuda:1: 1"),
    ("torch, native allocator", "recorded", (r"\[.*\]", "[]"), "PyTorch sees no GPU"),
    ("fit, attention", "dry", field("allocated_peak_bytes", 1), "dry allocated_peak_bytes: 1"),
    ("fit, convolutions", "dry", field("reserved_peak_bytes", 1), "dry reserved_peak_bytes: 1"),
    ("fit, generation", "dry", field("capacity_bytes", 1), "dry capacity_bytes: 1"),
    ("torch, overhead", "summary", field("frees", 0), "the loop was not recorded"),
]


def replay(full_run, scratch, name, label=None, edit=(None, None)):
    (check,) = (check for check in CHECKS if check.name == name)
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(full_run.stand_ins)
        patch.setenv("PATH", str(full_run.stand_ins))
        return run_check(check, Replayed(full_run.checks[name]["logs"], scratch, label, *edit))


@pytest.mark.parametrize(
    ("name", "label", "edit", "complaint"), FAULTS, ids=[f"{it[0]}: {it[3]}" for it in FAULTS]
)
def test_a_wrong_figure_fails_its_check(name, label, edit, complaint, full_run, tmp_path):
    assert replay(full_run, tmp_path, name)["result"] == "passed"
    outcome = replay(full_run, tmp_path, name, label, edit)
    assert outcome["result"] == "FAILED" and complaint in outcome["detail"]


def test_every_check_is_shown_to_fail():
    assert {fault[0] for fault in FAULTS} == {check.name for check in CHECKS}


@pytest.mark.parametrize("layer", ["pinned", "managed"])
def test_memory_that_also_counts_as_a_mapping_fails(layer, full_run, tmp_path):
    line = line_of(PROGRAMS / "hardware/host_visible.py", f"# allocates {layer}")
    heading = "device,bytes,start_order,end_order,origin,library,api,range"
    edit = r"(?s).+", f"{heading}\ncpu,{64 * MIB},1,2,{line},libcuda,mmap,\n"
    outcome = replay(full_run, tmp_path, f"runtime, {layer} memory", "blocks-mmap", edit)
    assert outcome["result"] == "FAILED" and "counted again in mmap" in outcome["detail"]


def test_a_range_left_open_fails_and_its_log_is_packed(with_nccl, tmp_path):
    variables = with_nccl(tmp_path, "-DNEVER_ENDS_RANGE")
    (check,) = gpu_check(tmp_path, "--only", "NCCL", env=variables, status=1).checks.values()
    assert "the range after the start: ['ncclCommInitRank']" in check["detail"]
    assert "bytes in the range 'step': None" in check["detail"]
    rows = memhook_json("top", Path(check["logs"], "pack.memhook"), "--by", "range")["rows"]
    assert rows[0]["name"] == "ncclCommInitRank > step"


def test_what_the_machine_lacks_is_skipped_with_the_reason(simgpu, tmp_path):
    """NVIDIA's own NCCL cannot start here, and with no shared state NVML lists no process."""
    names = ["--only", "NCCL", "--only", "NVML", "--only", "nvcc"]
    run = gpu_check(tmp_path, *names, env=simgpu.env | {"PATH": tmp_path, "LD_AUDIT": ""})
    assert [check["result"] for check in run.checks.values()] == ["skipped"] * 3
    assert "NCCL does not start here" in run.checks["NCCL, ranges"]["detail"]
    assert "rightly says unknown" in run.checks["NVML"]["detail"]
    # This is known without `doctor` too.
    assert run.report["is_simulated"]


def test_a_program_that_fails_by_itself_is_not_blamed_on_memhook(simgpu, tmp_path):
    run = gpu_check(tmp_path, "--only", "leak", env=simgpu.env | {"SIMGPU_MEM_MB": 16}, status=1)
    assert "fails without memhook too" in run.checks["runtime, leak"]["detail"]
    assert run.report["gpu"] is None and "Ran on no GPU" in run.stdout


@pytest.fixture
def faulty(program, tmp_path):
    """A folder of binaries whose library is faulty_preload.c."""
    shutil.copy(MEMHOOK, tmp_path)
    shutil.copy(program("faulty_preload.c", "-shared", "-fPIC"), tmp_path / "libmemhook.so")
    return tmp_path


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def has_ended(pid_file):
    try:
        return ") Z " in Path("/proc", pid_file.read_text().strip(), "stat").read_text()
    except (FileNotFoundError, ProcessLookupError):
        return True


def test_a_crash_does_not_hide_the_other_checks(faulty, simgpu):
    names = ["--only", "true", "--only", "doctor", "--only", "leak"]
    variables = simgpu.env | {"CRASHES": "/bin/true"}
    run = gpu_check(faulty, *names, binaries=faulty, env=variables, status=1)
    true, doctor, leak = (check["detail"] for check in run.checks.values())
    assert true == "it fails only under memhook, with signal 11"
    assert "the log has 0 bytes" in doctor and leak.startswith("summary ended with status 2")


def test_a_hang_is_stopped_and_leaves_time_for_the_next_check(faulty):
    variables = {"HANGS": "/bin/true", "CRASHES": "--patient", "PID_FILE": faulty / "pid"}
    names, limits = ["--only", "true", "--only", "doctor"], ["--time-limit-s", 20]
    run = gpu_check(faulty, *names, binaries=faulty, limits=limits, env=variables, status=1)
    assert "out of time" in run.checks["/bin/true"]["detail"]
    assert "it did not finish" in run.checks["doctor"]["detail"]
    wait_until(lambda: has_ended(faulty / "pid"))


def test_a_run_that_is_cut_off_leaves_its_report_so_far(faulty):
    report, pid_file = faulty / "report.json", faulty / "pid"
    command = [*GPU_CHECK, "--binaries", faulty, "-o", report, *map(str, UNHURRIED)]
    variables = os.environ | {"HANGS": "event_cost.py", "PID_FILE": str(pid_file)}
    with subprocess.Popen(command, env=variables, stdout=subprocess.DEVNULL) as running:
        try:
            wait_until(lambda: pid_file.exists() and pid_file.read_text())
            so_far = json.loads(report.read_text())
        finally:
            running.terminate()
    assert [check["name"] for check in so_far["checks"]] == ["/bin/true"]
    assert so_far["pending"] == [check.name for check in CHECKS[1:]]
    wait_until(lambda: has_ended(pid_file))


def test_bad_arguments_are_explained(tmp_path):
    assert "  doctor\n" in call([*GPU_CHECK, "--only", "?"], status=2, cwd=tmp_path).stderr
    assert "no memhook" in call([*GPU_CHECK, "--binaries", "."], status=2, cwd=tmp_path).stderr
