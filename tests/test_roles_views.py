"""What the commands say of roles, modules, shapes and steps."""

import json
import shutil
import subprocess
import sys

import duckdb
import pytest
from harness import (
    MEMHOOK,
    MIB,
    PROGRAMS,
    ROOT,
    TESTS,
    Recorded,
    call,
    line_of,
    memhook,
    memhook_json,
    preloaded,
)
from perfetto.protos.perfetto.trace.perfetto_trace_pb2 import Trace
from test_export import pprof
from test_roles import OLDEST

pytestmark = pytest.mark.xdist_group("scenes")

SCENES = """planted long_and_even checkpointed not_checkpointed kept_graphs kept_numbers
    evaluated_first two_optimizers two_kinds_of_optimizer with_closure stepped_in_backward
    called_directly served_by_threads resumed input_with_gradient failed_in_first_backward
    failed_while_moving failed_on_a_full_card oddly_named averaged sharded dumped
    dumped_fused""".split()
# Four layers of two matrices and two biases, of which the smaller is rounded up.
PARAMETER_BYTES = 4 * (2 * 64 * 256 * 4 + 256 * 4 + 512)
PLANTED = "Net.layers.2.mlp"


@pytest.fixture(scope="module")
def scenes(simgpu, tmp_path_factory):
    folder = tmp_path_factory.mktemp("scenes")
    variables = preloaded(folder / "log") | simgpu.env | {"MEMHOOK_HOST": 0, "SIMGPU_MEM_MB": 256}
    result = call(
        [sys.executable, PROGRAMS / "torch_scenes.py", *SCENES], env=variables, cwd=folder
    )
    assert "Traceback" not in result.stderr, result.stderr
    logs = {
        name: next(folder.glob(f"log/*-{pid}-*.memhook"))
        for name, pid in map(json.loads, result.stdout.splitlines())
    }
    logs |= {path.name: path for path in folder.glob("*.pickle")}
    return {name: Recorded(log, result) for name, log in logs.items()}


def steps_of(run, *filters):
    return memhook_json("steps", run.log, *filters)["rows"]


def test_a_planted_tensor_is_found_by_module_shape_and_phase(scenes):
    run = scenes["planted"]
    for key, name in [
        ("module", PLANTED),
        ("shape", f"[7, {MIB}] float32"),
        ("phase", "backward"),
        ("role", "temporary"),
    ]:
        top = run.top(key)[0]
        assert top["name"] == name and 28 * MIB <= top["bytes"] < 29 * MIB
    assert list(run.bytes_by("module", "--depth", 2))[0] == "Net.layers"
    assert set(run.bytes_by("module", "--depth", 1)) == {"Net", "MSELoss", "(no module)"}
    assert run.summary()["tensors"]["modules"][0]["name"] == PLANTED
    assert {row["peak_phase"] for row in steps_of(run)} == {"backward"}


def test_any_layer_adds_up_under_the_new_keys(scenes):
    run = scenes["planted"]
    peak_bytes = run.account("cuda:0", "driver")["peak_bytes"]
    assert run.bytes_by("role", "--layer", "driver") == {"other": peak_bytes}
    assert max(row["peak_bytes"] for row in steps_of(run, "--layer", "driver")) == peak_bytes


def test_equal_steps_fold_and_the_odd_one_stands_out(scenes):
    run = scenes["long_and_even"]
    rows = steps_of(run)
    assert [row["step"] for row in rows] == list(range(1, 82))
    assert all(one["end_ns"] == other["start_ns"] for one, other in zip(rows, rows[1:]))
    lines = memhook("steps", run.log).stdout.splitlines()
    assert [line.split()[0] for line in lines[2:-1]] == ["1", "2-40", "41", "42-81"]
    assert "highest" in lines[4] and "step:41" in lines[-1]
    assert "[2000, 256] float32" in run.bytes_by("shape", "--at", "step:41")
    assert sum(run.bytes_by("line", "--at", "step:41").values()) == rows[40]["peak_bytes"]
    change = memhook_json("diff", f"{run.log}@step:7", f"{run.log}@step:41", "--by", "role")["rows"]
    assert change[0]["name"] == "activations" and change[0]["delta_bytes"] > 2000 * 256 * 4 * 3
    tensors = run.summary()["tensors"]
    assert (tensors["step"], tensors["step_count"]) == (41, 81)
    # The backward pass has begun in the last layer, which holds cuBLAS's workspace too.
    assert [it["name"] for it in tensors["modules"][:2]] == ["Net.layers.3.mlp", "Net.layers.*.mlp"]


def test_diff_shows_what_checkpointing_saved(scenes):
    before, after = scenes["not_checkpointed"], scenes["checkpointed"]
    rows = {
        row["name"]: row
        for row in memhook_json("diff", before.log, after.log, "--by", "role")["rows"]
    }
    # Three of the four layers' hidden states, of 4 MiB each, are no longer held at once.
    assert rows["activations"]["delta_bytes"] <= -12 * MIB and "weights" not in rows


@pytest.mark.parametrize(
    ("key", "name"), [("role", "activations"), ("shape", "[64, 256] float32"), ("phase", "forward")]
)
def test_leaks_by_the_new_keys(scenes, key, name):
    assert memhook_json("leaks", scenes["kept_graphs"].log, "--by", key)["rows"][0]["name"] == name
    for healthy in ("kept_numbers", "long_and_even", "planted"):
        assert memhook_json("leaks", scenes[healthy].log, "--by", key)["rows"] == []


@pytest.mark.parametrize(
    "scene",
    """evaluated_first two_optimizers two_kinds_of_optimizer with_closure stepped_in_backward
    called_directly served_by_threads""".split(),
)
def test_each_of_these_loops_has_three_steps(scenes, scene):
    rows = steps_of(scenes[scene])
    assert [(row["step"], row["finished"]) for row in rows] == [(1, True), (2, True), (3, True)]
    assert scenes[scene].bytes_by("role")["weights"] == PARAMETER_BYTES + 512


def test_loaded_state_is_the_optimizers_before_any_step(scenes):
    roles = scenes["resumed"].bytes_by("role", "--at", "end")
    assert roles == {"optimizer": 2 * PARAMETER_BYTES, "weights": PARAMETER_BYTES + 512}


def test_a_copy_that_is_never_called_has_its_weights_and_modules(scenes):
    run = scenes["averaged"]
    assert run.bytes_by("role", "--at", "end")["weights"] == 2 * (PARAMETER_BYTES + 512)
    assert run.bytes_by("module", "--at", "end")["Net.layers.1.mlp.down"] == 2 * (
        64 * 256 * 4 + 512
    )


def test_an_inputs_gradient_is_not_among_the_gradients(scenes):
    assert "gradients" not in scenes["input_with_gradient"].bytes_by("role", "--at", "end")


def test_a_failure_before_any_optimizer_step_is_in_step_one(scenes):
    run = scenes["failed_in_first_backward"]
    assert [(row["step"], row["finished"]) for row in steps_of(run)] == [(1, False)]
    assert "at the failure, in the backward pass of step 1" in memhook("summary", run.log).stdout


def test_a_failure_while_moving_names_the_weights_so_far(scenes):
    run = scenes["failed_while_moving"]
    assert run.bytes_by("role", "--at", "oom") == {"weights": 200 * MIB}
    assert run.bytes_by("module", "--at", "oom") == {
        "Sequential.0": 100 * MIB,
        "Sequential.1": 100 * MIB,
    }


def test_a_sliver_of_cache_on_a_full_card_is_no_fragmentation(scenes):
    found = scenes["failed_on_a_full_card"].summary()["out_of_memory"]
    assert found["cached_bytes"] >= found["bytes"] and found["cause"] == "real_use"


def test_fsdps_gathered_weights_are_no_activations(scenes):
    roles = scenes["sharded"].bytes_by("role", "--at", "end")
    # Three matrices of 4 MiB, whole and halved; and two halves of each as state.
    assert (roles["weights"], roles["optimizer"]) == (18 * MIB, 12 * MIB)
    assert roles["activations"] == 3 * 8 * 1024 * 4


def test_a_modules_name_stays_text(scenes):
    run = scenes["oddly_named"]
    assert run.top("module")[0]["name"] == "=1+1\033[2J.é,\n<b>"
    for command in (["summary"], ["top", "--by", "module"], ["export", "--format", "csv"]):
        text = memhook(*command, run.log).stdout
        assert "é" in text and "\033" not in text and "\n<b>" not in text and ",=1" not in text


def test_packs_exports_and_python_carry_the_keys(scenes, tmp_path):
    run, keys = scenes["planted"], ["role", "module", "phase", "shape"]
    planted = dict(zip(keys, ["temporary", PLANTED, "backward", f"[7, {MIB}] float32"]))
    memhook("pack", run.log, "-o", tmp_path / "pack.memhook")
    packed = Recorded(tmp_path / "pack.memhook", run.result)
    assert all(packed.top(key) == run.top(key) for key in keys) and steps_of(packed) == steps_of(
        run
    )
    for name in ("run.parquet", "run.pprof", "run.pftrace"):
        memhook("export", run.log, "--layer", "torch", "-o", tmp_path / name)
    query = f"SELECT {', '.join(keys)} FROM '{tmp_path / 'run.parquet'}' ORDER BY bytes DESC"
    assert dict(zip(keys, duckdb.sql(query).fetchall()[0])) == planted
    _, functions = pprof(tmp_path / "run.pprof", "-tagfocus=role=weights")
    assert functions["planted"] == PARAMETER_BYTES + 512
    trace = Trace.FromString((tmp_path / "run.pftrace").read_bytes())
    events = [packet.track_event for packet in trace.packet]
    assert planted in [
        {it.name: it.string_value for it in event.debug_annotations} for event in events
    ]
    assert {"step 3", "forward", "backward", "optimizer"} <= {event.name for event in events}
    script = """if True:
        import json, memhook, sys
        loaded = memhook.load(sys.argv[1], by="module", depth=2, at="step:2")
        print(json.dumps([memhook.steps(sys.argv[1]), loaded]))"""
    variables = {"PYTHONPATH": ROOT / "python", "MEMHOOK_BIN": MEMHOOK}
    steps, loaded = json.loads(call([sys.executable, "-c", script, run.log], env=variables).stdout)
    assert (
        steps["rows"] == steps_of(run) and loaded["summary"]["tensors"] == run.summary()["tensors"]
    )
    assert loaded["top"]["rows"] == run.top("module", "--depth", 2, "--at", "step:2")


@pytest.mark.parametrize(
    ("scene", "name"), [("dumped", "foreach.pickle"), ("dumped_fused", "fused.pickle")]
)
def test_a_snapshots_inferred_roles_are_the_recorded_ones(scenes, scene, name):
    recorded, imported = scenes[scene], scenes[name]
    for moment, roles in [
        ("end", ["weights", "gradients", "optimizer"]),
        ("step:2", ["activations"]),
    ]:
        found, expected = (it.bytes_by("role", "--at", moment) for it in (imported, recorded))
        assert {role: found[role] for role in roles} == {role: expected[role] for role in roles}
    peaks = [[row["peak_bytes"] for row in steps_of(it)] for it in (imported, recorded)]
    assert peaks[0] == peaks[1]
    for command in (["top", "--by", "role"], ["steps"]):
        assert memhook_json(*command, imported.log)["inferred"]
        assert not memhook_json(*command, recorded.log)["inferred"]
        assert "inferred" in memhook(*command, imported.log).stdout


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["top", "--at", "step:4"], "no step 4 in this log; choose from 1 to 3"),
        (["top", "--at", "step:0"], "a step such as step:1"),
        (["top", "--by", "role", "--depth", "2"], "--depth is for --by module"),
        (["steps", "--device", "cuda:5"], "no PyTorch tensors on cuda:5"),
    ],
)
def test_bad_usage_names_its_cause(scenes, arguments, cause):
    assert cause in memhook(*arguments, scenes["planted"].log, status=2).stderr


def test_a_log_without_labels_says_so():
    result = memhook("top", TESTS / "golden/v2/tensors", "--by", "role", "--json")
    assert [row["name"] for row in json.loads(result.stdout)["rows"]] == ["other"]
    assert "does not say what its tensors are for" in result.stderr
    assert (
        "no PyTorch tensors in this log"
        in memhook("steps", TESTS / "golden/v1/cuda", status=2).stderr
    )


@pytest.mark.parametrize("python", [sys.executable, OLDEST], ids=["latest", "oldest"])
def test_unusual_tensors_and_compiled_models_notice_nothing(python, record, tmp_path):
    command = [python, PROGRAMS / "torch_unusual.py"]
    bare = call(command, cwd=tmp_path)
    run = record(*command, env={"MEMHOOK_STACKS": "none"})
    assert (run.result.stdout, run.result.stderr) == (bare.stdout, bare.stderr)
    assert "still shared: True" in bare.stdout and "freed at once: True" in bare.stdout
    assert run.summary()["warnings"] == []
    table = memhook("export", run.log, "--format", "csv", "--layer", "torch").stdout
    assert ",gradients,OptimizedModule._orig_mod.2," in table


def test_roles_can_be_turned_off(record):
    script = "import torch; model = torch.nn.Linear(9, 9); model(torch.ones(9)).sum().backward()"
    run = record(sys.executable, "-c", script, env={"MEMHOOK_ROLES": 0, "MEMHOOK_HOST": 0})
    assert list(run.bytes_by("role")) == ["other"] and steps_of(run) == []


def test_a_release_that_lacks_signals_keeps_its_bytes_and_says_what_is_missing(
    program, record, tmp_path
):
    library = shutil.copy(
        program("torch_stand_in.cpp", "-shared", "-fPIC"), tmp_path / "libtorch_python.so"
    )
    # The check comes when Python next imports an extension.
    script = "import ctypes, sys; torch = ctypes.CDLL(sys.argv[1]); import _decimal; torch.work()"
    run = record(sys.executable, "-c", script, library)
    (warning,) = run.summary()["warnings"]
    assert "optimizer steps" in warning and "modules in the backward pass" not in warning
    assert run.bytes_by("role") == run.bytes_by("phase") == {"other": MIB}


def test_the_first_screen_of_a_trainer_that_runs_out_of_memory(simgpu, tmp_path):
    script = PROGRAMS / "trainer_oom.py"
    variables = simgpu.env | {"SIMGPU_MEM_MB": 800, "USE_HUB_KERNELS": 0}
    result = memhook(
        "run", "-o", "log", "--", sys.executable, script, env=variables, cwd=tmp_path, status=1
    )
    expected, run = json.loads(result.stdout.splitlines()[-1]), Recorded(tmp_path / "log", result)
    roles = run.bytes_by("role", "--at", "oom")
    assert {role: roles[role] for role in expected} == expected
    text = memhook("summary", run.log, cwd=run.log).stdout
    lines = text.splitlines()
    assert len(lines) <= 50 and lines[0].startswith("Out of memory")
    first = "\n".join(lines[:20])
    assert "at the failure, in the forward pass of step 2" in first
    assert "optimizer state, which appeared at the end of step 1" in first
    assert "activations" in first and "LlamaForCausalLM.model.layers.*.mlp" in first
    assert line_of(script, "trainer.train()") in text


def test_the_summary_of_many_ranks_stays_within_50_lines(simgpu, tmp_path):
    script = """if True:
        import os, torch
        torch.optim.SGD([torch.zeros(1)])
        for rank in range(8):
            if os.fork() == 0:
                model = torch.nn.Sequential(*[torch.nn.Linear(99, 99) for _ in range(9)]).to(rank)
                optimizer = torch.optim.Adam(model.parameters())
                model(torch.ones(99, 99, device=rank)).sum().backward()
                optimizer.step()
                torch.empty(1 << 40, device=rank)
            os.wait()"""
    variables = simgpu.env | {"SIMGPU_DEVICES": 8}
    memhook(
        "run",
        "-o",
        tmp_path / "log",
        "--",
        sys.executable,
        "-c",
        script,
        env=variables,
        stderr=subprocess.DEVNULL,
    )
    text = memhook("summary", tmp_path / "log").stdout
    assert len(text.splitlines()) <= 50 and "after step 1, the last" in text and "Top lines" in text
