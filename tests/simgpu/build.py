"""Builds the simulated GPU against the NVIDIA wheels in a site-packages folder."""

import argparse
import json
import os
import shlex
import shutil
import subprocess
import sys
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import entry_points

SOURCE = Path(__file__).resolve().parent
CC = shlex.split(os.environ.get("CC", "cc"))
FLAGS = ["-std=gnu11", "-D_GNU_SOURCE", "-fPIC", "-Wno-deprecated-declarations"]
# A function that no header declares is an error, so a misspelt entry point cannot slip through.
CHECKED = ["-O1", "-g", "-Wall", "-Werror=missing-prototypes", "-Werror=incompatible-pointer-types"]

CUDA_NOT_SUPPORTED = 801
NVML_NOT_SUPPORTED = 3

# Calls that return nothing and change nothing that is modelled: code, access rights and hints.
DRIVER_WITHOUT_EFFECT = (
    r"cu(FuncSet(Attribute|CacheConfig)|ModuleUnload|Ctx(En|Dis)ablePeerAccess|MemPoolSetAccess"
    r"|Mem(Advise|PrefetchAsync)|StreamAttachMemAsync)(_v2)?(_ptsz)?"
)
RUNTIME_WITHOUT_EFFECT = (
    r"cuda(FuncSet(Attribute|CacheConfig)|Device(En|Dis)ablePeerAccess|MemPoolSetAccess"
    r"|Mem(Advise|PrefetchAsync)|StreamAttachMemAsync|Profiler(Start|Stop))(_v2)?(_ptsz)?"
    r"|__cuda(Register|Unregister|InitModule)\w*"
)
# PyTorch insists that these exist.
NVML_REFUSED = {
    "nvmlDeviceGetGpuFabricInfoV",
    "nvmlDeviceGetNvLinkRemoteDeviceType",
    "nvmlDeviceGetNvLinkRemotePciInfo_v2",
}


def run(*command: str | Path, text: str | None = None) -> str:
    """Runs a tool and returns its output; its diagnostics go to stderr."""
    return subprocess.run(command, input=text, stdout=subprocess.PIPE, text=True, check=True).stdout


def functions(*nm_arguments: str | Path) -> set[str]:
    """The global functions that object files or a library define."""
    rows = (line.split() for line in run("nm", "--defined-only", *nm_arguments).splitlines())
    return {row[2].partition("@")[0] for row in rows if len(row) == 3 and row[1] in ("T", "W")}


def exports(library: Path) -> set[str]:
    """The API that one of NVIDIA's libraries exports."""
    return {name for name in functions("-D", library) if name.startswith(("cu", "__cuda"))}


def link_into(folder: Path, targets: Iterable[Path]) -> None:
    """Links each target into a folder, unless its name is taken."""
    folder.mkdir(parents=True, exist_ok=True)
    for target in targets:
        if not (folder / target.name).exists():
            (folder / target.name).symlink_to(target)


class Builder:
    """Builds the libraries in one output folder."""

    def __init__(self, out: Path, site_packages: Path) -> None:
        self.out = out
        self.site_packages = site_packages
        self.work = out / "build"
        self.cc = [*CC, *FLAGS, "-isystem", str(out / "include"), "-I", str(SOURCE)]

    def wheel_file(self, pattern: str) -> Path | None:
        """A file of NVIDIA's wheels; the newest release's, if there are several."""
        found = self.site_packages.glob(f"nvidia/*/{pattern}")
        return max(found, key=lambda path: path.name, default=None)

    def gather_headers(self, runtime: Path) -> None:
        """Fills OUT/include from NVIDIA's wheels, and adds what they leave out."""
        folders = [runtime.parent.parent / "include"]
        for header in ("include/cublas_v2.h", "include/nvml.h"):
            if found := self.wheel_file(header):
                folders.append(found.parent)
        for folder in folders:
            link_into(self.out / "include", folder.glob("*.h*"))
        shutil.copytree(SOURCE / "include", self.out / "include", dirs_exist_ok=True)

    def preprocess(self, header: str, *flags: str) -> str:
        return run(*self.cc, *flags, "-E", "-P", "-", text=f'#include "{header}"\n')

    def compile(self, *patterns: str) -> list[Path]:
        def compile_one(source: Path) -> Path:
            target = self.work / f"{source.parent.name}-{source.stem}.o"
            run(*self.cc, *CHECKED, "-c", source, "-o", target)
            return target

        sources = [source for pattern in patterns for source in sorted(SOURCE.glob(pattern))]
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            return list(pool.map(compile_one, sources))

    def link(
        self,
        soname: str,
        objects: list[Path],
        *generated: str,
        versioned: bool,
        exported: Iterable[str] = ("cu*", "__cuda*", "nvml*"),
    ) -> None:
        """Links a library that exports only its API, and whose own calls cannot be interposed."""
        sources = [self.work / f"{soname}-{index}.c" for index in range(len(generated))]
        for source, text in zip(sources, generated, strict=True):
            source.write_text(text)
        script = self.work / f"{soname}.map"
        version = soname if versioned else ""
        script.write_text(f"{version} {{ global: {'; '.join(exported)}; local: *; }};\n")
        # nodelete: the ledger is written at exit, even if a client closes the library earlier.
        options = f"-Wl,-soname,{soname},-Bsymbolic,-z,defs,-z,nodelete"
        linking = [options, f"-Wl,--version-script={script}", "-ldl", "-lpthread"]
        run(*self.cc, "-shared", "-o", self.out / soname, *objects, *sources, *linking)
        short_name = self.out / (soname.partition(".so")[0] + ".so")
        short_name.unlink(missing_ok=True)
        short_name.symlink_to(soname)

    def build_driver(self, cuda_version: int | None = None) -> None:
        """Given a version, the driver lacks the functions that came after it."""
        if cuda_version:
            self.cc.append(f"-DDRIVER_VERSION={cuda_version}")
        objects = self.compile("driver/*.c", "common/*.c")
        implemented = functions(*objects)
        header = self.preprocess("cudaTypedefs.h", "-D__CUDA_API_VERSION_INTERNAL")
        declared = entry_points.prototypes(header)
        twins = entry_points.twins(declared, implemented)
        signatures = list(entry_points.signatures(header, declared))
        generated = [
            '#include "driver/driver.h"\n#include <cudaTypedefs.h>',
            "__thread bool per_thread_default;",
            *twins.values(),
            entry_points.error_names(header, "CUDA_(?:SUCCESS|ERROR)"),
            entry_points.lookup_table(signatures, implemented),
        ]
        rest = declared.keys() - implemented - twins.keys()
        fallbacks = entry_points.fallbacks(rest, DRIVER_WITHOUT_EFFECT, CUDA_NOT_SUPPORTED)
        exported = {"cu*"}
        if cuda_version:
            old = [signature for signature in signatures if signature.since <= cuda_version]
            exported = {name for signature in old for name in (signature.symbol, signature.twin)}
        sources = "\n".join(generated), fallbacks
        self.link("libcuda.so.1", objects, *sources, versioned=False, exported=sorted(exported))

    def build_runtime(self, original: Path) -> tuple[list[Path], str]:
        """Gives the runtime's objects and generated source, for libraries that carry a copy."""
        objects = self.compile("runtime/*.c", "common/machine.c")
        implemented = functions(*objects)
        header = self.preprocess("cuda_runtime_api.h", "-DCUDA_API_PER_THREAD_DEFAULT_STREAM")
        twins = entry_points.twins(entry_points.prototypes(header), implemented)
        generated = [
            '#include "runtime/runtime.h"',
            "__thread bool per_thread_default;",
            *twins.values(),
            entry_points.error_names(header, "cuda(?:Success|Error)"),
        ]
        rest = exports(original) - implemented - twins.keys()
        fallbacks = entry_points.fallbacks(rest, RUNTIME_WITHOUT_EFFECT, CUDA_NOT_SUPPORTED)
        self.link(original.name, objects, "\n".join(generated), fallbacks, versioned=True)
        return objects, "\n".join(generated)

    def build_nvml(self) -> None:
        objects = self.compile("nvml/*.c", "common/*.c")
        fallbacks = entry_points.fallbacks(NVML_REFUSED, "", NVML_NOT_SUPPORTED)
        self.link("libnvidia-ml.so.1", objects, fallbacks, versioned=False)

    def build_blas(self, original: Path, objects: list[Path], *generated: str) -> None:
        rest = exports(original) - functions(*objects)
        fallbacks = entry_points.fallbacks(rest, ".*", CUDA_NOT_SUPPORTED)
        exported = sorted(exports(original))
        self.link(original.name, objects, *generated, fallbacks, versioned=True, exported=exported)

    def build_random_calls(self) -> None:
        source, program = SOURCE / "random_calls.c", self.out / "random_calls"
        run(*self.cc, *CHECKED, source, "-o", program, "-L", self.out, "-lcuda", "-lcudart")

    def overlay_torch(self) -> Path:
        """Mirrors torch and NVIDIA's libraries with links, ours in place of the originals.

        torch finds them by an RPATH relative to itself, which LD_LIBRARY_PATH cannot override.
        The folders on that path must be real ones.
        """
        site = self.out / "site-packages"
        torch = self.site_packages / "torch"
        link_into(site / "torch/lib", (torch / "lib").iterdir())
        link_into(site / "torch", torch.iterdir())
        for folder in self.site_packages.glob("nvidia/*/lib"):
            libraries = [
                self.out / library.name if (self.out / library.name).exists() else library
                for library in folder.glob("lib*")
            ]
            link_into(site / folder.relative_to(self.site_packages), libraries)
        return site

    def write_environment(self, variables: dict[str, str]) -> None:
        (self.out / "env.json").write_text(json.dumps(variables, indent=2) + "\n")
        lines = []
        for name, value in variables.items():
            rest = f'"${{{name}:+:${name}}}"' if name.endswith("PATH") else ""
            lines.append(f"export {name}={shlex.quote(value)}{rest}\n")
        (self.out / "env.sh").write_text("".join(lines))

    def prepare(self, runtime: Path) -> None:
        if (self.out / "env.json").exists():
            for folder in ("include", "site-packages"):
                shutil.rmtree(self.out / folder, ignore_errors=True)
        self.work.mkdir(parents=True, exist_ok=True)
        self.gather_headers(runtime)

    def build(self, runtime: Path) -> None:
        self.build_driver()
        runtime_objects, runtime_source = self.build_runtime(runtime)
        self.build_nvml()
        self.build_random_calls()
        if original := self.wheel_file("lib/libcublas.so.*"):
            # Like NVIDIA's, it reaches the driver through a private copy of the runtime.
            objects = [*self.compile("cublas/blas.c"), *runtime_objects]
            self.build_blas(original, objects, runtime_source)
        if original := self.wheel_file("lib/libcublasLt.so.*"):
            self.build_blas(original, self.compile("cublas/lt.c"))
        variables = {"LD_LIBRARY_PATH": str(self.out)}
        if (self.site_packages / "torch").is_dir():
            variables["PYTHONPATH"] = str(self.overlay_torch())
            variables["USE_HUB_KERNELS"] = "0"  # Or transformers downloads kernels for the device.
        self.write_environment(variables)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path, help="the folder to build in")
    parser.add_argument(
        "--site-packages", type=Path, required=True, help="holds nvidia-cuda-runtime, or torch"
    )
    parser.add_argument(
        "--old-driver",
        type=int,
        metavar="VERSION",
        help="build only a driver, with the functions that this CUDA had: 11020 is 11.2",
    )
    arguments = parser.parse_args()
    builder = Builder(arguments.out.resolve(), arguments.site_packages.resolve())
    runtime = builder.wheel_file("lib/libcudart.so.*")
    if runtime is None:
        parser.error(f"{arguments.site_packages} has no CUDA runtime: install nvidia-cuda-runtime")
    try:
        builder.prepare(runtime)
        if arguments.old_driver:
            builder.build_driver(arguments.old_driver)
        else:
            builder.build(runtime)
    except subprocess.CalledProcessError as error:
        sys.exit(f"simgpu: this failed: {shlex.join(map(str, error.cmd))}")


if __name__ == "__main__":
    main()
