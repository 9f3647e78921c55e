"""Prepares a folder against which programs are compiled for the simulated GPU, and run on it."""

import argparse
import json
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

SOURCE = Path(__file__).resolve().parent
BUILT = Path(os.environ.get("CARGO_TARGET_DIR", SOURCE.parents[1] / "target")) / "release"
AUTOGRAD_EXIT = SOURCE.parents[1] / "simulator/python/memhook_fit/autograd_exit.py"
LOAD = "import ctypes, sys; [ctypes.CDLL(name) for name in sys.argv[1:]]"


def wheel_files(site_packages: Path, *patterns: str) -> list[Path]:
    """For each pattern that NVIDIA's wheels have a file for, the newest release's."""
    found = (sorted(site_packages.glob(f"nvidia/*/{pattern}")) for pattern in patterns)
    return [max(paths, key=lambda path: path.name) for paths in found if paths]


def gather_headers(out: Path, site_packages: Path) -> None:
    """Fills OUT/include from NVIDIA's wheels, and adds what they leave out."""
    shutil.copytree(SOURCE / "include", out / "include")
    for known in wheel_files(site_packages, "include/cuda.h", "include/cublas_v2.h"):
        for header in known.parent.glob("*.h*"):
            if not (out / "include" / header.name).exists():
                (out / "include" / header.name).symlink_to(header)


def link_facades(out: Path, site_packages: Path, variables: dict[str, str]) -> None:
    """A facade is made when its library is first loaded. The linker needs one before that."""
    patterns = ("lib/libcudart.so.*", "lib/libcublas.so.*", "lib/libcublasLt.so.*")
    libraries = ["libcuda.so.1", "libnvidia-ml.so.1", *wheel_files(site_packages, *patterns)]
    subprocess.run(
        [sys.executable, "-c", LOAD, *map(str, libraries)], env=os.environ | variables, check=True
    )
    for code in list(out.glob("*/lib*.code")):
        facade = code.with_suffix("")
        for name in (facade.name, facade.name.partition(".so")[0] + ".so"):
            (out / name).symlink_to(facade.relative_to(out))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path, help="a new or empty folder")
    parser.add_argument("site_packages", type=Path, help="holds nvidia-cuda-runtime, or torch")
    arguments = parser.parse_args()
    out, site_packages = arguments.out.resolve(), arguments.site_packages.resolve()
    if not wheel_files(site_packages, "lib/libcudart.so.*"):
        parser.error(f"{site_packages} has no CUDA runtime: install nvidia-cuda-runtime")
    gather_headers(out, site_packages)
    variables = {
        "LD_AUDIT": str(shutil.copy(BUILT / "libmemhook_simulator.so", out)),
        "LD_LIBRARY_PATH": str(out),
        "SIMGPU_LIBRARIES": str(out),
        "SIMGPU_PYTHON": str(shutil.copy(AUTOGRAD_EXIT, out)),
        "USE_HUB_KERNELS": "0",  # Or transformers downloads kernels for the device.
    }
    link_facades(out, site_packages, variables)
    flags = ["-std=gnu11", "-D_GNU_SOURCE", "-O1", "-g", "-Wall", "-Wno-deprecated-declarations"]
    paths = ["-isystem", out / "include", "-L", out, "-o", out / "random_calls"]
    command = ["cc", *flags, *paths, SOURCE / "random_calls.c", "-lcuda", "-lcudart"]
    subprocess.run([str(word) for word in command], check=True)
    (out / "env.json").write_text(json.dumps(variables, indent=2) + "\n")
    exports = (f"export {name}={shlex.quote(value)}\n" for name, value in variables.items())
    (out / "env.sh").write_text("".join(exports))


if __name__ == "__main__":
    main()
