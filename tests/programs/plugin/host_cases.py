"""A suite with no framework. A test's name says how it must end."""

import mmap
import os
import subprocess
import time

import pytest

MIB = 1 << 20
budget = pytest.mark.limit_host_memory


@pytest.fixture
def large():
    return bytearray(100 * MIB)


@pytest.fixture
def broken_world(monkeypatch):
    monkeypatch.setattr(time, "monotonic_ns", lambda: 0)
    monkeypatch.setattr(subprocess, "Popen", None)
    monkeypatch.setenv("PATH", "")
    monkeypatch.chdir("/")


@budget("21MiB")
def test_passes_with_all_patched(broken_world):
    bytearray(20 * MIB)


@budget("21MiB")
def test_passes_on_top_of_a_fixture(large):
    bytearray(20 * MIB)


@budget("19 MiB")
def test_fails_over_its_budget(large):
    bytearray(30 * MIB)  # too much


@budget("19MiB")
def test_fails_with_all_patched(broken_world):
    bytearray(30 * MIB)


@budget("19MiB")
def test_fails_with_a_mapping():
    mmap.mmap(-1, 40 * MIB).close()


@pytest.mark.limit_gpu_memory("1GiB")
def test_unchecked_without_a_gpu():
    pass


@pytest.mark.no_leaked_tensors
def test_unchecked_without_a_framework():
    pass


def test_passes_a_fork():
    if (pid := os.fork()) == 0:
        os._exit(0)
    assert os.waitpid(pid, 0)[1] == 0


@budget("lots")
def test_errs_with_a_bad_size():
    pass


@budget()
def test_errs_with_no_size():
    pass


@pytest.mark.limit_gpu_memory("1GiB", device="tpu")
def test_errs_with_an_unknown_device():
    pass
