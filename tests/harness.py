"""Runs the built library and reader, as a user would."""

import fcntl
import hashlib
import json
import os
import subprocess
import sys
import sysconfig
from dataclasses import dataclass
from pathlib import Path

TESTS = Path(__file__).resolve().parent
ROOT = TESTS.parent
PROGRAMS = TESTS / "programs"
BUILT = Path(os.environ.get("CARGO_TARGET_DIR", ROOT / "target")) / "release"
MEMHOOK = BUILT / "memhook"
LIBRARY = BUILT / "libmemhook.so"
CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "memhook"
KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30


def call(command, env=None, status=0, timeout=900, **options):
    """Runs a command with `env` added, and checks its status unless that is None."""
    if "input" not in options:
        options.setdefault("stdin", subprocess.DEVNULL)
    options.setdefault("stdout", subprocess.PIPE)
    options.setdefault("stderr", subprocess.PIPE)
    variables = {name: str(value) for name, value in (env or {}).items()}
    result = subprocess.run(
        [word if isinstance(word, bytes) else str(word) for word in command],
        env=os.environ | variables,
        timeout=timeout,
        encoding="utf-8",
        errors="backslashreplace",
        **options,
    )
    assert status in (None, result.returncode), (
        f"{command} gave status {result.returncode}:\n{(result.stderr or '')[-4000:]}"
    )
    return result


def memhook(*arguments, **options):
    return call([MEMHOOK, *arguments], **options)


def memhook_json(*arguments, **options):
    return json.loads(memhook(*arguments, "--json", **options).stdout)


def preloaded(log):
    """The variables of a bare preload that logs to the folder `log`."""
    return {"LD_PRELOAD": str(LIBRARY), "MEMHOOK_OUT": str(log)}


def account(holder, device, layer):
    """The one account of a summary, or of one of its processes, with this device and layer."""
    (found,) = [a for a in holder["accounts"] if (a["device"], a["layer"]) == (device, layer)]
    return found


def line_of(path, marker):
    """`path:number` of the one line that holds `marker`."""
    lines = Path(path).read_text().splitlines()
    (number,) = [n for n, line in enumerate(lines, 1) if marker in line]
    return f"{path}:{number}"


def nvtx_include_folder():
    """NVIDIA's NVTX headers, which come with PyTorch."""
    (header,) = Path(sysconfig.get_path("purelib")).glob("nvidia/*/include/nvtx3/nvToolsExt.h")
    return header.parent.parent


def on_host(name):
    """The start of a command that runs the rest on a host of this name."""
    script = (
        "import os, socket, sys; socket.sethostname(sys.argv[1]); os.execvp('env', sys.argv[2:])"
    )
    return ["unshare", "--map-root-user", "--uts", sys.executable, "-c", script, name, "env"]


def assignments(variables):
    """As the arguments of `env`, for a command whose launcher must not get them."""
    return [f"{name}={value}" for name, value in variables.items()]


@dataclass
class Recorded:
    log: Path
    result: subprocess.CompletedProcess

    def summary(self, *filters):
        return memhook_json("summary", self.log, *filters)

    def account(self, device, layer):
        return account(self.summary(), device, layer)

    def findings(self, *filters):
        return self.summary(*filters)["findings"]

    def leaks(self, *filters):
        return memhook_json("leaks", self.log, *filters)["rows"]

    def top(self, key, *filters):
        """All rows, which are checked to add up."""
        top = memhook_json("top", self.log, "--by", key, "--limit", 0, *filters)
        assert sum(row["bytes"] for row in top["rows"]) == top["total_bytes"]
        return top["rows"]

    def bytes_by(self, key, *filters):
        sums = {}
        for row in self.top(key, *filters):
            sums[row["name"]] = sums.get(row["name"], 0) + row["bytes"]
        return sums

    def printed(self):
        """The JSON on the program's last line of output."""
        return json.loads(self.result.stdout.splitlines()[-1])


def build_once(path, build):
    """Has `build(path)` run by whichever worker asks first."""
    path.parent.mkdir(parents=True, exist_ok=True)
    done = path.with_name(path.name + ".done")
    with open(path.with_name(path.name + ".lock"), "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not done.exists():
            build(path)
            done.touch()
    return path


def compile_program(folder, source, flags):
    compiler = ["c++", "-std=c++17"] if source.suffix == ".cpp" else ["cc"]
    common = ["-O1", "-g", "-fno-builtin", "-pthread", "-I", TESTS / "hosts"]
    variant = hashlib.sha256(repr((source, flags)).encode()).hexdigest()[:12]
    name = f"lib{source.stem}.so" if "-shared" in flags else source.stem
    return build_once(
        folder / "built" / variant / name,
        lambda out: call([*compiler, *common, source, "-o", out, *flags, "-ldl"]),
    )
