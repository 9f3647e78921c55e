"""The simulated GPU itself: every other GPU test trusts its ledger."""

import json
import os
import re
import signal
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import Any

import pytest
from harness import CACHE, PROGRAMS, ROOT

SOURCE = Path(__file__).parent / "simgpu"
MIB = 1 << 20
CUBLAS_HANDLE_BYTES = 8 * MIB + (128 << 10)


@dataclass
class Machine:
    """Runs programs on the simulated GPU, with a ledger and a state file of their own."""

    env: dict[str, str]
    folder: Path

    def environment(self, **variables: str) -> dict[str, str]:
        ours = ("SIMGPU_", "CUDA_", "PYTORCH_")
        inherited = {name: value for name, value in os.environ.items() if not name.startswith(ours)}
        ledger = {"SIMGPU_LEDGER": str(self.folder / "ledger.json")}
        return inherited | self.env | ledger | variables

    def run(
        self, *command: str | Path, status: int = 0, **variables: str
    ) -> subprocess.CompletedProcess[str]:
        result = subprocess.run(
            command,
            env=self.environment(**variables),
            input="",
            capture_output=True,
            text=True,
            timeout=300,
            check=False,
        )
        assert result.returncode == status, result.stderr
        return result

    @contextmanager
    def holding(self, program: Path, **variables: str) -> Iterator[tuple[int, list[str]]]:
        """Keeps a process that holds 5 MiB alive, then kills it. Gives its pid and its report."""
        pipe, env = subprocess.PIPE, self.environment(**variables)
        with subprocess.Popen([program, "hold"], env=env, stdin=pipe, stdout=pipe) as process:
            try:
                assert process.stdout
                yield process.pid, process.stdout.readline().decode().split()
            finally:
                process.kill()

    def ledger(self) -> Any:
        return json.loads((self.folder / "ledger.json").read_text())


@pytest.fixture
def machine(simgpu: Any, tmp_path: Path) -> Machine:
    return Machine(simgpu.env, tmp_path)


@pytest.fixture(scope="module")
def checks(simgpu: Any, tmp_path_factory: pytest.TempPathFactory) -> Path:
    """A folder with the programs of simgpu/checks."""
    folder = tmp_path_factory.mktemp("checks")
    flags = ["-isystem", simgpu.folder / "include", "-L", simgpu.folder]
    libraries = ["-lcuda", "-lcudart", "-lnvidia-ml", "-lcublas", "-lcublasLt", "-ldl", "-lpthread"]
    for source in (SOURCE / "checks").glob("*.c"):
        subprocess.run(["cc", *flags, source, "-o", folder / source.stem, *libraries], check=True)
    return folder


def before_teardown(ledger: Any) -> Any:
    """The ledger as the program left it, without what the runtime's exit handler then freed."""
    for book in (*ledger["devices"], *ledger["managed"], ledger["pinned"]):
        book["live"] += book.pop("teardown_bytes")
        book["frees"] -= book.pop("teardown_frees")
    return ledger


def assert_ledger_matches_tally(machine: Machine, tally: str) -> None:
    ledger = before_teardown(machine.ledger())
    reserves = [book.pop("pool_reserved_peak") for book in ledger["devices"]]
    assert ledger == json.loads(tally)
    assert all(reserves)
    assert all(book["frees"] for book in (*ledger["devices"], *ledger["managed"], ledger["pinned"]))


@pytest.mark.parametrize("api", ["driver", "runtime"])
@pytest.mark.parametrize("seed", range(6))
def test_ledger_equals_the_callers_own_tally(
    machine: Machine, simgpu: Any, api: str, seed: int
) -> None:
    program = simgpu.folder / "random_calls"
    result = machine.run(program, str(seed), "3000", api, SIMGPU_DEVICES=str(1 + seed % 3))
    assert result.stderr == ""
    assert_ledger_matches_tally(machine, result.stdout)


def test_a_seed_repeats_its_sequence(machine: Machine, simgpu: Any) -> None:
    first, again, other = (
        machine.run(simgpu.folder / "random_calls", seed, "300").stdout for seed in "112"
    )
    assert first == again != other


@pytest.mark.parametrize(
    ("program", "check"),
    [
        ("memory", "copies_are_real"),
        ("memory", "a_full_device_refuses"),
        ("memory", "a_pool_keeps_its_threshold"),
        ("memory", "mappings_alias_and_keep_memory"),
        ("memory", "a_reset_spares_pools_and_handles"),
        ("memory", "another_process_shares_bytes"),
        ("memory", "a_forked_child_has_no_cuda"),
        ("memory", "lookup_follows_version_and_flags"),
        ("blas", "each_handle_has_its_own_address_and_memory"),
        ("blas", "a_full_device_has_no_room_for_a_handle"),
        ("capture", "queries_leave_a_capture_alone"),
        ("capture", "a_graph_allocates_at_launch"),
        ("capture", "a_graph_can_be_inspected"),
    ],
)
def test_documented_behaviour(machine: Machine, checks: Path, program: str, check: str) -> None:
    assert machine.run(checks / program, check).stderr == ""
    assert machine.ledger()["capture_violations"] == 0


def test_the_runtime_releases_its_context_at_exit(machine: Machine, checks: Path) -> None:
    machine.run(checks / "memory", "the_runtime_releases_its_context_at_exit")
    (device,), pinned = machine.ledger()["devices"], machine.ledger()["pinned"]
    # Memory from a pool outlives the context.
    assert (device["teardown_bytes"], device["teardown_frees"]) == (3 * MIB, 1)
    assert (device["live"], pinned["live"], pinned["teardown_bytes"]) == (5 * MIB, 0, 7 * MIB)


@pytest.mark.parametrize(
    ("check", "call"),
    [
        ("allocating", "cuMemAlloc_v2"),
        ("querying_a_pool_from_another_thread", "cuMemPoolGetAttribute"),
        ("asking_for_the_streams_device", "cuStreamGetDevice"),
        ("synchronizing", "cuCtxSynchronize"),
        ("using_the_legacy_stream", "cuMemsetD8Async"),
        ("leaving_a_stream_unjoined", "cuStreamEndCapture"),
    ],
)
def test_illegal_call_during_capture_fails_loudly(
    machine: Machine, checks: Path, check: str, call: str
) -> None:
    result = machine.run(checks / "capture", check)
    assert result.stderr.startswith(f"simgpu: {call} is illegal during stream capture")
    assert machine.ledger()["capture_violations"] == 1


@pytest.mark.parametrize(
    ("visible", "physical"),
    [
        ("2,0", [2, 0]),
        ("1,7,0", [1]),
        ("GPU-51515151-5151-5151-5151-515151515102,1", [2, 1]),
    ],
)
def test_identity_follows_the_physical_device(
    machine: Machine, checks: Path, visible: str, physical: list[int]
) -> None:
    result = machine.run(
        checks / "memory", "hold", SIMGPU_DEVICES="3", CUDA_VISIBLE_DEVICES=visible
    )
    assert result.stdout.split()[:-1] == [f"0000:{i + 1:02}:00.0/{i}" for i in physical]
    live = [book["live"] for book in before_teardown(machine.ledger())["devices"]]
    assert live == [5 * MIB] + [0] * (len(physical) - 1)


def test_only_the_process_that_used_cuda_writes_a_ledger(machine: Machine, checks: Path) -> None:
    pattern = str(machine.folder / "ledger-%p.json")
    machine.run(checks / "memory", "a_forked_child_has_no_cuda", SIMGPU_LEDGER=pattern)
    (ledger,) = machine.folder.iterdir()
    assert ledger.stem.removeprefix("ledger-").isdigit()


def test_a_bad_setting_stops_the_program(machine: Machine, checks: Path) -> None:
    result = machine.run(checks / "memory", "hold", status=2, SIMGPU_MEM_MB="1G")
    assert "SIMGPU_MEM_MB=1G" in result.stderr


def test_nvml_sees_living_processes_and_their_contexts(machine: Machine, checks: Path) -> None:
    shared = {
        "SIMGPU_STATE": str(machine.folder / "state"),
        "SIMGPU_DEVICES": "2",
        "SIMGPU_CONTEXT_MB": "100",
        "CUDA_VISIBLE_DEVICES": "1",
    }

    def sample() -> list[Any]:
        lines = machine.run(checks / "sample", status=0, **shared).stdout.splitlines()
        return [json.loads(line) for line in lines]

    with machine.holding(checks / "memory", **shared) as (first, _):
        with machine.holding(checks / "memory", **shared) as (second, report):
            idle, busy = sample()
            assert report[-1] == "210"
            assert (idle["used"], idle["processes"]) == (0, {})
            assert busy["used"] == 210 * MIB
            assert busy["processes"] == {str(first): 105 * MIB, str(second): 105 * MIB}
            assert busy["milliwatts"] > idle["milliwatts"] > 0
        assert sample()[1]["processes"] == {str(first): 105 * MIB}


def test_context_overhead_stays_out_of_the_books(machine: Machine, checks: Path) -> None:
    result = machine.run(checks / "memory", "hold", SIMGPU_CONTEXT_MB="100")
    assert result.stdout.split()[-1] == "105"
    assert machine.ledger()["devices"][0]["peak"] == 5 * MIB


def test_nvml_can_refuse_to_measure(machine: Machine, checks: Path) -> None:
    result = machine.run(checks / "sample", SIMGPU_NVML_UNSUPPORTED="1")
    assert json.loads(result.stdout)["statuses"] == [3, 3, 3]


@pytest.mark.parametrize("per_thread", ["0", "1"])
def test_cuda_bindings(machine: Machine, per_thread: str) -> None:
    script = SOURCE / "checks/bindings.py"
    machine.run(sys.executable, script, CUDA_PYTHON_CUDA_PER_THREAD_DEFAULT_STREAM=per_thread)
    ledger = machine.ledger()
    assert (ledger["devices"][0]["peak"], ledger["devices"][0]["live"]) == (1200, 0)
    assert (ledger["managed"][0]["live"], ledger["pinned"]["live"]) == (30, 4)


@pytest.mark.parametrize(
    ("allocator", "figure", "difference_bytes"),
    [
        # The forward and the backward pass run on different threads, and each has a handle.
        ("backend:native", "peak", -2 * CUBLAS_HANDLE_BYTES),
        ("expandable_segments:True", "peak", -2 * CUBLAS_HANDLE_BYTES),
        # PyTorch adds the reserve for graphs, here one chunk, to its pool's.
        ("backend:cudaMallocAsync", "pool_reserved_peak", 32 * MIB),
    ],
)
def test_pytorch_trains_and_replays_graphs(
    machine: Machine, allocator: str, figure: str, difference_bytes: int
) -> None:
    script = SOURCE / "checks/train.py"
    result = machine.run(
        sys.executable, script, SIMGPU_DEVICES="2", PYTORCH_CUDA_ALLOC_CONF=allocator
    )
    report, ledger = json.loads(result.stdout), machine.ledger()
    assert report["replayed"] == [[0, 1, 2, 3]] * 2
    assert report["reserved"] == [book[figure] + difference_bytes for book in ledger["devices"]]
    assert ledger["capture_violations"] == 0


def test_python_waits_for_autograd_at_exit(machine: Machine) -> None:
    command = sys.executable, PROGRAMS / "fit/late_autograd.py"
    assert "autograd has tidied up" in machine.run(*command).stderr
    unaided = machine.run("env", "-u", "SIMGPU_PYTHON", *command, status=-signal.SIGABRT)
    assert "terminate called without an active exception" in unaided.stderr


def test_runs_with_the_runtime_wheel_alone(tmp_path: Path) -> None:
    site, out = tmp_path / "site", tmp_path / "out"
    (wheel,) = (d for d in metadata.distributions() if d.name.startswith("nvidia-cuda-runtime"))
    for file in wheel.files or []:
        (site / file).parent.mkdir(parents=True, exist_ok=True)
        (site / file).symlink_to(file.locate())
    subprocess.run([sys.executable, SOURCE / "prepare.py", out, site], check=True)
    machine = Machine(json.loads((out / "env.json").read_text()), tmp_path)
    result = machine.run(out / "random_calls", "1", "1000", "runtime")
    assert_ledger_matches_tally(machine, result.stdout)


def test_the_drivers_functions_are_those_of_nvidias_headers() -> None:
    (header,) = (CACHE / "cudart13").rglob("cudaTypedefs.h")
    command = ["cc", "-E", "-P", "-D__CUDA_API_VERSION_INTERNAL", "-I", header.parent, header]
    text = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    declared = set(re.findall(r"\bCUresult\s+(cu\w+)\s*\(", text))
    versions: dict[str, set[int]] = {}
    for base, version in re.findall(r"\bPFN_(cu\w+?)_v(\d{4,})\)", text):
        versions.setdefault(base, set()).add(int(version))
    expected = []
    for base, numbers in sorted(versions.items()):
        symbols = [s for s in (base, *(f"{base}_v{n}" for n in range(2, 10))) if s in declared]
        # The headers do not state the pairs, but both sequences ascend and end together.
        for since, symbol in sorted(zip(sorted(numbers)[::-1], symbols[::-1], strict=False)):
            twins = [suffix for suffix in ("_ptsz", "_ptds") if symbol + suffix in declared]
            expected.append(" ".join([symbol, str(since), *twins]))
    rows = (ROOT / "simulator/src/driver/functions.txt").read_text().splitlines()
    assert [row for row in rows if not row.startswith("#")] == expected
