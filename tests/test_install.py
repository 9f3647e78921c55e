"""Each way to install, outside the checkout and with its build folder gone."""

import json
import os
import re
import shutil
import sys
import tarfile
import zipfile

import pytest
from harness import CACHE, MIB, PROGRAMS, ROOT, TESTS, account, build_once, call, line_of
from test_fit import JOBS, dry_run

# One worker builds for all of them.
pytestmark = pytest.mark.xdist_group("install")


def build_with(*command, **options):
    """At the lowest priority, so that the tests beside it keep their pace."""
    call(["nice", "-n", "19", *command], timeout=3600, **options)


@pytest.fixture(scope="session")
def released(shared_folder):
    def own_releases():
        return {path: path.stat().st_mtime_ns for path in ROOT.glob("dist/*")}

    def build(folder):
        before = own_releases()
        build_with(ROOT / "scripts/release", "-o", folder)
        assert own_releases() == before

    return build_once(shared_folder / "dist", build)


@pytest.fixture(scope="session")
def from_git(shared_folder):
    """pip and cargo install from a clone, into paths with a space. Then their build goes."""

    def build(folder):
        clone, target = folder / "clone", folder / "target"
        call(["git", "clone", "--quiet", ROOT, clone])
        variables = {"CARGO_TARGET_DIR": target, "MEMHOOK_EMBED_LIBRARY": ""}
        # What is tested here is where the files land. `released` has the optimised code.
        variables |= {"CARGO_PROFILE_RELEASE_OPT_LEVEL": 0}
        call([sys.executable, "-m", "venv", folder / "by pip"])
        pip = [folder / "by pip/bin/python", "-m", "pip"]
        build_with(*pip, "install", f"git+file://{clone}", env=variables)
        cargo = ["cargo", "install", "--locked", "--git", f"file://{clone}", "memhook"]
        build_with(*cargo, "--root", folder / "by cargo", env=variables)
        shutil.rmtree(clone)
        shutil.rmtree(target)

    return build_once(shared_folder / "from_git", build)


def assert_works(prefix, program, tmp_path):
    """With a home that cannot be written, and a preload of the user's own."""
    variables = {
        "HOME": "/proc/none",
        "XDG_CACHE_HOME": "",
        "XDG_RUNTIME_DIR": "",
        "TMPDIR": tmp_path,
    }
    variables["PATH"] = f"{prefix}/bin:{os.environ['PATH']}"
    script = f"""LD_PRELOAD=$(memhook lib) {program("known_blocks.c")}
        memhook summary --json >bare.json
        LD_PRELOAD=libjemalloc.so.2 memhook run -o logs -- grep -l libjemalloc /proc/self/maps"""
    result = call(["sh", "-ec", script], env=variables, cwd=tmp_path)
    summary = json.loads((tmp_path / "bare.json").read_text())
    assert account(summary, "cpu", "heap")["peak_bytes"] // MIB == 24
    assert "cpu heap" in result.stderr and "warning" not in result.stderr
    serve = [sys.executable, ROOT / "examples/serve.py"]
    dry = dry_run(tmp_path, "--gpu t4", *serve, binary=prefix / "bin/memhook", env=variables)
    assert dry.answer["gpus"][0]["allocated_peak_bytes"] // MIB == 868


def assert_package_works(prefix, tmp_path):
    code = "import memhook; print(memhook.load('logs')['summary']['processes'][0]['command'][0])"
    assert call([prefix / "bin/python", "-c", code], cwd=tmp_path).stdout == "grep\n"


def unpack(released, processor, prefix):
    (tarball,) = released.glob(f"*-{processor}-linux.tar.gz")
    with tarfile.open(tarball) as archive:
        archive.extractall(prefix, filter="data")
    return prefix


def test_pip_install_from_git(from_git, program, tmp_path):
    assert_works(from_git / "by pip", program, tmp_path)
    assert_package_works(from_git / "by pip", tmp_path)


def test_cargo_install_from_git(from_git, program, tmp_path):
    assert_works(from_git / "by cargo", program, tmp_path)


@pytest.fixture(scope="session")
def from_wheel(released, tmp_path_factory):
    prefix = tmp_path_factory.mktemp("venv")
    (wheel,) = released.glob("libmemhook-*manylinux_2_17_x86_64.whl")
    call([sys.executable, "-m", "venv", prefix])
    call([prefix / "bin/pip", "install", "--no-index", wheel])
    return prefix


def test_the_wheel(released, from_wheel, program, tmp_path):
    assert_works(from_wheel, program, tmp_path)
    assert_package_works(from_wheel, tmp_path)
    with zipfile.ZipFile(next(released.glob("*aarch64.whl"))) as other:
        assert any(name.endswith("/scripts/memhook") for name in other.namelist())


@pytest.fixture
def fit_from_wheel(from_wheel, tmp_path):
    def run(flags, *arguments):
        binary = from_wheel / "bin/memhook"
        return dry_run(tmp_path, flags, sys.executable, *arguments, binary=binary)

    return run


def test_the_wheel_fits_a_fine_tune_and_keeps_the_old_checkpoint(fit_from_wheel, tmp_path):
    checkpoint = tmp_path / "output/checkpoint-2/model.safetensors"
    checkpoint.parent.mkdir(parents=True)
    checkpoint.write_text("last week's")
    run = fit_from_wheel("--gpu a100-80gb", JOBS / "llama.py", "plain")
    assert run.roles["optimizer"] == pytest.approx(2 * run.roles["weights"], rel=0.05)
    assert checkpoint.read_text() == "last week's"


def test_the_wheel_fits_a_lora(fit_from_wheel):
    run = fit_from_wheel("--gpu 4090", JOBS / "llama.py", "lora")
    assert 0 < run.roles["optimizer"] < run.roles["weights"] / 10


def test_the_wheel_fits_a_generation(fit_from_wheel):
    assert (
        fit_from_wheel("--gpu h100", JOBS / "llama.py", "generate").said.count("generated 12") == 3
    )


def test_the_wheel_fits_a_resnet(fit_from_wheel):
    run = fit_from_wheel("--gpu a10", JOBS / "networks.py", "resnet")
    assert run.roles["activations"] > 10 * run.roles["weights"] and "cuDNN" in run.caveats


def test_the_wheel_fits_two_ranks(fit_from_wheel):
    torchrun = ["-m", "torch.distributed.run", "--standalone", "--nproc-per-node", 2]
    run = fit_from_wheel("--gpu t4 --gpus 2", *torchrun, JOBS / "ranks.py", "ddp")
    assert [gpu["device"] for gpu in run.answer["gpus"]] == ["cuda:0", "cuda:1"]


def test_the_wheel_has_the_pytest_plugin(from_wheel, tmp_path):
    call([from_wheel / "bin/pip", "install", "pytest==7.0.1"])
    test = "import pytest\n@pytest.mark.limit_host_memory('1MiB')\ndef test(): bytearray(9 << 20)\n"
    (tmp_path / "test_it.py").write_text(test)
    call([from_wheel / "bin/pytest", "--strict-markers"], cwd=tmp_path)
    result = call([from_wheel / "bin/pytest", "--memhook"], cwd=tmp_path, status=1)
    assert "over the budget of 1.00 MiB" in result.stdout


def test_the_tarball(released, program, tmp_path):
    prefix = unpack(released, "x86_64", tmp_path / "prefix")
    assert_works(prefix, program, tmp_path)
    variables = {
        "LD_LIBRARY_PATH": prefix / "lib",
        "LD_PRELOAD": "libmemhook.so",
        "MEMHOOK_OUT": "bare",
    }
    assert call(["/bin/true"], env=variables, cwd=tmp_path).stderr == ""
    assert len(list((tmp_path / "bare").iterdir())) == 1


@pytest.mark.parametrize("processor", ["x86_64", "aarch64"])
def test_the_main_job_on_glibc_2_17(processor, released, tmp_path):
    """That glibc has no _dl_find_object, and qemu no vDSO.

    Both the program and the reader run under qemu.
    """
    prefix = unpack(released, processor, tmp_path / "prefix")
    (toolchain,) = CACHE.glob("toolchain-*")
    triple = f"{processor}-conda-linux-gnu"
    sysroot = toolchain / triple / "sysroot"
    libgcc = call([toolchain / f"bin/{triple}-gcc", "-print-file-name=libgcc_s.so.1"]).stdout
    libraries = f"{sysroot}/lib64:{sysroot}/usr/lib64:{os.path.dirname(libgcc)}"
    qemu = [f"qemu-{processor}", "-L", sysroot, "-E", f"LD_LIBRARY_PATH={libraries}"]

    def recorded(source, *arguments):
        binary, log = tmp_path / source.stem, tmp_path / f"{source.stem}.log"
        compiler = [toolchain / f"bin/{triple}-gcc", "-O2", "-g", "-fno-builtin", "-pthread"]
        call([*compiler, "-I", TESTS / "hosts", source, "-o", binary, "-ldl"])
        preload = ["-E", f"LD_PRELOAD={prefix}/lib/libmemhook.so", "-E", f"MEMHOOK_OUT={log}"]
        assert call([*qemu, *preload, binary, *arguments]).stderr == ""
        return lambda *view: json.loads(
            call([*qemu, prefix / "bin/memhook", *view, log, "--json"]).stdout
        )

    source = PROGRAMS / "growing.c"
    read = recorded(source, "leak")
    assert {row["name"]: row["bytes"] for row in read("top")["rows"]}[
        line_of(source, "// list")
    ] > 7 * MIB
    # This glibc's _start has no unwind table on aarch64.
    stack = read("top", "--by", "stack")["rows"][0]["name"]
    assert re.search(r";__libc_start_main [^;]*;main ", stack)
    for case in ("fork_child_peak", "cross_thread_free", "dlsym_optional_gpu"):
        processes = recorded(TESTS / f"hosts/{case}.c")("summary")["processes"]
        peak = max(account(process, "cpu", "heap")["peak_bytes"] for process in processes)
        assert peak // MIB == (0 if case.startswith("dlsym") else 64)
