"""CUDA's calls, by every route and client, against the simulated GPU's own ledger."""

import json
import re
import sys

import pytest
from harness import (
    BUILT,
    CACHE,
    LIBRARY,
    MIB,
    PROGRAMS,
    account,
    call,
    memhook,
    memhook_json,
)
from test_simgpu import before_teardown

# Why a function whose name sounds like memory has no hook.
NOT_HOOKED = {
    r"cuMem(Alloc|AllocPitch|AllocHost|Free)|cuArray(3D)?Create|cuCtxCreate": "before CUDA 3.2",
    r"cuMemAddress(Reserve|Free)": "address space only",
    r"cu(da)?GraphAddMem(Alloc|Free)Node": "read from the graph when it is instantiated",
    r"cuda(Graph(Instantiate\w*|Launch|ExecDestroy)|MemPoolDestroy)": "seen in the driver",
    r"\w*(Get|Set)(Params|Attribute|Access|Allocation\w+)\w*": "reads or sets properties",
    r"cu(da)?(Import|Destroy)External\w+|\w+PoolImportFromShareableHandle": "no memory yet",
    r"cu(da)?(Graphics|Ipc)\w*(Register|Unregister|Event)\w*": "another API's, or an event",
    r"\w*(Stream|Event|Graph|Object|Ref|Link|Fence|Semaphore|Conditional\w*)"
    r"(Create|Destroy)\w*|cu(da)?(Create|Destroy)\w*(Object|Desc)": "a handle with no size",
    r"cuLaunch": "runs a kernel",
    r"\w*(Register|Unregister)\w*(Callback|Notification)": "a callback",
    r"cu(da)?(GreenCtx|ExecutionCtx)\w+": "a part of the primary context",
    r"cuLogicalEndpoint\w+": "addresses memory that a hooked call has made",
}
SOUNDS_LIKE_MEMORY = r"Alloc|Malloc|Free|Create|Destroy|Register|Unregister|Import|OpenMem|Launch$"


def on_gpus(simgpu, count=1, **more):
    return simgpu.env | {"SIMGPU_DEVICES": count} | more


def book(summary, device, layer):
    found = [a for a in summary["accounts"] if (a["device"], a["layer"]) == (device, layer)]
    fields = ("end_bytes", "peak_bytes", "allocations", "frees", "anomalies")
    return [found[0][field] if found else 0 for field in fields]


def test_every_route_is_counted_once_on_the_allocating_device(record, cuda_program, simgpu):
    run = record(cuda_program("cuda_routes.c"), env=on_gpus(simgpu, 2))
    summary = run.summary()
    assert book(summary, "cuda:1", "driver") == [0, 511 * MIB, 9, 9, 0]
    assert book(summary, "cuda:0", "driver") == [0] * 5
    (gpu,) = summary["gpus"]
    assert (gpu["name"], gpu["capacity_bytes"]) == ("Simulated GPU", 16384 * MIB)
    assert account(summary, "cuda:1", "driver")["uuid"] == gpu["uuid"]


def test_two_runtimes_keep_their_own_callers(record, program):
    source, plugins = "two_runtimes.c", []
    for ordinal in (0, 1):
        runtime = program(source, "-shared", "-fPIC", f"-DRUNTIME={ordinal}")
        plugins.append(program(source, "-shared", "-fPIC", "-DPLUGIN", runtime))
    run = record(program(source), *plugins)
    assert run.account("cuda:0", "driver")["peak_bytes"] == 21 * MIB
    assert run.account("cuda:1", "driver")["peak_bytes"] == 41 * MIB


@pytest.mark.parametrize("per_thread", ["0", "1"])
def test_nvidias_python_bindings(per_thread, record, simgpu):
    variables = on_gpus(simgpu, CUDA_PYTHON_CUDA_PER_THREAD_DEFAULT_STREAM=per_thread)
    run = record(sys.executable, PROGRAMS / "bindings_client.py", env=variables)
    assert book(run.summary(), "cuda:0", "driver") == [0, 64 * MIB + 1, 2, 2, 0]
    assert book(run.summary(), "cpu", "pinned") == [5 * MIB, 5 * MIB, 1, 0, 0]
    assert "64.00 MiB" in memhook("summary", run.log).stdout


def test_cudarc(record, simgpu):
    run = record(BUILT / "examples/cudarc_client", env=on_gpus(simgpu))
    assert book(run.summary(), "cuda:0", "driver") == [0, 64 * MIB, 2, 2, 0]


@pytest.mark.parametrize("version", ["11", "12", "13"])
def test_nvidias_runtimes_are_given_our_wrappers(version, record, program, simgpu):
    (runtime,) = (CACHE / f"cudart{version}").rglob("libcudart.so.*")
    variables = on_gpus(simgpu, LD_AUDIT="")  # Or the simulator would replace that runtime.
    run = record(program("lookup_spy.c", "-rdynamic"), runtime, env=variables)
    owners = {}
    for name, owner in (line.split(" ", 1) for line in run.result.stdout.splitlines()):
        owners.setdefault(name, set()).add(owner)
    for name in """cuMemAlloc cuMemAllocPitch cuMemAllocManaged cuMemHostAlloc cuMemHostRegister
            cuMemAllocAsync cuMemAllocFromPoolAsync cuMemFree cuMemFreeAsync cuMemFreeHost
            cuArray3DCreate cuGraphLaunch cuDevicePrimaryCtxReset""".split():
        assert owners[name] == {str(LIBRARY)}, name
    assert str(LIBRARY) not in owners["cuDeviceGet"]


@pytest.mark.parametrize("api", ["driver", "runtime"])
@pytest.mark.parametrize("seed", range(1, 9))
def test_random_calls_match_the_ledger(seed, api, record, simgpu, tmp_path):
    command = [simgpu.folder / "random_calls", seed, 1500, api]
    ledgers = [tmp_path / "bare.json", tmp_path / "recorded.json"]
    call(command, env=on_gpus(simgpu, 3, SIMGPU_LEDGER=ledgers[0]))
    summary = record(*command, env=on_gpus(simgpu, 3, SIMGPU_LEDGER=ledgers[1])).summary()
    bare, ledger = (json.loads(path.read_text()) for path in ledgers)
    # The same contexts, synchronisations and capture violations too.
    assert ledger == bare
    ledger = before_teardown(ledger)

    books = [("cpu", "pinned", ledger["pinned"])]
    for ordinal in range(3):
        books.append((f"cuda:{ordinal}", "driver", ledger["devices"][ordinal]))
        books.append((f"cuda:{ordinal}", "managed", ledger["managed"][ordinal]))
    failures = summary["processes"][0]["failures"]
    for device, layer, theirs in books:
        expected = [theirs["live"], theirs["peak"], theirs["allocs"], theirs["frees"], 0]
        assert book(summary, device, layer) == expected, (device, layer)
        assert sum((f["device"], f["layer"]) == (device, layer) for f in failures) == theirs["ooms"]
        if layer == "driver":
            reserved = account(summary, device, layer)["reserved_peak_bytes"]
            assert (reserved or 0) == theirs["pool_reserved_peak"]


def test_a_reused_graph_handle_does_not_allocate_as_its_old_graph(record, cuda_program, simgpu):
    # Or calloc, which makes the simulator's handles, would pass over the block just freed.
    variables = on_gpus(simgpu, GLIBC_TUNABLES="glibc.malloc.tcache_count=0")
    run = record(cuda_program("reused_graph_handle.c"), env=variables)
    assert book(run.summary(), "cuda:0", "driver") == [0, 64 * MIB, 1, 1, 0]


POOL_CALLS = {"cuMemAllocAsync", "cuMemAllocFromPoolAsync"}


@pytest.mark.parametrize(
    ("version", "lacking"),
    [
        (10010, {"cuGraphLaunch", *POOL_CALLS, "cuMemCreate"}),
        (11010, {"cuGraphLaunch", *POOL_CALLS}),
        (11020, {"cuGraphLaunch"}),
    ],
)
def test_doctor_leaves_out_what_an_old_driver_lacks(version, lacking, simgpu):
    report = memhook_json("doctor", env=on_gpus(simgpu, SIMGPU_DRIVER_VERSION=version))
    checks = {check["name"]: check for check in report["checks"]}
    assert report["passed"] and report["gpu"] == "Simulated GPU"
    for name in lacking:
        assert checks.pop(name)["skipped"].startswith("this driver has no cu")
    # The runtime is newer than the driver, and says cudaErrorInsufficientDriver.
    for name in ("cudaMalloc", "cudaMallocManaged", "cudaMallocHost", "cudaMallocAsync"):
        assert checks.pop(name)["skipped"] == "CUDA error 35"
    assert {"cuMemAlloc", "cuMemHostRegister", "cuCtxDestroy"} <= set(checks)
    assert all(check["logged_bytes"] == check["bytes"] > 0 for check in checks.values())


def test_every_allocating_function_in_nvidias_headers_is_hooked_or_explained(simgpu):
    exported = set(call(["nm", "-D", "--defined-only", "-j", LIBRARY]).stdout.split())
    headers = "#include <cuda.h>\n#include <cuda_runtime_api.h>\n"
    preprocess = ["cc", "-E", "-P", "-I", simgpu.folder / "include", "-xc", "-"]
    declared = set()
    for flags in ([], ["-DCUDA_API_PER_THREAD_DEFAULT_STREAM"]):
        text = call(preprocess + flags, input=headers).stdout
        declared |= set(re.findall(r"(?:CUresult|cudaError_t)\s+(cu\w+)\s*\(", text))
    suspects = {name for name in declared if re.search(SOUNDS_LIKE_MEMORY, name)}
    assert len(suspects) > 100

    def is_explained(name):
        return any(re.fullmatch(f"({pattern})(_ptsz)?", name) for pattern in NOT_HOOKED)

    assert sorted(name for name in suspects - exported if not is_explained(name)) == []
