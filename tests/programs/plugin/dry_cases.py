"""What only a dry run could get wrong. A test's name says how it must end."""

from pathlib import Path

import pytest
import torch


def test_passes_and_writes_over_a_file():
    Path("checkpoint").write_text("rubbish")
    Path("extra").mkdir()
    Path("extra/coverage.xml").write_text("asked for")


def test_passes_many_forward_calls_after_an_optimizer_was_made():
    model, batch = torch.nn.ReLU(), torch.ones(1, device="cuda")
    torch.optim.SGD([batch])
    for _ in range(400):
        model(batch)


@pytest.mark.limit_host_memory("1KiB")
def test_unchecked_on_the_host():
    bytearray(1 << 20)


@pytest.mark.parametrize("attempt", [1, 2])
@pytest.mark.limit_gpu_memory("1KiB")
def test_unchecked_with_a_size_that_was_never_computed(attempt):
    values = torch.randn(1 << 20, device="cuda")
    values[values > 0]


def test_fails_on_a_value_that_was_never_computed():
    assert torch.randn(1 << 20, device="cuda").mul(0).sum().item() == 0


def test_fails_beyond_the_card():
    torch.empty(3 << 30, dtype=torch.uint8, device="cuda")
