"""`memhook fit`: its figures against PyTorch's own counters, and when it must give no verdict."""

import json
import re
import shutil
import sys
from types import SimpleNamespace

import pytest
from harness import CACHE, GIB, KIB, MIB, PROGRAMS, ROOT, call, line_of, memhook, memhook_json

JOBS = PROGRAMS / "fit"
MLP = JOBS / "mlp.py"
OLDEST_PYTHON = CACHE / "torch2.5/bin/python"
STATUSES = {True: 0, False: 1, None: 2}
# Of the two layers of mlp.py.
WEIGHT_BYTES = 4 * (2 * 1024 * 8192 + 8192 + 1024)


def dry_run(folder, flags, *command, fits=True, binary=None, env=None):
    """Also holds the peaks against the counters that the job printed."""
    words = ["fit", "--json", "-o", "log", *flags.split(), "--", *command]
    options = {"status": STATUSES[fits], "cwd": folder, "env": env}
    result = call([binary, *words], **options) if binary else memhook(*words, **options)
    answer = json.loads(result.stdout)
    assert answer["fits"] is fits and answer["simulated"]
    counters = [json.loads(it) for it in re.findall(r"^counters (.*)", result.stderr, re.M)]
    if fits and "--largest" not in flags and str(JOBS) in str(command):
        figures = ("device", "allocated_peak_bytes", "reserved_peak_bytes")
        ours = [[gpu[figure] for figure in figures] for gpu in answer["gpus"]]
        assert ours == sorted(it[:3] for it in counters)
    tensors = answer["tensors"] or {"roles": []}
    return SimpleNamespace(
        answer=answer,
        caveats="\n".join(answer["caveats"]),
        roles={role["name"]: role["bytes"] for role in tensors["roles"]},
        said=result.stderr,
        log=folder / "log",
    )


@pytest.fixture
def fit(tmp_path):
    def run(flags, *arguments, python=sys.executable, **options):
        return dry_run(tmp_path, flags, python, *arguments, **options)

    return run


@pytest.fixture(scope="module")
def endless(tmp_path_factory):
    return dry_run(tmp_path_factory.mktemp("endless"), "--gpu t4", sys.executable, MLP, 8)


@pytest.mark.xdist_group("endless")
def test_an_endless_job_is_ended_once_the_optimizer_has_its_state(endless):
    assert re.findall(r"^step (\d+)", endless.said, re.M) == ["1", "2", "3"]
    assert "ended after 3 optimizer steps: later steps" in endless.caveats
    assert endless.roles["weights"] == WEIGHT_BYTES
    assert endless.roles["optimizer"] == 2 * WEIGHT_BYTES
    assert "never computed" not in endless.caveats and "more behind" not in endless.caveats
    assert endless.answer["findings"] == [] and endless.answer["largest"] is None


@pytest.mark.xdist_group("endless")
def test_the_headroom_is_what_the_context_and_the_logged_blocks_leave(endless):
    (gpu,) = endless.answer["gpus"]
    logged_bytes = memhook_json("top", endless.log, "--layer", "driver")["total_bytes"]
    assert (gpu["capacity_bytes"], gpu["assumed_context_bytes"]) == (15_655_829_504, 100 * MIB)
    assert gpu["headroom_bytes"] == gpu["capacity_bytes"] - 100 * MIB - logged_bytes
    assert "a context of 100.0 MiB" in endless.caveats and "cuBLAS" in endless.caveats


@pytest.mark.xdist_group("endless")
def test_every_output_says_that_the_run_was_simulated(endless, record, tmp_path):
    real = record("ls").log
    views = [[it] for it in ("summary", "top", "steps", "leaks", "timeline")]
    views += [["check", "--max", "cuda:0=9GiB"], ["diff", endless.log]]
    for view in views:
        assert "simulated" in memhook(*view, endless.log).stdout.splitlines()[0].lower(), view
        assert memhook_json(*view, endless.log)["simulated"] is True, view
    assert "imulated" not in memhook("summary", real).stdout
    assert memhook_json("summary", real)["simulated"] is False
    for form in ("csv", "folded", "perfetto", "pprof", "parquet"):
        said = memhook("export", endless.log, "--format", form, "-o", tmp_path / form).stderr
        assert "simulated" in said.lower(), form
    memhook("pack", endless.log, "-o", tmp_path / "pack")
    assert memhook_json("summary", tmp_path / "pack")["simulated"]
    memhook("report", endless.log, "-o", tmp_path / "page")
    assert re.search(r"(?i)<title>[^<]*simulated", (tmp_path / "page").read_text())


def test_a_failure_has_its_step_phase_and_line(tmp_path):
    words = ["fit", "--gpu", "1GiB", "--", sys.executable, MLP, 256]
    text = memhook(*words, status=1, cwd=tmp_path).stdout
    assert "Does not fit on a simulated GPU of 1.00 GiB" in text
    assert "forward" in text and "step 1" in text
    assert line_of(MLP, "# forward").rpartition("/")[2] in text


def test_steps_sets_the_end_and_a_leak_is_told(fit):
    run = fit("--gpu 8GiB --steps 6", MLP, 8, "leak")
    assert re.findall(r"^step (\d+)", run.said, re.M)[-1] == "6"
    assert "each step left 2.00 MiB more behind" in run.caveats


def test_a_long_evaluation_does_not_hide_the_optimizer(fit):
    run = fit("--gpu 8GiB", MLP, 8, "evaluate_first", python=OLDEST_PYTHON)
    assert run.roles["optimizer"] == 2 * WEIGHT_BYTES


def test_the_first_run_on_a_machine_ends_well_beside_openssl(fit, tmp_path):
    """The stand-ins for NVIDIA's libraries are then made inside the job."""
    code = "import hashlib, torch; hashlib.sha256(); torch.ones(1, device='cuda')"
    fit("--gpu t4", "-c", code, env={"XDG_CACHE_HOME": tmp_path / "cache"})


def test_a_job_that_ends_by_itself_was_not_cut_short(fit):
    assert "later steps" not in fit("--gpu 8GiB", MLP, 8, "short", python=OLDEST_PYTHON).caveats


def test_a_job_that_ends_before_autograd_has_tidied_up_gets_its_verdict(tmp_path):
    job = shutil.copy(JOBS / "late_autograd.py", tmp_path)
    assert "autograd has tidied up" in dry_run(tmp_path, "--gpu t4", sys.executable, job).said


def test_the_largest_fits_and_the_next_does_not(fit):
    found = fit("--gpu 700MiB --largest 1..64", MLP, "{}", python=OLDEST_PYTHON)
    largest, tried = found.answer["largest"], re.findall(r"with (\d+): ", found.said)
    assert 1 < largest < 64 and len(set(tried)) == len(tried)
    alone = fit("--gpu 700MiB", MLP, largest, python=OLDEST_PYTHON)
    assert alone.answer["gpus"] == found.answer["gpus"]
    fit("--gpu 700MiB", MLP, largest + 1, python=OLDEST_PYTHON, fits=False)


@pytest.mark.parametrize(
    ("way", "batch", "reason"),
    [
        ("mask", 8, "sized by values that were never computed: a mask at .*mlp.py:21"),
        ("crash", 8, "status 1, and not for want of GPU memory"),
        ("cholesky", 8, r"after it called cusolver\w+.*, which the simulator lacks"),
        ("catch", 256, "caught the error and went on"),
    ],
)
def test_it_cannot_tell(way, batch, reason, fit):
    run = fit("--gpu 1GiB", MLP, batch, way, fits=None)
    assert re.search(reason, run.answer["caveats"][0])


def test_a_mask_that_is_known_is_no_doubt(fit):
    assert "never computed" not in fit("--gpu 1GiB", MLP, 7, "known_mask").caveats


def test_a_branch_on_a_loss_is_named(fit):
    place = line_of(MLP, "# early stopping").rpartition("/")[2]
    assert re.search(f"read as 1 at .*{place}", fit("--gpu 1GiB", MLP, 8, "early_stop").caveats)


@pytest.mark.parametrize(
    ("command", "reason"),
    [
        (["true"], "never used the GPU"),
        (["sh", "-c", "kill -9 $$"], "was killed"),
        (["no-such-program"], "cannot run no-such-program"),
    ],
)
def test_a_job_that_says_nothing_of_the_gpu_gets_no_verdict(command, reason, tmp_path):
    assert reason in dry_run(tmp_path, "--gpu t4", *command, fits=None).answer["caveats"][0]


def test_a_job_that_could_not_start_cuda_is_told_why(program, simgpu, tmp_path):
    (archive,) = (CACHE / "cudart12").rglob("libcudart_static.a")
    job = program("fit/static_runtime.c", "-I", simgpu.folder / "include", archive, "-lstdc++")
    run = dry_run(tmp_path, "--gpu t4", job, fits=None)
    assert "on the processor" in run.said
    assert "never used the GPU, after it called cuGetExportTable" in run.caveats
    unwilling = "import torch; torch.cuda.is_available()"
    run = dry_run(tmp_path, "--gpu t4", sys.executable, "-c", unwilling, fits=None)
    assert run.answer["caveats"][0] == "the job never used the GPU"


def test_a_program_without_pytorch(tmp_path):
    """Its peak is 868.8 MiB, beside a context of a sixteenth of the GPU."""
    serve = [sys.executable, ROOT / "examples/serve.py"]
    (gpu,) = dry_run(tmp_path, "--gpu 1GiB", *serve).answer["gpus"]
    assert gpu["allocated_peak_bytes"] // MIB == 868
    dry_run(tmp_path, "--gpu 900MiB", *serve, fits=False)


@pytest.mark.parametrize(
    ("flags", "complaint"),
    [
        ("--gpu 5090", "a100-80gb"),
        ("--gpu t4 --largest 9..1", "the smaller first"),
        ("--gpu t4 --largest 1..9", "needs {} in the command"),
        ("--gpu t4 --steps 0", "--steps"),
    ],
)
def test_bad_arguments_are_explained(flags, complaint, tmp_path):
    assert complaint in memhook("fit", *flags.split(), "--", "true", status=2, cwd=tmp_path).stderr


@pytest.mark.parametrize("python", [sys.executable, OLDEST_PYTHON], ids=["newest", "oldest"])
def test_small_tensors_hold_what_they_would_on_the_processor(python, tmp_path):
    words = ["fit", "--gpu", "t4", "--json", "--", python, JOBS / "small_values.py"]
    lines = memhook(*words, cwd=tmp_path).stderr.splitlines()
    assert [line for line in lines if line.startswith("number")] == []
    assert lines.count("same") == 78


def test_loss_scaling_reaches_the_optimizers_step(fit):
    run = fit("--gpu t4", JOBS / "llama.py", "fp16")
    assert run.roles["optimizer"] >= 2 * run.roles["weights"] - 4 * KIB
    assert "optimizer steps" in run.caveats


def test_a_model_is_spread_over_two_gpus(fit):
    run = fit("--gpu t4 --gpus 2", JOBS / "llama.py", "device_map")
    assert run.said.count("generated 12") == 3 and len(run.answer["gpus"]) == 2


def test_fsdp(fit):
    torchrun = ["-m", "torch.distributed.run", "--standalone", "--nproc-per-node", 2]
    run = fit("--gpu l4 --gpus 2", *torchrun, JOBS / "ranks.py", "fsdp")
    # Each rank has the two moments of half of the weights.
    assert run.roles["optimizer"] == 8 * 4 * (2048 * 2048 + 2048) and "NCCL" in run.caveats


def test_twelve_billion_parameters_take_no_host_memory(tmp_path):
    words = ["fit", "--gpu", "h200", "--json", "--", sys.executable, JOBS / "large.py"]
    result = memhook(*words, cwd=tmp_path)
    assert json.loads(result.stdout)["gpus"][0]["allocated_peak_bytes"] > 4 * 2 * 12e9
    assert int(re.search(r"most_kib (\d+)", result.stderr)[1]) * KIB < 2 * GIB
