"""Logs that a release wrote open, whole and with the same numbers, in every later one.

Never change a folder under golden/ that has been released. For a new format version, add one:

    python tests/test_golden.py tests/golden/v3      # from the root of the checkout

Names after the folder add only those cases to it.
"""

import json
import sys
import sysconfig
import tempfile
from pathlib import Path

import pytest
from harness import LIBRARY, MEMHOOK, PROGRAMS, TESTS, call, compile_program, memhook_json

GOLDEN = sorted(path.parent for path in (TESTS / "golden").glob("*/*/expected.json"))


def answers(folder):
    """Views that need no binary, unless the log is a pack."""
    is_pack = folder.name in ("pack", "python")
    keys = ["size", "api", "thread", "range"] + (["line", "stack"] if is_pack else [])
    is_bounded = folder.name.startswith("bounded")
    keys = ["api", "role", "module", "shape"] if is_bounded else keys
    keys = ["api", "line", "stack"] if folder.name == "bounded_pack" else keys
    tops = {key: memhook_json("top", folder, "--by", key, "--limit", 8) for key in keys}
    if is_bounded:
        moments = ["end", "oom", "first-failure"] if folder.name == "bounded_pack" else ["end"]
        tops |= {at: memhook_json("top", folder, "--by", "api", "--at", at) for at in moments}
        tops["timeline"] = memhook_json("timeline", folder, "--limit", 40)
    if folder.name == "bounded":
        steps = memhook_json("steps", folder)["rows"]
        tops["steps"] = steps[:8] + steps[-2:]
    if folder.name == "roles":
        keys = ["role", "module", "phase", "shape"]
        tops |= {key: memhook_json("top", folder, "--by", key, "--at", "step:2") for key in keys}
        tops["steps"] = memhook_json("steps", folder)
    if folder.name == "findings":
        tops["holder"] = memhook_json("top", folder, "--by", "holder", "--at", "end")
    summary = memhook_json("summary", folder)
    # Wording may change.
    for finding in summary["findings"]:
        del finding["text"]
    return {"summary": summary} | tops


def assert_holds(found, expected, where=""):
    """Fields may be added, but none may change."""
    if isinstance(expected, dict):
        for key, value in expected.items():
            assert_holds(found[key], value, f"{where}.{key}")
    elif isinstance(expected, list):
        assert len(found) == len(expected), where
        for index, value in enumerate(expected):
            assert_holds(found[index], value, f"{where}[{index}]")
    else:
        assert found == expected, where


def test_there_are_golden_logs():
    assert len(GOLDEN) >= 19


@pytest.mark.parametrize("folder", GOLDEN, ids=lambda path: f"{path.parent.name}/{path.name}")
def test_a_golden_log_gives_its_numbers(folder):
    assert_holds(answers(folder), json.loads((folder / "expected.json").read_text()))


def write(version_folder, scratch, names):
    """Records in namespaces of its own, so that the logs hold no name or path of the machine."""

    def built(source, *flags):
        binary = compile_program(scratch, source, (*flags, f"-ffile-prefix-map={TESTS.parent}=."))
        return f"./{binary.relative_to(scratch)}"

    site_packages = sysconfig.get_path("purelib")
    call([sys.executable, TESTS / "simgpu/prepare.py", scratch / "gpu", site_packages])
    call(["cp", LIBRARY, MEMHOOK, *PROGRAMS.glob("golden_*.py"), scratch])
    call(["cp", PROGRAMS / "long_training.py", scratch])
    on_gpu = ("-DON_GPU", "-I", scratch / "gpu/include", "-L", scratch / "gpu", "-lcuda")
    cases = {
        "threads": f"-- {built(PROGRAMS / 'soak.c')} 2 2 12000",
        "killed": f"-- {built(TESTS / 'hosts/end_sigkill.c')}",
        "buffered": f"--buffered -- {built(TESTS / 'hosts/fork_child_peak.c')}",
        "mappings": f"-- {built(TESTS / 'hosts/mmap_remap_fixed.c')}",
        "cuda": "--host 0 -- gpu/random_calls 1 400 runtime",
        "python": "--no-host --sample-ms 0 -- /usr/bin/python3 golden_job.py",
        "tensors": "--host 0 --stacks none --sample-ms 500 -- python golden_tensors.py",
        "roles": "--host 0 --stacks none --sample-ms 0 -- python golden_roles.py",
        "findings": "--host 0 --stacks none --holders --sample-ms 500 -- python golden_findings.py",
        "pack": f"--sample-ms 50 -- {built(PROGRAMS / 'known_blocks.c')}",
        "bounded": "--keep 256KiB --host 0 --stacks none -- python long_training.py 2500",
        "bounded_pack": f"--keep 256KiB -- {built(PROGRAMS / 'long_job.c', *on_gpu)} 400 100 1",
    }
    cases = {name: rest for name, rest in cases.items() if name in (names or cases)}
    lines = [
        f"hostname golden; mount --bind {scratch} /mnt; cd /mnt",
        "export LD_AUDIT=/mnt/gpu/libmemhook_simulator.so SIMGPU_LIBRARIES=/mnt/facades",
        f"export LD_LIBRARY_PATH={next(Path(site_packages).glob('nvidia/cu1*/lib'))}",
        "export SIMGPU_STATE=/mnt/state",
    ]
    lines += [f"./memhook run -q -o logs/{name} {rest} || true" for name, rest in cases.items()]
    lines += [
        f"./memhook pack {folder} -o pack.memhook; rm {folder}/*; mv pack.memhook {folder}"
        for folder in (
            f"logs/{name}" for name in ("pack", "python", "bounded_pack") if name in cases
        )
    ]
    lines.append("rm -f logs/*/.*.lock")
    call(["unshare", "--map-root-user", "--uts", "--mount", "sh", "-ec", "\n".join(lines)])
    call(["cp", "-rT", scratch / "logs", version_folder])
    for folder in (version_folder / name for name in cases):
        (folder / "expected.json").write_text(json.dumps(answers(folder), indent=1) + "\n")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        write(Path(sys.argv[1]).resolve(), Path(temporary), sys.argv[2:])
