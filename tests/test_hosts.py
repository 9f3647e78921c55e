"""Ordinary programs, of the kinds that profilers break, are unharmed and give their peak."""

import signal
import sys

import pytest
from harness import CACHE, MIB, TESTS, account, build_once, call

HOSTS = TESTS / "hosts"
CASES = sorted(path for path in HOSTS.iterdir() if path.suffix in (".c", ".cpp", ".py"))
STATUSES = {
    "end_exit_now": 3,
    "end_abort": -signal.SIGABRT,
    "end_sigkill": -signal.SIGKILL,
    "end_sigkill_idle": -signal.SIGKILL,
    "py_end_exit_now": 3,
    "py_end_sigkill": -signal.SIGKILL,
}
# The others peak at 64 MiB of heap. An RTLD_DEEPBIND plugin's own 64 MiB are not seen.
PEAKS = {
    "aligned_family": ("heap", 80 * MIB),
    "deepbind": ("heap", 16 * MIB),
    "mmap_partial_unmap": ("mmap", 80 * MIB),
    "mmap_remap_fixed": ("mmap", 96 * MIB),
}
WITHOUT_PEAK = """auxv_after_environ closed_stdin dlerror_state dlopen_many_tls dlsym_default
    dlsym_next exhausted_deep_stack fork_while_closing
    dlsym_optional_gpu errno_kept origin_runpath phdr_callback_alloc pipe_eof py_fork_warning
    rlimit_fsize signal_defaults sigwait_signalfd single_threaded wait_all_children""".split()
LINKED_WITH_PLUGIN = ("library_ctor_dtor", "dlsym_next")
BOUND_AT_START = ("tiny_stacks", "coroutines")
MODES = {"mapped": {}, "buffered": {"MEMHOOK_BUFFERED": "1"}}


def command_of(source, program):
    if source.stem == "py_fork_warning":
        return [CACHE / "python3.12/bin/python", source]
    if source.suffix == ".py":
        return [sys.executable, source]
    if "PLUGIN" not in source.read_text():
        return [program(source, *(["-Wl,-z,now"] if source.stem in BOUND_AT_START else []))]
    plugin = program(source, "-shared", "-fPIC", "-DPLUGIN")
    if source.stem in LINKED_WITH_PLUGIN:
        return [program(source, plugin)]
    if source.stem == "origin_runpath":
        binary = program(source, "-Wl,--enable-new-dtags,-rpath,$ORIGIN/plugins")
        beside = binary.parent / "plugins/libbeside.so"
        build_once(beside, lambda out: call(["install", plugin, out]))
        return [binary]
    return [program(source), plugin]


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("source", CASES, ids=lambda source: source.stem)
def test_host_is_unharmed_and_its_peak_is_right(source, mode, program, record, tmp_path):
    command, status = command_of(source, program), STATUSES.get(source.stem, 0)
    (tmp_path / "bare").mkdir()
    bare = call(command, status=status, cwd=tmp_path / "bare", timeout=120)
    run = record(*command, status=status, env=MODES[mode], timeout=120)
    assert run.result.stdout == bare.stdout == f"{source.stem} ok\n"

    processes = run.summary()["processes"]
    killed = [process for process in processes if process["ended"] == "cut_off"]
    assert killed or status >= 0
    if mode == "buffered" and killed:
        assert not any(process["complete"] for process in killed)
    elif source.stem not in WITHOUT_PEAK:
        layer, least = PEAKS.get(source.stem, ("heap", 64 * MIB))
        slack = 16 * MIB if source.suffix == ".py" else MIB
        peak = max(account(process, "cpu", layer)["peak_bytes"] for process in processes)
        assert least <= peak <= least + slack
        assert all(process["complete"] for process in processes)
        if source.stem != "deepbind":
            assert all(account(process, "cpu", layer)["anomalies"] == 0 for process in processes)


@pytest.mark.parametrize("name", ["fork_raw", "fork_threads", "spawn_family", "fork_child_peak"])
def test_forks_are_told_apart_on_a_kernel_without_wipe_on_fork(name, program, record):
    run = record(program("without.c"), "wipe", program(HOSTS / f"{name}.c"))
    processes = run.summary()["processes"]
    peak = max(account(process, "cpu", "heap")["peak_bytes"] for process in processes)
    assert run.result.stdout == f"{name} ok\n"
    assert 64 * MIB <= peak <= 65 * MIB
    assert len({process["pid"] for process in processes}) > 1
