"""Each kind of finding, held against what its program measures, and its healthy twin."""

import json
import sys

import pytest
from harness import MEMHOOK, MIB, PROGRAMS, ROOT, TESTS, call, line_of, memhook, memhook_json

CAUSES = PROGRAMS / "causes"
CASES = {case["file"]: case for case in json.loads((CAUSES / "cases.json").read_text())}
TITLES = {"kept_graph": "Kept graphs", "own_allocator": "Hidden blocks"}
# Only a census tells one branch of a graph from a saved tensor that the program keeps itself.
NEEDS_CENSUS = {"kept_graph_running_variance.py"}


@pytest.fixture
def run_case(sampled, record, program, simgpu):
    def run(name, mode, has_samples=True):
        case = CASES[name]
        start = (
            [sys.executable, CAUSES / name] if name.endswith(".py") else [program(CAUSES / name)]
        )
        variables = case["env"] | (simgpu.env if case["gpu"] else {})
        if case["holders"] or name in NEEDS_CENSUS:
            variables["MEMHOOK_HOLDERS"] = 1
        status = case["status"] if mode == "buggy" else 0
        return (sampled if has_samples else record)(*start, mode, env=variables, status=status)

    return run


def marked_lines(name):
    lines = enumerate((CAUSES / name).read_text().splitlines(), 1)
    marks = [
        f"{sign} {word}" for sign in ("#", "//") for word in ("guilty", "allocates", "retries")
    ]
    return {f"{CAUSES / name}:{number}" for number, line in lines if line.endswith(tuple(marks))}


@pytest.mark.parametrize("name", CASES)
def test_a_bug_is_named_on_the_first_screen(name, run_case):
    run, kind = run_case(name, "buggy"), CASES[name]["kind"]
    findings, true_bytes = run.findings(), run.printed()["bytes"]
    assert {finding["kind"] for finding in findings} == {kind}
    found_bytes = sum(finding["bytes"] for finding in findings)
    if kind == "own_allocator":
        mapped = run.bytes_by("line", "--layer", "mmap")
        assert mapped[max(mapped, key=mapped.get)] == found_bytes >= true_bytes
        assert max(mapped, key=mapped.get).startswith("(arenas of ")
        assert findings[0]["name"] is None
        assert ("ARROW_DEFAULT_MEMORY_POOL" if "arrow" in name else "PYTHONMALLOC") in findings[0][
            "text"
        ]
    else:
        if kind == "garbage":
            # The program measures its peak, and the clock decides how near to that a census falls.
            # test_holders.py holds a census's garbage to the byte.
            assert true_bytes / 5 <= found_bytes <= true_bytes * 1.07
        else:
            # PyTorch rounds blocks up, and a sample need not fall on the peak.
            assert found_bytes == pytest.approx(true_bytes, rel=0.07)
        assert {finding["name"] for finding in findings} <= marked_lines(name)

    screen = memhook("summary", run.log).stdout.splitlines()
    assert len(screen) <= 50
    opening = screen[screen.index("") + 1] if screen[0].startswith("Out of memory") else screen[0]
    assert opening.startswith(TITLES.get(kind, kind.replace("_", " ").capitalize()) + " on ")


@pytest.mark.parametrize("name", CASES)
def test_its_healthy_twin_raises_nothing(name, run_case):
    assert run_case(name, "healthy").findings() == []


def test_a_stray_context_is_found_without_samples(run_case):
    name = "stray_context_pinned_first.py"
    (finding,) = run_case(name, "buggy", has_samples=False).findings()
    assert (finding["device"], finding["ranks"], finding["bytes"]) == ("cuda:0", [1], None)
    assert finding["name"] == line_of(CAUSES / name, "# guilty")


@pytest.mark.parametrize(
    ("name", "setting"),
    [
        ("own_allocator_request_table.py", "PYTHONMALLOC=malloc"),
        ("own_allocator_arrow_mimalloc.py", "ARROW_DEFAULT_MEMORY_POOL=system"),
    ],
)
def test_the_advised_setting_shows_the_guilty_line(name, setting, record):
    run = record(sys.executable, CAUSES / name, "buggy", env=dict([setting.split("=")]))
    largest = max(run.leaks(), key=lambda row: row["bytes"])
    assert largest["name"] == line_of(CAUSES / name, "# guilty")
    assert "own_allocator" not in [finding["kind"] for finding in run.findings()]


def test_every_view_has_the_same_findings(run_case, tmp_path):
    run = run_case("thread_stacks_never_joined.c", "buggy")
    (finding,) = run.findings()
    headline = finding["text"].splitlines()[0]
    assert memhook_json("watch", run.log)["findings"] == [finding]
    assert headline in memhook("watch", run.log).stdout
    memhook("report", run.log, "-o", tmp_path / "page.html")
    assert f"<h2>{headline}</h2>" in (tmp_path / "page.html").read_text()
    script = "import json, sys, memhook; print(json.dumps(memhook.load(sys.argv[1])['summary']))"
    variables = {"PYTHONPATH": ROOT / "python", "MEMHOOK_BIN": MEMHOOK}
    loaded = call([sys.executable, "-c", script, run.log], env=variables)
    assert json.loads(loaded.stdout)["findings"] == [finding]
    memhook("pack", run.log, "-o", tmp_path / "run.pack")
    assert memhook_json("summary", tmp_path / "run.pack")["findings"] == [finding]


@pytest.mark.parametrize(
    "job",
    [
        "preloaded_batches",
        "summed_losses",
        "unrolled",
        "epochs_with_evaluation",
        "loader_with_workers",
        "no_modules",
    ],
)
def test_healthy_training_raises_nothing(job, sampled):
    run = sampled(sys.executable, PROGRAMS / "healthy_training.py", job, "cpu")
    assert (run.findings(), run.leaks()) == ([], [])


@pytest.mark.parametrize("script", [TESTS / "workloads/train.py", PROGRAMS / "trainer_oom.py"])
def test_real_training_that_fits_raises_nothing(script, sampled, simgpu):
    run = sampled(sys.executable, script, env=simgpu.env)
    assert (run.findings(), run.leaks("--device", "cuda:0")) == ([], [])
    assert run.account("cuda:0", "torch")["peak_bytes"] > 64 * MIB


def test_without_stacks_the_cache_under_leaking_tensors_is_no_second_leak(record, simgpu):
    env = simgpu.env | {"MEMHOOK_STACKS": "none"}
    run = record(sys.executable, PROGRAMS / "long_training.py", 600, env=env)
    assert [(row["device"], row["layer"]) for row in run.leaks("--device", "cuda:0")] == [
        ("cuda:0", "torch")
    ]


def test_a_leak_that_fills_the_device_is_not_called_fragmentation(sampled, simgpu):
    variables = simgpu.env | {"SIMGPU_MEM_MB": 2048, "MEMHOOK_HOST": 0, "MEMHOOK_HOLDERS": 1}
    run = sampled(sys.executable, PROGRAMS / "report_train.py", env=variables, status=1)
    failure, (finding,) = run.summary()["out_of_memory"], run.findings()
    assert finding["bytes"] > failure["cached_bytes"] > 2 * failure["bytes"]
    assert (failure["cause"], finding["kind"]) == ("real_use", "leak")
    assert "held by main() local history[*]" in finding["text"]


def test_a_generation_raises_nothing_though_its_cache_grows(sampled, simgpu):
    run = sampled(sys.executable, TESTS / "workloads/infer.py", "cuda", env=simgpu.env)
    assert run.findings() == []
    assert [row["name"] for row in run.leaks("--by", "role")] == ["kv cache"]


def test_a_database_and_a_compiler_raise_nothing(sampled):
    numbers = "with recursive n(x) as (select 1 union all select x + 1 from n where x < 1000000)"
    statements = f"create table t(a, b); {numbers} insert into t select x, randomblob(40) from n;"
    source = CAUSES / "allocator_slack_evicted_cache.cpp"
    for run in [sampled("sqlite3", ":memory:", statements), sampled("c++", "-O2", "-c", source)]:
        assert max(account["peak_bytes"] for account in run.summary()["accounts"]) > 32 * MIB
        assert run.findings() == []
