"""The pytest plugin, in whole runs of pytest on the suites of programs/plugin."""

import json
import re
import shutil
import signal
import subprocess
import sys
import sysconfig
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

import pytest
from harness import CACHE, MEMHOOK, MIB, PROGRAMS, ROOT, call, line_of, memhook_json

SUITES = PROGRAMS / "plugin"
PYTEST = [sys.executable, "-m", "pytest"]
OLDEST_PYTEST = [CACHE / "torch2.5/bin/python", "-m", "pytest"]
PARTS_OF_PYTEST = ("pytest", "_pytest", "pluggy*", "iniconfig", "pygments", "py.py")
REPORTS = ["--junitxml=out/junit.xml", "--memhook-json=out/figures.json"]
ENDINGS = {
    "passes": "passed",
    "unchecked": "passed",
    "xfails": "skipped",
    "fails": "failure",
    "errs": "error",
}
OVER_BUDGET = """import pytest
@pytest.mark.limit_host_memory("1MiB")
def test_it(): bytearray(2 << 20)
"""


@dataclass
class Ran:
    folder: Path
    result: subprocess.CompletedProcess

    def cases(self):
        """Each test's ending and its text, by pytest's own JUnit report."""
        found = {}
        for case in ElementTree.parse(self.folder / "out/junit.xml").iter("testcase"):
            ends = [(it.tag, it.text or "") for it in case if it.tag != "properties"]
            found[case.get("name")] = ends[0] if ends else ("passed", "")
        return found

    def properties(self, name):
        cases = ElementTree.parse(self.folder / "out/junit.xml").iter("testcase")
        found = ((case, case.find(f"*/property[@name='{name}']")) for case in cases)
        return {
            case.get("name"): json.loads(it.get("value")) for case, it in found if it is not None
        }

    def text(self, name):
        return self.cases()[name][1]

    def figures(self):
        tests = json.loads((self.folder / "out/figures.json").read_text())["tests"]
        return {test["id"].rpartition("::")[2]: test for test in tests}

    def summary(self):
        return re.split(r"=+ memhook.*=+\n", self.result.stdout)[1].split("\n==")[0]

    def assert_ends_as_named(self, *sources, **others):
        cases, figures = self.cases(), self.figures()
        written = re.findall(
            r"def (test_\w+)", "".join((SUITES / it).read_text() for it in sources)
        )
        assert {name.partition("[")[0] for name in cases} == set(written)
        for name, (ending, text) in cases.items():
            word = others.get(name) or re.search("|".join(ENDINGS), name)[0]
            assert ending == ENDINGS[word], f"{name}: {text}"
            if word != "errs":
                assert bool(figures[name]["unchecked"]) == (word == "unchecked"), figures[name]
                assert word != "unchecked" or name in self.summary().partition("NOT CHECKED")[2]


@pytest.fixture(scope="module")
def run_in(tmp_path_factory):
    """Runs pytest where the package is found by the entry point that pyproject.toml declares."""
    site = tmp_path_factory.mktemp("site")
    declared = re.search(r'pytest11]\n(\w+) = "(.+)"', (ROOT / "pyproject.toml").read_text())
    (site / "libmemhook-0.dist-info").mkdir()
    (site / "libmemhook-0.dist-info/METADATA").write_text("Name: libmemhook\nVersion: 0\n")
    entry_points = f"[pytest11]\n{declared[1]} = {declared[2]}\n"
    (site / "libmemhook-0.dist-info/entry_points.txt").write_text(entry_points)
    # The oldest PyTorch's Python has no pytest of its own.
    for name in PARTS_OF_PYTEST:
        for part in Path(sysconfig.get_path("purelib")).glob(name):
            (site / part.name).symlink_to(part)

    def run(folder, *arguments, command=PYTEST, env=None, status=1):
        for suite in SUITES.glob("*.py"):
            shutil.copy(suite, folder)
        (folder / ".tmp").mkdir(exist_ok=True)
        variables = {"PYTHONPATH": f"{ROOT}/python:{site}", "MEMHOOK_BIN": MEMHOOK}
        variables |= {"TMPDIR": folder / ".tmp"} | (env or {})
        result = call([*command, *arguments], env=variables, status=None, cwd=folder)
        assert result.returncode == status, result.stdout[-4000:] + result.stderr
        return Ran(folder, result)

    return run


@pytest.fixture
def run(run_in, tmp_path):
    def in_own_folder(*arguments, source=None, **options):
        if source:
            (tmp_path / "test_it.py").write_text(source)
        return run_in(tmp_path, *arguments, **options)

    return in_own_folder


def place(marker, suite="gpu_cases.py"):
    return line_of(SUITES / suite, marker).removeprefix(f"{SUITES}/")


def assert_gpu_cases(ran, *other_suites, on_host="fails"):
    ran.assert_ends_as_named("gpu_cases.py", *other_suites, test_leaks_on_the_host=on_host)
    counted = ran.properties("counters")
    assert len(counted) == 2
    for name, counters in counted.items():
        gpu = ran.figures()[name]["peaks"][0]
        assert [gpu["start_bytes"], gpu["peak_bytes"]] == counters
    headline, *rows = ran.text("test_fails_by_one_byte").splitlines()
    assert "cuda:0 torch rose by 40.00 MiB, which is 1 B over" in headline
    assert [row.split()[:3] for row in rows] == [
        ["30.00", "MiB", place("# larger at the peak")],
        ["10.00", "MiB", place("# smaller at the peak")],
    ]
    headline, row = ran.text("test_fails_with_a_leak").splitlines()
    (leaked_bytes,) = ran.properties("leaked_bytes").values()
    assert f"left {leaked_bytes / MIB:.2f} MiB" in headline
    assert f"{place('# leaks on the GPU')}   kept.append(" in row
    assert "memhook:" not in ran.text("test_fails_by_itself_with_a_tensor_in_its_traceback")
    assert "rose by 50.00 MiB" in ran.text("test_fails_though_that_traceback_is_freed")
    assert "rose by 50.00 MiB" in ran.text("test_fails_though_that_garbage_is_collected")
    assert f"8.00 MiB  {place('# raw')}" in ran.text("test_fails_without_pytorch")


def test_budgets_and_leaks_on_a_gpu(run, simgpu):
    ran = run("gpu_cases.py", "--memhook", *REPORTS, env=simgpu.env)
    assert_gpu_cases(ran)
    assert place("# leaks on the host") in ran.text("test_leaks_on_the_host")
    assert "imulated" not in ran.result.stdout
    rows = ran.summary().splitlines()[2:7]
    assert [float(row.split()[0]) for row in rows] == [100, 100, 50, 50, 40]


def test_the_workspaces_that_the_oldest_pytorch_keeps_fail_no_test(run, oldest_simgpu):
    ran = run("gpu_cases.py", "--memhook", *REPORTS, command=OLDEST_PYTEST, env=oldest_simgpu.env)
    assert_gpu_cases(ran)
    for name in ("passes_as_the_first_to_multiply", "with_a_workspace_for_a_new_stream[passes]"):
        gpu = ran.figures()[f"test_{name}"]["peaks"][0]
        assert gpu["end_bytes"] - gpu["start_bytes"] > 8 * MIB


@pytest.fixture(scope="module")
def dry(run_in, tmp_path_factory):
    folder = tmp_path_factory.mktemp("dry")
    (folder / "checkpoint").write_text("weights")
    flags = ["--memhook-dry-run=2GiB", "--memhook-keep=extra", "-n2", "--dist=loadfile"]
    return run_in(folder, "gpu_cases.py", "dry_cases.py", *flags, *REPORTS)


@pytest.mark.xdist_group("dry run of a suite")
def test_a_dry_run_gives_the_same_verdicts_under_xdist(dry):
    assert_gpu_cases(dry, "dry_cases.py", on_host="unchecked")
    assert "OutOfMemoryError" in dry.text("test_fails_beyond_the_card")
    assert f"never computed, at {place('mul(0)', 'dry_cases.py')}" in dry.result.stdout


@pytest.mark.xdist_group("dry run of a suite")
def test_a_dry_run_says_so_everywhere(dry):
    assert dry.summary().startswith("Simulated") and dry.result.stderr == ""
    assert "simulated cuda:0" in dry.text("test_fails_by_one_byte")
    assert 'name="memhook_simulated"' in (dry.folder / "out/junit.xml").read_text()
    assert json.loads((dry.folder / "out/figures.json").read_text())["simulated"]


@pytest.mark.xdist_group("dry run of a suite")
def test_a_dry_run_keeps_its_reports_and_nothing_else(dry):
    assert (dry.folder / "checkpoint").read_text() == "weights"
    assert (dry.folder / "extra/coverage.xml").read_text() == "asked for"
    left = {path.name for path in dry.folder.iterdir() if path.suffix != ".py"}
    assert left == {"checkpoint", "extra", "out", ".tmp"} and not any(dry.folder.glob(".tmp/*"))


@pytest.mark.parametrize(
    "body, status",
    [
        ("pass", 0),
        ("pytest.exit('enough', 7)", 7),
        ("os.kill(os.getpid(), 9)", -signal.SIGKILL),
        ("os._exit(0)", pytest.ExitCode.INTERNAL_ERROR),
    ],
)
def test_a_dry_run_ends_as_pytest_did_but_never_passes_unfinished(body, status, run):
    run("--memhook-dry-run=t4", source=f"import os, pytest\ndef test_it(): {body}", status=status)


@pytest.mark.parametrize("flag", ["--memhook", "--memhook-dry-run=t4"])
def test_a_signal_reaches_the_tests(flag, run):
    """The shell becomes the pytest that was started, so `$$` is what a CI runner would signal."""
    source = "import os, time\ndef test_it(): os.kill(int(os.environ['FIRST']), 2); time.sleep(600)"
    ran = run(
        flag,
        source=source,
        command=["env", "--default-signal=INT", "sh", "-c", 'FIRST=$$ exec "$@"', "sh", *PYTEST],
        status=2,
    )
    assert "KeyboardInterrupt" in ran.result.stdout


@pytest.mark.parametrize("workers", ["-n0", "-n2"])
def test_budgets_on_the_host(workers, run, tmp_path):
    (tmp_path / "pytest.ini").write_text("[pytest]\naddopts = --memhook --strict-markers\n")
    script = Path(sys.executable).with_name("pytest")
    ran = run("host_cases.py", workers, "--memhook-top=2", *REPORTS, command=[script])
    ran.assert_ends_as_named("host_cases.py")
    assert ran.result.stderr == ""
    (peak,) = ran.figures()["test_passes_on_top_of_a_fixture"]["peaks"]
    assert peak["rise_bytes"] == pytest.approx(20 * MIB, abs=MIB / 16)
    assert peak["start_bytes"] > 100 * MIB
    row = f"30.00 MiB  {place('# too much', 'host_cases.py')}   bytearray("
    assert row in ran.text("test_fails_over_its_budget")
    assert "host_cases.py:" in ran.text("test_fails_with_all_patched")
    assert "not 'lots'" in ran.text("test_errs_with_a_bad_size")
    assert "'size'" in ran.text("test_errs_with_no_size")
    assert "unknown device 'tpu'" in ran.text("test_errs_with_an_unknown_device")
    table = ran.summary().partition("NOT CHECKED")[0].splitlines()[2:]
    assert [row.split()[1:4] for row in table] == [
        ["40.00", "MiB", "mmap"],
        ["30.00", "MiB", "heap"],
    ]
    # The logs go only after pytest has ended.
    call(
        ["sh", "-c", "while ls .tmp | grep -q memhook; do sleep 0.1; done"],
        cwd=tmp_path,
        timeout=60,
    )


def test_what_cannot_be_measured_is_told_and_fails_only_if_strict(run):
    flags, env = ["--memhook", "-k", "passes_on_top", "host_cases.py"], {"MEMHOOK_HOST": 0}
    assert "NOT CHECKED limit_host_memory" in run(*flags, env=env, status=0).summary()
    assert (
        "cannot check limit_host_memory" in run(*flags, "--memhook-strict", env=env).result.stdout
    )
    run(*flags, "--memhook-strict", status=0)


def test_switched_off_it_has_its_markers_and_loads_nothing(run):
    source = f"""{OVER_BUDGET}
@pytest.mark.limit_gpu_memory(0)
@pytest.mark.no_leaked_tensors
def test_modules():
    import os, sys
    assert {{it for it in sys.modules if "memhook" in it}} == {{"memhook", "memhook.pytest_plugin"}}
    assert "LD_PRELOAD" not in os.environ
"""
    assert "= memhook" not in run("--strict-markers", source=source, status=0).result.stdout


def test_the_new_process_keeps_flags_and_preloads_and_loads_conftest_once(run, tmp_path):
    (tmp_path / "conftest.py").write_text("print('once', file=open('loads', 'a'))")
    source = """import os, sys
def test_it():
    assert sys.flags.utf8_mode and os.environ["LD_PRELOAD"].endswith("libmemhook.so:libm.so.6")
"""
    options = {
        "command": [sys.executable, "-Xutf8", *PYTEST[1:]],
        "env": {"LD_PRELOAD": "libm.so.6"},
    }
    run("--memhook", "--memhook-logs=logs", source=source, status=0, **options)
    assert (tmp_path / "loads").read_text() == "once\n"
    ranges = memhook_json("top", tmp_path / "logs", "--by", "range", "--limit", 0)["rows"]
    assert "test_it.py::test_it" in [row["name"] for row in ranges]


def test_pytest_main_needs_a_preload_of_its_own(run):
    script = "import memhook, pytest; print('begun'); exit(pytest.main(['--memhook', '-Werror']))"
    python = [sys.executable, "-c", script]
    refused = run(source=OVER_BUDGET, command=python, status=4).result
    assert refused.stdout == "begun\n" and "memhook run -q" in refused.stderr
    assert "over the budget" in run(command=[MEMHOOK, "run", "-q", "--", *python]).result.stdout


@pytest.mark.parametrize(
    "flags, env, complaint",
    [
        ("--memhook-dry-run=gtx", {}, "'gtx' for --memhook-dry-run: expected a size"),
        ("--memhook-dry-run=t4 --memhook-gpus=0", {}, "'0' for --memhook-gpus"),
        ("--memhook --memhook-top=-1", {}, "expected a whole number"),
        ("--memhook --memhook-json=test_it.py/x", {}, "cannot write"),
        ("--memhook", {"MEMHOOK_BIN": "/missing"}, "not the compiled memhook binary"),
    ],
)
def test_bad_options_are_explained(flags, env, complaint, run):
    assert complaint in run(*flags.split(), source=OVER_BUDGET, env=env, status=4).result.stderr


def test_text_of_the_tested_program_stays_text(run, tmp_path):
    (tmp_path / "test_\x1b[2J.py").write_text(OVER_BUDGET.rstrip() + "  # \x1b]0;title\x07\n")
    # pytest's own progress and short summary would print the file's name as it is.
    output = run("--memhook", "-q", "-rN").result.stdout
    assert "\\x1b[2J" in output and "\\x1b]0;title\\x07" in output
    assert not re.search("[\x1b\x07]", output)


def test_only_the_first_failures_cost_a_replay(run, tmp_path):
    (tmp_path / "conftest.py").write_text(
        "import sys\nsys.addaudithook(lambda event, arguments: event == 'subprocess.Popen' and "
        "print(arguments[1][1], file=open('started', 'a'), flush=True))"
    )
    source = """import pytest
@pytest.mark.parametrize("number", range(1000))
@pytest.mark.limit_host_memory("1MiB")
def test_it(number): bytearray(2 << 20 if number % 25 == 0 else 1000)
"""
    assert "40 failed, 960 passed" in run("--memhook", "-Wignore", source=source).result.stdout
    assert (tmp_path / "started").read_text().split() == ["probe"] + ["diff"] * 25


def test_a_plugin_that_runs_tests_itself_keeps_its_turn(run, tmp_path):
    (tmp_path / "twice.py").write_text("""from _pytest.runner import runtestprotocol
def pytest_runtest_protocol(item, nextitem):
    runtestprotocol(item, log=False, nextitem=item.parent)
    return bool(runtestprotocol(item, nextitem=nextitem))
""")
    source = """import pytest, torch
runs, kept = [], []
@pytest.mark.no_leaked_tensors
def test_healthy():
    runs.append(torch.ones(9).numel())
    assert len(runs) == 2
@pytest.mark.no_leaked_tensors
def test_leaking(): kept.append(torch.ones(256))
"""
    output = run("--memhook", "-p", "twice", source=source).result.stdout
    assert "2 passed, 1 error" in output and "left 1.00 KiB of tensors behind" in output
