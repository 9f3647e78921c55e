"""Roles, modules and steps, against PyTorch's own objects and counters, in two of its releases."""

import csv
import json
import subprocess
import sys
from collections import Counter, defaultdict

import pytest
from harness import CACHE, PROGRAMS, Recorded, build_once, call, memhook, memhook_json, preloaded

MARK_BYTES = 777_216
OLDEST = CACHE / "torch2.5/bin/python"
ROLES = ["weights", "gradients", "optimizer", "activations", "kv cache"]
FORMS = """moved converted never_run made_on_device loaded tied frozen accumulated zeroed foreach
    fused plain_python autocast checkpointed reentrant lora ddp ddp_views dynamic_cache
    static_cache""".split()
SETTINGS = [(release, device) for release in ("latest", "oldest") for device in ("cuda", "cpu")]


def forms_on(device):
    return FORMS + ["generated"] * (device == "cpu")


CASES = [
    pytest.param(*setting, form, marks=pytest.mark.xdist_group("-".join(setting)))
    for setting in SETTINGS
    for form in forms_on(setting[1])
]


@pytest.fixture
def job(release, device, form, shared_folder, simgpu, oldest_simgpu):
    """One form's log, the filters that select its tensors, and what it saw of itself."""
    python, gpu = (sys.executable, simgpu) if release == "latest" else (OLDEST, oldest_simgpu)

    def run(folder):
        variables = preloaded(folder / "log") | {"MEMHOOK_HOST": 0, "USE_HUB_KERNELS": 0}
        variables |= gpu.env if device == "cuda" else {}
        result = call(
            [python, PROGRAMS / "torch_roles.py", device, *forms_on(device)], env=variables
        )
        (folder / "output").write_text(json.dumps([result.stdout, result.stderr]))

    folder = build_once(shared_folder / f"roles-{release}-{device}", run)
    stdout, stderr = json.loads((folder / "output").read_text())
    seen = {line["form"]: line for line in map(json.loads, stdout.splitlines())}
    assert form in seen, stderr
    (log,) = (folder / "log").glob(f"*-{seen[form]['pid']}-*.memhook")
    return Recorded(log, subprocess.CompletedProcess([], 0)), ["--device", device], seen[form]


@pytest.mark.parametrize(("release", "device", "form"), CASES)
def test_each_role_is_what_pytorchs_objects_say(job, form):
    run, filters, seen = job
    table = memhook("export", run.log, "--format", "csv", *filters, "--layer", "torch").stdout
    blocks = list(csv.DictReader(table.splitlines()))
    marks = [block for block in blocks if block["shape"] == f"[{MARK_BYTES}] uint8"]
    assert len(marks) == len(seen["moments"]) > 0
    for mark, expected in zip(marks, seen["moments"], strict=True):
        found = run.bytes_by("role", *filters, "--at", f"{mark['start_ns']}ns")
        assert {role: found.get(role, 0) for role in ROLES} == {
            role: sum(expected.get(role, {}).values()) for role in ROLES
        }
        owned = defaultdict(Counter)
        for block in blocks:
            if int(block["start_order"]) <= int(mark["start_order"]) < int(block["end_order"]):
                owned[block["role"]][block["module"]] += int(block["bytes"])
        assert {role: sum(modules.values()) for role, modules in owned.items()} == found
        if form == "ddp_views":
            # One bucket holds the gradients of all modules.
            expected["gradients"] = {"DistributedDataParallel.module": found["gradients"]}
        for role in ROLES[:3]:
            assert owned[role] == expected.get(role, {})


@pytest.mark.parametrize(("release", "device", "form"), CASES)
def test_steps_are_those_of_the_loop(job, device, form):
    run, filters, seen = job
    rows = memhook_json("steps", run.log, *filters)["rows"]
    if form == "never_run":
        assert rows == [] and set(run.bytes_by("phase", *filters)) == {"setup"}
        return
    assert [(row["step"], row["finished"]) for row in rows] == [(1, True), (2, True), (3, True)]
    if device == "cuda":
        assert [[row["peak_bytes"], row["end_bytes"]] for row in rows] == seen["peaks"]
    at_step = run.bytes_by("phase", *filters, "--at", "step:2")
    assert sum(at_step.values()) == rows[1]["peak_bytes"]
