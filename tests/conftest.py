"""Fixtures of the end-to-end tests. `scripts/test` builds and installs what they need."""

import json
import resource
import sys
import sysconfig
from pathlib import Path
from types import SimpleNamespace

import pytest
from harness import CACHE, MEMHOOK, TESTS, Recorded, build_once, call, compile_program, preloaded

resource.setrlimit(resource.RLIMIT_CORE, (0, 0))


@pytest.fixture(scope="session")
def shared_folder(tmp_path_factory, worker_id):
    """A folder that all of one run's workers share."""
    base = tmp_path_factory.getbasetemp()
    return base if worker_id == "master" else base.parent


def build_simgpu(folder, site_packages):
    script = TESTS / "simgpu" / "prepare.py"
    build_once(folder, lambda out: call([sys.executable, script, out, site_packages]))
    return SimpleNamespace(folder=folder, env=json.loads((folder / "env.json").read_text()))


@pytest.fixture(scope="session")
def simgpu(shared_folder):
    """The simulated GPU: its folder, and the variables that make programs use it."""
    return build_simgpu(shared_folder / "simgpu", sysconfig.get_path("purelib"))


@pytest.fixture(scope="session")
def oldest_simgpu(shared_folder):
    """The same for the oldest release of PyTorch that is supported, which has CUDA 12."""
    (site_packages,) = (CACHE / "torch2.5").glob("lib/python3.*/site-packages")
    return build_simgpu(shared_folder / "oldest-simgpu", site_packages)


@pytest.fixture(scope="session")
def program(shared_folder):
    """Compiles a C or C++ file, named relative to tests/programs, and gives the binary."""

    def build(source, *flags):
        return compile_program(shared_folder, TESTS / "programs" / source, flags)

    return build


@pytest.fixture(scope="session")
def cuda_program(program, simgpu):
    """As `program`, linked with the simulated GPU's libraries."""
    folder = simgpu.folder

    def build(source, *flags):
        linking = ["-L", folder, f"-Wl,-rpath,{folder}", "-Wl,--as-needed", "-lcuda", "-lcudart"]
        return program(source, "-I", folder / "include", *flags, *linking)

    return build


@pytest.fixture
def record(tmp_path):
    """Runs a command under a bare preload, in the test's own folder."""
    count = 0

    def run(*command, env=None, status=0, **options):
        nonlocal count
        count += 1
        log = Path(tmp_path, f"log{count}")
        variables = preloaded(log) | (env or {})
        return Recorded(log, call(command, env=variables, status=status, cwd=tmp_path, **options))

    return run


@pytest.fixture
def sampled(tmp_path):
    """As `record`, under `memhook run`, which takes samples."""
    count = 0

    def run(*command, env=None, status=0, flags=()):
        nonlocal count
        count += 1
        log = Path(tmp_path, f"sampled{count}")
        whole = [MEMHOOK, "run", "-q", "-o", log, *flags, "--", *command]
        return Recorded(log, call(whole, env=env, status=status, cwd=tmp_path))

    return run
