"""memhook as NVTX's tool, under NVIDIA's own headers."""

import pytest
from harness import MIB, nvtx_include_folder


@pytest.fixture
def client(record, program):
    return record(program("nvtx_client.c", "-I", nvtx_include_folder()))


def test_the_domain_that_changes_tensorflow_and_jax_is_declined(client):
    assert client.result.stdout == "NCCL 1, TSL 0\n"


def test_ranges_may_be_opened_and_closed_through_the_payload_extension(client):
    mebibytes = {
        name: size // MIB for name, size in client.bytes_by("range", "--at", "end").items()
    }
    assert {name: size for name, size in mebibytes.items() if size} == {
        "start-up": 1 + 2 + 8,
        "(no range)": 4 + 16,
    }


def test_another_tools_injection_is_left_alone(record):
    run = record("printenv", "NVTX_INJECTION64_PATH", env={"NVTX_INJECTION64_PATH": "/other.so"})
    assert run.result.stdout == "/other.so\n"
