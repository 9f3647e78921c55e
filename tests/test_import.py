"""TensorFlow's and PyTorch's own traces, read in place of a log."""

import gzip
import json
import os
import pickle
import random
import sys

import pytest
from harness import MIB, PROGRAMS, TESTS, Recorded, account, call, line_of, memhook, memhook_json

BINARY, TEXT = TESTS / "data" / "run_metadata.pb", TESTS / "data" / "run_metadata.pbtxt"
FIXTURE_PEAKS = {"cpu:0 mklcpu": 5_000_000, "cpu:1 mklcpu": 12_000_004}
SNAPSHOT_PROGRAM = PROGRAMS / "import_snapshot.py"


def peaks(path):
    accounts = memhook_json("summary", path)["accounts"]
    return {f"{a['device']} {a['layer']}": a["peak_bytes"] for a in accounts}


def refusal(path):
    result = memhook("summary", path, status=2)
    (line,) = result.stderr.splitlines()
    assert result.stdout == "" and str(path) in line
    return line


def device_text(device, *nodes):
    """Each node is a name, an allocator and its records."""
    text = f'dev_stats {{ device: "{device}" '
    for name, allocator, records in nodes:
        listed = ", ".join(f"{{alloc_micros: {us} alloc_bytes: {size}}}" for us, size in records)
        text += f'node_stats {{ node_name: "{name}" memory {{ allocator_name: "{allocator}" '
        text += f"allocation_records: [{listed}] }} }}"
    return text + "}\n"


@pytest.mark.parametrize("path", [BINARY, TEXT])
def test_run_metadata_gives_peaks_nodes_and_its_caveat(path):
    assert peaks(path) == FIXTURE_PEAKS
    assert Recorded(path, None).bytes_by("line") == {"mm1": 12_000_000, "sum": 4}
    assert "concat" in Recorded(path, None).bytes_by("operator", "--device", "cpu:0")
    assert "before the step" in memhook("summary", path).stderr


@pytest.mark.parametrize(
    "device", ["cpu:1", "/cpu:1", "/device:CPU:1", "/job:localhost/replica:0/task:0/device:CPU:1"]
)
def test_a_device_may_be_spelt_as_tensorflow_does(device):
    rows = memhook_json("timeline", BINARY, "--device", device)["rows"]
    assert [row["total_bytes"] for row in rows] == [12_000_000, 12_000_004, 4]


def test_every_form_of_a_fresh_step_has_the_peaks_of_its_records(tmp_path):
    printed = json.loads(call([sys.executable, PROGRAMS / "import_step.py"], cwd=tmp_path).stdout)
    assert len(printed["peaks"]) >= 2
    for form in printed["forms"]:
        assert peaks(tmp_path / form) == printed["peaks"], form


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_text_saved_on_windows_reads_the_same(tmp_path, encoding):
    text = "\n# one step\n" + TEXT.read_text()
    (tmp_path / "step").write_bytes(text.replace("\n", "\r\n").encode(encoding))
    assert peaks(tmp_path / "step") == FIXTURE_PEAKS


def test_allocators_and_tasks_stay_apart(tmp_path):
    path = tmp_path / "step"
    path.write_text(
        device_text(
            "/job:w/replica:0/task:0/device:GPU:1",
            (r"caf\303\251\033", "GPU_1_bfc", [(10, 300), (30, -300)]),
            ("copy", "gpu_host_bfc", [(20, 50), (25, -7)]),
        )
        + device_text("/job:w/replica:0/task:1/device:GPU:1", ("b", "GPU_1_bfc", [(15, 200)]))
    )
    accounts = memhook_json("summary", path, "--device", "/gpu:1")["accounts"]
    assert [(a["host"][-6:], a["layer"], a["peak_bytes"], a["anomalies"]) for a in accounts] == [
        ("task:0", "GPU_1_bfc", 300, 0),
        ("task:0", "gpu_host_bfc", 50, 1),
        ("task:1", "GPU_1_bfc", 200, 0),
    ]
    assert "café\\x1b" in memhook("top", path).stdout


@pytest.fixture(
    scope="module",
    params=["", "expandable_segments:True", "max_split_size_mb:24,roundup_power2_divisions:4"],
)
def dumped(request, simgpu, tmp_path_factory):
    """A folder of snapshots, and PyTorch's figures for each."""
    folder = tmp_path_factory.mktemp("snapshots")
    env = simgpu.env | {"SIMGPU_DEVICES": 2, "SIMGPU_MEM_MB": 2048}
    env["PYTORCH_CUDA_ALLOC_CONF"] = request.param
    result = call([sys.executable, SNAPSHOT_PROGRAM], env=env, cwd=folder)
    return folder, json.loads(result.stdout)


def assert_figures_are_pytorchs(summary, figures, peak="peak"):
    for ordinal, stats in enumerate(figures):
        for layer, name in [("torch", "allocated_bytes"), ("driver", "reserved_bytes")]:
            found = account(summary, f"cuda:{ordinal}", layer)
            assert found["peak_bytes"] == stats[f"{name}.all.{peak}"]
            assert found["end_bytes"] == stats[f"{name}.all.current"]
            assert found["anomalies"] == 0


def test_a_whole_history_has_pytorchs_own_figures(dumped):
    folder, figures = dumped
    snapshot = Recorded(folder / "whole.pickle", None)
    summary = snapshot.summary()
    assert_figures_are_pytorchs(summary, figures["whole"])
    for ordinal, stats in enumerate(figures["whole"]):
        tensors = account(summary, f"cuda:{ordinal}", "torch")
        # Equal only if every block's size is right, not just those at the peak.
        assert tensors["allocated_bytes"] == stats["allocated_bytes.all.allocated"]
        assert tensors["reserved_peak_bytes"] == stats["reserved_bytes.all.peak"]
    assert list(snapshot.bytes_by("line", "--layer", "torch")) == [
        line_of(SNAPSHOT_PROGRAM, "every tensor")
    ]
    shown = memhook("summary", snapshot.log)
    assert shown.stdout.startswith("Out of memory on cuda:0") and shown.stderr == ""


def test_a_late_history_counts_what_was_live_and_says_so(dumped):
    folder, figures = dumped
    snapshot = Recorded(folder / "late.pickle", None)
    summary = snapshot.summary()
    assert_figures_are_pytorchs(summary, figures["late"][:1])
    # This GPU's peak is all older blocks, of which the history has only the requested sizes.
    older, stats = account(summary, "cuda:1", "torch"), figures["late"][1]
    assert 0 <= stats["allocated_bytes.all.peak"] - older["peak_bytes"] <= older["frees"] * MIB
    assert "an earlier peak is not in it" in memhook("summary", snapshot.log).stderr
    filters = ["--device", "cuda:0", "--layer", "torch"]
    operators = snapshot.bytes_by("operator", *filters)
    assert operators["aten::add"] >= 100 * MIB and operators["aten::empty"] >= 200 * MIB
    assert snapshot.top("stack", *filters)[0]["name"].startswith("<module> (")
    assert snapshot.top("line", *filters)[0]["name"] == line_of(SNAPSHOT_PROGRAM, "every tensor")


def test_a_snapshot_with_no_history_gives_its_state_and_says_so(dumped):
    folder, figures = dumped
    path = folder / "stateonly.pickle"
    assert_figures_are_pytorchs(memhook_json("summary", path), figures["stateonly"], "current")
    assert "no history of cuda:0" in memhook("summary", path).stderr


def small_snapshot():
    """As PyTorch 2.0 writes it: no times, and blocks without addresses."""
    frames = [{"filename": "/job/train.py", "line": 7, "name": "step"}]
    blocks = [{"size": 1024, "state": "active_allocated"}, {"size": 3072, "state": "inactive"}]
    segment = {"device": 0, "address": 1 << 46, "total_size": 4096, "blocks": blocks}
    events = [("segment_alloc", 0, 4096), ("alloc", 0, 1000), ("alloc", 1024, 1)]
    events += [("free_requested", 1024, 1), ("free_completed", 1024, 1)]
    history = [
        {"action": action, "addr": (1 << 46) + offset, "size": size, "frames": frames}
        for action, offset, size in events
    ]
    return {"segments": [segment], "device_traces": [history]}


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
def test_each_pickle_protocol_reads_and_packs(tmp_path, protocol):
    path, packed = tmp_path / "snapshot", tmp_path / "packed.memhook"
    path.write_bytes(pickle.dumps(small_snapshot(), protocol))
    memhook("pack", path, "-o", packed)
    assert peaks(path) == peaks(packed) == {"cuda:0 driver": 4096, "cuda:0 torch": 1536}
    assert Recorded(path, None).bytes_by("line") == {"/job/train.py:7": 4096}
    assert "has no times" in memhook("summary", path).stderr


@pytest.mark.parametrize("protocol", [2, 5])
def test_nothing_in_a_pickle_is_run(tmp_path, protocol):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    path = tmp_path / "snapshot"
    path.write_bytes(pickle.dumps(small_snapshot() | {"extra": MakesAFolder()}, protocol))
    assert "nothing in it was run" in refusal(path)
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (BINARY.read_bytes()[:1500], "was cut"),
        (TEXT.read_bytes()[:5000], "was cut"),
        (TEXT.read_bytes().replace(b"alloc_bytes: 4", b"alloc_bytes: x"), "a whole number"),
        (b"step_stats {}", "FULL_TRACE"),
        (b"step_stats " + b"{a" * 100_000, "less nesting"),
        (pickle.dumps(small_snapshot())[:200], "was cut"),
        (pickle.dumps({"weights": [1.5]}), "no PyTorch memory snapshot"),
        (pickle.dumps({"segments": [], "device_traces": [[]]}), "_record_memory_history"),
        (pickle.dumps({"segments": [{"address": -1}]}), 'no valid "address"'),
        (gzip.compress(BINARY.read_bytes()), "gzip"),
        (b"\n\nname,bytes\n", "not a memhook log"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_cut_or_foreign_file_is_refused_with_the_cause(tmp_path, content, cause):
    (tmp_path / "trace").write_bytes(content)
    assert cause in refusal(tmp_path / "trace")


def test_damage_never_crashes_the_reader(tmp_path):
    chance = random.Random(1)
    for original in [BINARY.read_bytes(), TEXT.read_bytes(), pickle.dumps(small_snapshot())]:
        for _ in range(100):
            damaged = bytearray(original)
            for _ in range(chance.randint(1, 3)):
                damaged[chance.randrange(len(damaged))] = chance.randrange(256)
            (tmp_path / "trace").write_bytes(damaged)
            result = memhook("summary", tmp_path / "trace", status=None)
            assert result.returncode in (0, 2), result.stderr
