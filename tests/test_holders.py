"""What keeps each tensor alive, in two releases of PyTorch and in each release of Python."""

import json
import shutil
import subprocess
import sys
from types import SimpleNamespace

import pytest
from harness import CACHE, KIB, PROGRAMS, Recorded, build_once, call, memhook, preloaded

NO_OBJECT = "(no Python object)"
OBJECTS = """containers attributes functions shortest huge library frames tracebacks garbage
    living_cycles""".split()
TENSORS = """views array gradient model graph spent_graph custom_graphs dead_graph
    shared_with_garbage failure_in_backward""".split()
SETTINGS = [(release, device) for release in ("latest", "oldest") for device in ("cuda", "cpu")]
CROSSED = [("latest", "cuda"), ("oldest", "cpu")]
HOLDERS = {"MEMHOOK_HOLDERS": 1}
CASES = [
    pytest.param(*setting, scene, marks=pytest.mark.xdist_group("holders-" + "-".join(setting)))
    for setting in SETTINGS
    for scene in OBJECTS + TENSORS
    if (setting[1], scene) != ("cuda", "array")
]


@pytest.fixture
def torch(request, release, device):
    """The Python that has this release, its variables, and the filters that select its tensors."""
    python, gpu = {
        "latest": (sys.executable, "simgpu"),
        "oldest": (CACHE / "torch2.5/bin/python", "oldest_simgpu"),
    }[release]
    variables = HOLDERS | (request.getfixturevalue(gpu).env if device == "cuda" else {})
    # Only the host's own records tell of a failure there. Without them PyTorch loads sooner.
    variables["MEMHOOK_HOST"] = int(device == "cpu")
    return SimpleNamespace(python=python, env=variables, filters=["--device", device])


def play(folder, command, variables, scene):
    """Runs all scenes once. Gives one's holders at its failure, and what it saw of itself."""

    def run(folder):
        result = call(command, env=preloaded(folder / "log") | variables)
        (folder / "output").write_text(json.dumps([result.stdout, result.stderr]))

    stdout, stderr = json.loads((build_once(folder, run) / "output").read_text())
    seen = {line["scene"]: line for line in map(json.loads, stdout.splitlines())}
    assert scene in seen, stderr
    (log,) = (folder / "log").glob(f"*-{seen[scene]['pid']}-*.memhook")
    return Recorded(log, subprocess.CompletedProcess([], 0)), seen[scene]


@pytest.mark.parametrize(("release", "device", "scene"), CASES)
def test_each_holder_has_its_bytes(torch, release, device, scene, shared_folder):
    name, scenes = ("objects", OBJECTS) if scene in OBJECTS else ("tensors", TENSORS)
    command = [torch.python, PROGRAMS / f"holders_{name}.py", device, *scenes]
    folder = shared_folder / f"holders-{name}-{release}-{device}"
    run, seen = play(folder, command, torch.env, scene)
    found = run.bytes_by("holder", *torch.filters, "--at", "oom")
    if "allocated" in seen:
        assert sum(found.values()) == seen["allocated"]
    if device == "cuda" and scene in ("model", "graph"):
        # cuBLAS's workspaces.
        found.pop(NO_OBJECT, None)
    assert found == seen["bytes"]


@pytest.mark.parametrize("minor", range(9, 15))
def test_each_release_of_python_is_read(minor, program, tmp_path):
    home = CACHE / f"python3.{minor}"
    flags = ["-shared", "-fPIC", "-I", home / f"include/python3.{minor}"]
    shutil.copy(program("holders_stand_in.cpp", *flags), tmp_path / "libtorch_python.so")
    (tmp_path / "torch.py").write_text(
        "import atexit, sys\n"
        "from importlib.util import module_from_spec, spec_from_file_location\n"
        f"path = {str(tmp_path / 'libtorch_python.so')!r}\n"
        "sys.modules['torch'] = module_from_spec(spec_from_file_location('torch', path))\n"
    )
    python, variables = home / "bin/python", HOLDERS | {"PYTHONPATH": tmp_path}
    for scene in OBJECTS:
        command = [python, PROGRAMS / "holders_objects.py", "cpu", *OBJECTS]
        run, seen = play(tmp_path / "scenes", command, variables, scene)
        assert run.bytes_by("holder", "--at", "oom") == seen["bytes"]

    script = "import torch; kept = [torch.empty(1024) for _ in range(8)]"
    result = call([python, "-c", script], env=preloaded(tmp_path / "log") | variables)
    found = Recorded(tmp_path / "log", result).bytes_by("holder", "--at", "end")
    assert found == {"__main__.kept[*]": 8 * KIB}


@pytest.mark.parametrize(("release", "device"), CROSSED)
def test_the_program_cannot_tell(torch, device, record):
    command = [torch.python, PROGRAMS / "holders_watchful.py", device]
    run = record(*command, env=torch.env, status=3)
    plain = record(*command, env=torch.env | {"MEMHOOK_HOLDERS": 0}, status=3)
    assert (run.result.stdout, run.result.stderr) == (plain.result.stdout, plain.result.stderr)
    seen = run.printed()
    assert seen["calls"] == ["fail", "<lambda>", "block"]
    assert not (seen["collections"] or seen["references"] or seen["kept alive"])

    expected = {
        "__main__.instance.value": KIB,
        "__main__.elements[*]": 2 * KIB,
        "__main__.mapping['key']": 4 * KIB,
        "__main__.kind.value": 8 * KIB,
        "__main__.subclassed": 16 * KIB,
        "__main__.leaf": 512,
        "__main__.output": 512 + 128 * KIB,
        "garbage": 64 * KIB,
    }
    assert run.bytes_by("holder", *torch.filters, "--at", "end") == expected
    expected["__main__.plain"] = 32 * KIB
    assert run.bytes_by("holder", *torch.filters, "--at", "oom") == expected
    assert "--holders" in memhook("top", plain.log, "--by", "holder", status=None).stderr


def test_a_retry_in_the_handler_is_told_from_the_first_failure(record, simgpu):
    variables = simgpu.env | HOLDERS | {"SIMGPU_MEM_MB": 512, "MEMHOOK_HOST": 0}
    run = record(sys.executable, PROGRAMS / "holders_retry.py", env=variables, status=1)
    path, held = ".__traceback__ > attempt() local saved[*]", run.printed()
    assert run.bytes_by("holder", "--at", "oom") == {f"exception{path}": held}
    assert run.bytes_by("holder", "--at", "end") == {f"sys.last_value.__context__{path}": held}


def test_a_host_with_no_memory_left_loses_only_the_census(record):
    run = record(sys.executable, PROGRAMS / "holders_exhausted.py", env=HOLDERS)
    assert run.result.stderr == ""
    (warning,) = run.summary()["warnings"]
    assert "census" in warning and "given up" in warning


def test_without_the_flag_python_is_left_alone(record):
    script = "import atexit, torch; n = atexit._ncallbacks(); torch.ones(9); torch.ones(9); "
    script += "print(atexit._ncallbacks() - n)"
    assert record(sys.executable, "-c", script, env={"MEMHOOK_HOST": 0}).printed() == 0


@pytest.mark.parametrize(("release", "device"), CROSSED)
@pytest.mark.parametrize(
    ("job", "holder"),
    [
        ("cyclic", "garbage"),
        ("threaded", "leaking() local history[*]"),
        ("training", "Sequential.forward() local input"),
    ],
)
def test_a_periodic_census_sees_a_job_that_never_fails(torch, device, job, holder, record):
    run = record(torch.python, PROGRAMS / "holders_loop.py", device, job, env=torch.env)
    rows = run.top("holder", *torch.filters)
    assert rows[0]["name"] == holder
    assert rows[0]["bytes"] > sum(row["bytes"] for row in rows[1:])


@pytest.mark.parametrize(("release", "device"), [("latest", "cuda")])
def test_a_healthy_loop_has_no_garbage(torch, device, record):
    run = record(torch.python, PROGRAMS / "holders_loop.py", device, "healthy", env=torch.env)
    assert "garbage" not in run.bytes_by("holder", *torch.filters)
    assert run.summary()["findings"] == []


@pytest.mark.parametrize(("release", "device"), [("latest", "cpu")])
def test_forks_and_loader_workers_are_unharmed(torch, record):
    run = record(torch.python, PROGRAMS / "holders_children.py", env=torch.env)
    assert run.result.stdout.split() == ["50", str(100_000 * sum(range(200)))]
    assert "Error" not in run.result.stderr
    found = run.bytes_by("holder", *torch.filters, "--at", "end")
    assert found["__main__.kept[*]"] == 200 * 100_000 * 8


@pytest.mark.parametrize(("release", "device"), [("latest", "cuda")])
def test_a_census_may_run_beside_a_backward_pass(torch, device, record):
    run = record(torch.python, PROGRAMS / "holders_racing.py", device, env=torch.env)
    for pid in run.printed():
        (log,) = run.log.glob(f"*-{pid}-*.memhook")
        found = Recorded(log, run.result).bytes_by("holder", *torch.filters, "--at", "oom")
        assert found["__main__.kept[*]"] == 8 * KIB
        assert "garbage" not in found
