"""Beside other allocators, and where allocations cannot be seen."""

import os
import shutil
import sysconfig
from pathlib import Path

import pytest
from harness import LIBRARY, MIB, TESTS, account, call, memhook, memhook_json

SYSTEM = Path("/usr/lib", sysconfig.get_config_var("MULTIARCH"))
ALLOCATORS = ["libjemalloc.so.2", "libtcmalloc_minimal.so.4", "libmimalloc.so.2"]
CASES = ["cxx_new_delete.cpp", "cross_thread_free.c", "fork_threads.c", "realloc_race.c"]


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("allocator", ALLOCATORS)
def test_the_peak_is_the_same_above_another_allocator(allocator, case, record, program):
    # mimalloc aborts where a `new` should throw.
    flags = ["-DWITHOUT_FAILURES"] if "mimalloc" in allocator else []
    preloads = f"{LIBRARY}:{(SYSTEM / allocator).resolve(strict=True)}"
    run = record(program(TESTS / "hosts" / case, *flags), env={"LD_PRELOAD": preloads})
    summary = run.summary()
    heap = account(summary["processes"][0], "cpu", "heap")
    assert 64 * MIB <= heap["peak_bytes"] <= 65 * MIB and heap["anomalies"] == 0
    assert all(a["peak_bytes"] < 16 * MIB for a in summary["accounts"] if a["layer"] == "mmap")


@pytest.mark.parametrize(
    ("file_name", "flags", "printed"),
    [
        # memhook knows the C library by this name. Its real one is too old to have these calls.
        ("libc.so.6", ["-DWITH_MALLOC", "-DTHROUGH_FREE"], ""),
        ("liballocator.so", ["-DWITH_MALLOC"], "0 64\n4096 32\n"),
        ("liballocator.so", ["-DWITH_MALLOC", "-DTHROUGH_FREE"], ""),
        ("libpolyfill.so", ["-DTHROUGH_FREE"], ""),
    ],
    ids=["C library", "allocator", "allocator that calls free", "other library"],
)
def test_a_sized_free_counts_once(file_name, flags, printed, record, program, tmp_path):
    library = tmp_path / file_name
    shutil.copy(program("sized_free_library.c", "-shared", "-fPIC", *flags), library)
    run = record(program("sized_frees.c"), env={"LD_PRELOAD": f"{LIBRARY}:{library}"})
    assert run.result.stdout == printed and run.account("cpu", "heap")["anomalies"] == 0
    changes = memhook_json("timeline", run.log, "--min-bytes", MIB)["rows"]
    assert [change["delta_bytes"] / MIB for change in changes] == [64, -64, 32, -32]


def test_the_other_allocator_stays_in_charge_and_run_puts_us_first(program, tmp_path):
    variables = {"LD_PRELOAD": SYSTEM / ALLOCATORS[0], "MALLOC_CONF": "stats_print:true"}
    result = memhook("run", "-o", tmp_path, "--", program("known_blocks.c"), env=variables)
    allocated = [line.split()[1] for line in result.stderr.splitlines() if "Allocated:" in line]
    assert int(allocated[0].rstrip(",")) >= 3 * MIB
    assert "hidden" not in result.stderr and "24.0" in result.stderr


def test_a_hidden_heap_is_explained_and_not_shown_as_zero(record, program):
    wrong_order = {"LD_PRELOAD": f"{SYSTEM / ALLOCATORS[0]}:{LIBRARY}"}
    for run, reason in [
        (record(program("known_blocks.c"), env=wrong_order), "put libmemhook.so first"),
        (record(program("own_malloc.c")), "a malloc of its own"),
    ]:
        assert reason in memhook("summary", run.log).stderr
        assert "heap" not in [a["layer"] for a in run.summary()["accounts"]]


def test_a_static_program_is_explained(program, tmp_path):
    result = memhook("run", "--", program("known_blocks.c", "-static"), cwd=tmp_path)
    (line,) = result.stderr.splitlines()
    assert "statically linked" in line


def test_a_setuid_program_is_explained(tmp_path):
    # Only root can make one that belongs to somebody else; anybody else can run root's.
    program = Path(shutil.which("mount"))
    if os.getuid() == 0:
        program = Path(shutil.copy(program, tmp_path))
        call(["sh", "-c", f"chown 65534 {program} && chmod u+s {program}"])
    assert "setuid" in memhook("run", "--", program, "--version", cwd=tmp_path).stderr
