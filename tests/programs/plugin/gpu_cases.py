"""A suite on the GPU. A test's name says whether it must pass, fail, or be listed as unchecked."""

import ctypes
import functools
import gc
import unittest

import pytest
import torch

MIB = 1 << 20
kept = []
budget, no_leaks = pytest.mark.limit_gpu_memory, pytest.mark.no_leaked_tensors


def tensor(mib, device="cuda"):
    return torch.empty(mib * MIB, dtype=torch.uint8, device=device)


def garbage(mib):
    cycle = [tensor(mib)]
    cycle.append(cycle)


def train(model):
    model(torch.ones(8, 256, device="cuda")).sum().backward()


@pytest.fixture(scope="module")
def resident():
    return tensor(64)


@pytest.fixture(scope="session")
def late():
    return tensor(6)


@pytest.fixture
def model():
    return torch.nn.Linear(256, 256).cuda()


@functools.cache
def cached_tensor():
    return tensor(3)


@pytest.fixture
def cached():
    return cached_tensor()


@no_leaks
def test_passes_as_the_first_to_multiply(model):
    train(model)


@budget("40MiB")
def test_passes_on_top_of_a_fixture_like_pytorchs_counter(resident, record_property):
    start_bytes = torch.cuda.memory_allocated()
    torch.cuda.reset_peak_memory_stats()
    tensor(10), tensor(30)
    record_property("counters", [start_bytes, torch.cuda.max_memory_allocated()])


def test_passes_with_a_training_step_like_pytorchs_counter(model, record_property):
    start_bytes = torch.cuda.memory_allocated()
    torch.cuda.reset_peak_memory_stats()
    train(model)
    torch.optim.Adam(model.parameters()).step()
    record_property("counters", [start_bytes, torch.cuda.max_memory_allocated()])


@budget(40 * MIB - 1)
def test_fails_by_one_byte(resident):
    torch.empty(MIB, device="cuda")  # gone before the peak
    first = torch.empty(10 * MIB, dtype=torch.uint8, device="cuda")  # smaller at the peak
    second = torch.empty(30 * MIB, dtype=torch.uint8, device="cuda")  # larger at the peak
    del first, second


@no_leaks
def test_fails_by_itself_with_a_tensor_in_its_traceback():
    held = tensor(100)
    raise RuntimeError(f"its own failure, holding {held.numel()}")


@budget("20MiB")
def test_fails_though_that_traceback_is_freed():
    tensor(50)


def test_passes_and_leaves_garbage():
    garbage(100)


@budget("20MiB")
def test_fails_though_that_garbage_is_collected():
    gc.collect()
    tensor(50)


@no_leaks
def test_passes_with_garbage_and_a_caught_error():
    garbage(5)
    held = tensor(5)
    with pytest.raises(KeyError) as caught:
        raise KeyError(held)
    assert caught


@no_leaks
def test_fails_with_a_leak(model, cached, record_property):
    train(model)
    garbage(5)
    gc.disable()
    start_bytes = torch.cuda.memory_allocated()
    kept.append(torch.empty(MIB, device="cuda"))  # leaks on the GPU
    record_property("leaked_bytes", torch.cuda.memory_allocated() - start_bytes)
    gc.enable()


@no_leaks
def test_passes_after_that_leak_with_gradients_on_a_fixture(model, cached):
    train(model)


@no_leaks
def test_passes_with_a_fixture_that_it_asks_for(request):
    request.getfixturevalue("late")
    tensor(1)


@no_leaks(allow="2MiB")
def test_passes_within_its_allowance():
    kept.append(tensor(2))


@no_leaks(allow="2MiB")
def test_fails_beyond_its_allowance():
    kept.append(tensor(3))


@no_leaks
def test_fails_with_a_bare_storage():
    kept.append(torch.UntypedStorage(MIB, device="cuda"))


@no_leaks
def test_leaks_on_the_host():
    kept.append(torch.empty(1000))  # leaks on the host


@no_leaks
class TestOfUnittest(unittest.TestCase):
    def setUp(self):
        self.model = torch.nn.Linear(256, 256).cuda()

    def test_passes(self):
        train(self.model)

    def test_fails(self):
        kept.append(tensor(1))


@budget("1MiB")
class TestUnderOneMarker:
    @pytest.fixture(scope="class")
    @staticmethod
    def of_class():
        return tensor(32)

    @budget("4MiB")
    def test_passes_by_its_own(self, of_class):
        tensor(4)

    def test_fails_by_that_of_its_class(self):
        tensor(4)

    @no_leaks
    def test_fails_with_a_leak_as_a_larger_fixture_ends(self, of_class):
        kept.append(tensor(1))


@pytest.mark.xfail(strict=True)
@budget("1MiB")
def test_xfails_over_its_budget():
    tensor(2)


@pytest.mark.xfail
@no_leaks
def test_xfails_with_a_leak():
    kept.append(tensor(1))


@budget("1MiB")
def test_unchecked_on_the_processor():
    tensor(8, "cpu")


@budget("1MiB", device="cuda:1")
def test_unchecked_on_another_gpu():
    tensor(8)


@budget("1MiB", device=0)
def test_fails_without_pytorch():
    driver, address = ctypes.CDLL("libcuda.so.1"), ctypes.c_uint64()
    torch.cuda.synchronize()
    assert driver.cuMemAlloc_v2(ctypes.byref(address), ctypes.c_size_t(8 * MIB)) == 0  # raw
    driver.cuMemFree_v2(address)


@pytest.mark.parametrize("name", ["passes"])
@budget("2MiB")
def test_with_a_workspace_for_a_new_stream(name):
    """PyTorch 2.5 keeps it, while later releases make one in every multiplication."""
    if torch.__version__ >= "2.6":
        tensor(1)
        return
    with torch.cuda.stream(torch.cuda.Stream()):
        square = torch.ones(64, 64, device="cuda")
        square @ square
