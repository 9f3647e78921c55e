"""The Python package with PyTorch and TensorFlow. Imports are slow, so each program runs once."""

import datetime
import json
import statistics
import sys
from types import SimpleNamespace

import pytest
from harness import MIB, PROGRAMS, build_once, preloaded
from test_python_package import PACKAGE, printed, python, rises

TORCH, TENSORFLOW = PROGRAMS / "python_torch.py", PROGRAMS / "python_tensorflow.py"


def run_once(folder, *command):
    def run(folder):
        folder.mkdir(exist_ok=True)
        (folder / "stdout").write_text(python(*command, cwd=folder).stdout)

    stdout = (build_once(folder, run) / "stdout").read_text()
    return SimpleNamespace(folder=folder, stdout=stdout, **json.loads(stdout.splitlines()[-1]))


@pytest.fixture
def torch(shared_folder):
    return run_once(shared_folder / "python_torch", TORCH, "inference", "work", "stats", "saved")


@pytest.fixture
def tensorflow(shared_folder):
    return run_once(shared_folder / "python_tensorflow", TENSORFLOW, "inference", "saved", "traced")


def check_transient(result, layer):
    assert result["peak_memory_mb"] - result["initial_memory_mb"] == pytest.approx(512, rel=0.05)
    assert rises([result]) == pytest.approx([512], rel=0.05)
    assert result["devices"]["cpu"]["layer"] == layer
    assert result["inference_time_s"] > 0 and "high-water mark" in result["method"]


def check_commands(results, refusals):
    """Lines that `refusals` does not name succeed."""
    assert refusals.keys() <= results.keys()
    for line, (status, stdout, stderr) in results.items():
        if line in refusals:
            assert (status, stdout, stderr.count("\n")) == (2, "", 1), line
            assert refusals[line] in stderr and line.split()[-1 if "log" in line else 0] in stderr
        else:
            assert status == 0 and "Peak memory: " in stdout, (line, stderr)


def test_a_torch_transient_is_caught(torch):
    check_transient(torch.inference["result"], "resident")


def test_a_tensorflow_transient_is_caught(tensorflow):
    check_transient(tensorflow.inference["result"], "resident")


@pytest.mark.parametrize("source", [TORCH, TENSORFLOW], ids=["torch", "tensorflow"])
def test_a_transient_is_caught_under_the_preload(record, source):
    result = record(sys.executable, source, "inference", env=PACKAGE).printed()["inference"][
        "result"
    ]
    check_transient(result, "heap")


def test_log_lines_are_timestamped(torch):
    lines = (torch.folder / "profile.log").read_text().splitlines()
    assert all(datetime.datetime.fromisoformat(line[:29]).tzinfo for line in lines)
    peak_mib = torch.inference["result"]["peak_memory_mb"]
    assert any(f"Peak memory: {peak_mib:,.1f} MiB" in line for line in lines)


def test_dicts_and_tuples_reach_the_model_as_it_takes_them(torch, tensorflow):
    assert torch.inference["seen"] == [[1, 2, False, False]] * 3 + ["dict", "tuple"]
    assert tensorflow.inference["seen"] == [[1, 2]] * 2


def test_other_kinds_of_model_are_value_errors(torch):
    assert all("PyTorch or TensorFlow model" in line for line in torch.inference["refusals"])


def test_resnet_18_has_its_published_size(torch):
    assert torch.work["resnet_params"] == [11.689512, None, None]
    assert torch.work["resnet_macs"] == [pytest.approx(1.81, abs=0.005), None, None]


def test_counts_are_split_at_the_backbone(torch):
    assert torch.work["branched_params"] == pytest.approx([0.026, 0.02, 0.002])
    assert torch.work["branched_macs"] == pytest.approx([130e-6, 100e-6, 10e-6])
    assert "num_branches" in torch.work["no_branches"]


def test_fused_kernels_are_counted(torch):
    per_token = 4 * 64 * 64 + 2 * 10 * 64 + 2 * 64 * 256
    assert torch.work["encoder_macs"][0] == pytest.approx(10 * per_token / 1e9)
    assert torch.work["lstm_macs"][0] == pytest.approx(10 * 4 * 16 * (8 + 16) / 1e9)


def test_profile_helper_prints_and_writes_numbers(torch, tensorflow):
    own, times = torch.stats["own"], torch.stats["times"]
    assert json.loads((torch.folder / "stats" / "stats_cpu.json").read_text()) == own
    assert own["time_mean_s"] == pytest.approx(statistics.mean(times))
    assert own["time_std_s"] == pytest.approx(statistics.stdev(times))
    assert (own["parameters"], own["trainable_parameters"], own["model_bytes"]) == (120, 110, 480)
    assert own["dataset_bytes"] == 100 * 1024
    assert own["cpu_tensor_bytes"] - torch.stats["before"] == 1000 * 1024
    assert own["max_allocated_bytes"] is None and own["gpu_tensor_bytes"] == 0
    assert "120 (110 trainable)" in torch.stdout
    assert all(torch.stats["refusals"])
    keras = tensorflow.inference["summary"]
    assert (keras["parameters"], keras["model_bytes"], keras["dataset_bytes"]) == (20, 80, 12)
    assert keras["time_std_s"] is None


def test_datasets_have_the_size_that_pytorch_geometric_gives(torch):
    ours, references = zip(*torch.stats["datasets"])
    assert ours == references


def test_pytorch_geometric_s_stats_become_bytes(torch):
    expected = {"max_allocated": 4, "max_reserved": 8, "max_active": 12}
    expected |= {"min_free": 896, "max_used": 104}
    for summary in torch.stats["geometric"]:
        found = {name: summary[f"{name}_bytes"] / MIB for name in expected}
        assert found == pytest.approx(expected, abs=0.01)
        assert summary["time_mean_s"] == 2.5
        assert summary["time_std_s"] == pytest.approx(torch.stats["geometric_std"])


def test_saved_torch_models_run_and_pickles_need_consent(torch):
    pickles = ["pickled.pt", "active.pt", "old.pt", "exported.pt2"]
    refusals = dict.fromkeys(pickles, "--allow-pickle") | {
        "table.pt": "--input-dtype",
        "weights.pt": "weights but no model",
        "cut.pt": "cut short",
        "missing.pt": "no such file",
        "script.pt --log_file missing/log": "another log file",
    }
    check_commands(torch.saved, refusals)
    assert not (torch.folder / "was-run").exists()


def test_the_command_prints_json_and_logs(torch, tmp_path):
    flags = ["--framework", "torch", "--log_file", tmp_path / "log", "--json"]
    result = python("-m", "memhook.profile", "--model_path", torch.folder / "script.pt", *flags)
    assert printed(result)["peak_memory_mb"] > printed(result)["initial_memory_mb"] > 0
    assert "Inference time" in (tmp_path / "log").read_text() and result.stderr == ""


def test_saved_tensorflow_models_run_and_lambdas_need_consent(tensorflow):
    refusals = dict.fromkeys(["lambda.keras", "lambda.h5"], "--allow-pickle") | {
        "only.weights.h5": "no Keras model",
        ".": "no saved_model.pb",
        "model.keras --input-shape 1x5": "shape (1, 5)",
    }
    check_commands(tensorflow.saved, refusals)


def test_a_traced_step_has_the_peaks_of_its_records(tensorflow):
    traced = tensorflow.traced
    assert traced["peaks"] == traced["references"] and traced["peaks"]["/cpu:1"] >= 4_000_000
    assert "FULL_TRACE" in traced["empty"][0]


def test_a_traced_step_s_timeline_is_of_the_chosen_or_the_fullest_device(tensorflow):
    traced = tensorflow.traced
    title, _, *rows = traced["fullest"][1].splitlines()
    assert title.startswith("/cpu:1") and rows and all("large" in row for row in rows)
    assert traced["chosen"][1].startswith("/cpu:0") and "small" in traced["chosen"][1]
    assert "/cpu:0, /cpu:1" in traced["unknown"][0] and "No GPU" in traced["no_gpu"][1]
    title, _, *rows = traced["gpu"][1].splitlines()
    assert title.startswith("/gpu:0: peak of 130 ")
    assert [row.split()[1] for row in rows] == ["100", "130", "30", "80"]


@pytest.mark.parametrize("method", ["PyTorch's peak counter", "exact, from the log"])
def test_gpu_figures_are_the_same_with_and_without_the_preload(simgpu, tmp_path, method):
    env = simgpu.env | PACKAGE
    env |= {"SIMGPU_DEVICES": 3, "CUDA_VISIBLE_DEVICES": "0,2", "SIMGPU_STATE": tmp_path / "state"}
    env |= {"SIMGPU_LEDGER": tmp_path / "ledger"}
    env |= preloaded(tmp_path / "log") if "log" in method else {}
    found = printed(python(PROGRAMS / "python_cuda.py", env=env, cwd=tmp_path))

    on_gpu = [region["devices"]["cuda:1"] for region in [*found["regions"], found["result"]]]
    assert rises(on_gpu, of=dict) == [200, 80, 512]
    assert rises(on_gpu, "end_bytes", of=dict) == [20, 20, 0]
    assert {(usage["layer"], usage["method"]) for usage in on_gpu} == {("torch", method)}
    assert on_gpu[1]["reserved_peak_bytes"] == 200 * MIB
    assert found["result"]["device_peaks_mb"]["cuda:1"] == on_gpu[2]["peak_bytes"] / MIB

    summary = found["summary"]
    assert summary["max_allocated_bytes"] == summary["max_active_bytes"] == 324 * MIB
    names = ["min_free_bytes", "max_used_bytes", "max_reserved_bytes"]
    assert [summary[name] for name in names] == found["references"]
    assert summary["gpu_tensor_bytes"] == 24 * MIB

    peak_mib, uuid, is_listed = found["sampled"]
    assert peak_mib == 400 and uuid.endswith("02") and is_listed
    ledger = json.loads((tmp_path / "ledger").read_text())
    assert found["contexts"] == [False, True] and ledger["capture_violations"] == 0
    assert ledger["synchronizes"] >= 10
