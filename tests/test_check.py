"""`memhook check`, as a CI job uses it."""

import os
import shutil

import pytest
from harness import MIB, PROGRAMS, TESTS, call, line_of, memhook, memhook_json, preloaded

SOURCE = PROGRAMS / "check_budget.c"


@pytest.fixture(scope="module")
def logs(cuda_program, simgpu, tmp_path_factory):
    """`base` peaks at 100 MiB on cuda:0, `grown` at 105 MiB, and `capped` lost events."""
    folder = tmp_path_factory.mktemp("budgets")
    for name, arguments, settings in [
        ("base", [0], {}),
        ("grown", [5], {}),
        ("capped", [0, 2_000_000], {"MEMHOOK_MAX_LOG": "1MiB"}),
        ("deviceonly", [0], {"MEMHOOK_HOST": 0}),
    ]:
        env = simgpu.env | preloaded(folder / name) | {"SIMGPU_DEVICES": 2} | settings
        call([cuda_program(SOURCE.name), *arguments], env=env)
    return folder


@pytest.mark.parametrize(
    ("limit", "status"),
    [
        (f"cuda:0={100 * MIB}", 0),
        (f"cuda:0={100 * MIB - 1}", 1),
        ("cuda:0=100M", 0),
        ("cuda:0=100MB", 1),
        ("CUDA:0 = 0.1 gib", 0),
        ("gpu:1=10MiB", 0),
        ("cuda:1/driver=9MiB", 1),
        ("cuda:1:driver=10MiB", 0),
        ("cpu=2MB", 1),
        ("cpu/heap=8GB", 0),
        ("cuda=99MiB", 1),
        ("99MiB", 1),
    ],
)
def test_the_status_tells_whether_the_peak_is_above_the_limit(logs, limit, status):
    result = memhook("check", logs / "base", "--max", limit, status=status)
    assert result.stdout.startswith("Failed" if status else "Passed")


def test_a_failure_names_the_lines_of_the_account_that_is_over(logs):
    limits = ["--max", "cuda=101MiB", "--max", "cpu=1G"]
    checks = memhook_json("check", logs / "grown", *limits, status=1)["checks"]
    assert [(c["device"], c["layer"], c["passed"]) for c in checks] == [
        ("cuda:0", "driver", False),
        ("cuda:1", "driver", True),
        ("cpu", "heap", True),
    ]
    rows = [(row["name"], row["bytes"]) for row in checks[0]["rows"]]
    assert rows == [(line_of(SOURCE, "weights"), 100 * MIB), (line_of(SOURCE, "* extra"), 5 * MIB)]
    shown = memhook("check", logs / "grown", *limits, status=1, cwd=logs).stdout
    assert "OVER by 4.00 MiB" in shown and line_of(SOURCE, "weights") in shown


@pytest.mark.parametrize(
    ("tolerance", "status"), [("5%", 0), ("4.9 %", 1), ("5MiB", 0), ("4MiB", 1), ("0", 1)]
)
def test_a_baseline_sets_the_limits_and_shows_what_grew(logs, tolerance, status):
    budget = ["--baseline", logs / "base", "--tolerance", tolerance]
    check = memhook_json("check", logs / "grown", *budget, status=status)["checks"][0]
    assert check["baseline_bytes"] == 100 * MIB
    grown = [(line_of(SOURCE, "* extra"), 5 * MIB)]
    assert [(row["name"], row["bytes"]) for row in check["rows"]] == (grown if status else [])


def test_a_smaller_run_passes_against_a_packed_baseline(logs, tmp_path):
    memhook("pack", logs / "grown", "-o", tmp_path / "baseline.memhook")
    result = memhook_json("check", logs / "base", "--baseline", tmp_path / "baseline.memhook")
    assert [check["device"] for check in result["checks"]] == ["cuda:0", "cuda:1", "cpu"]


def test_an_incomplete_log_fails_on_either_side(logs):
    shown = memhook("check", logs / "capped", "--max", "cuda:0=1T", status=1).stdout
    assert "incomplete" in shown and "MEMHOOK_MAX_LOG" in shown
    budget = ["--baseline", logs / "capped", "--tolerance", "1T"]
    assert "in the baseline" in memhook("check", logs / "base", *budget, status=1).stdout


def test_a_cut_or_unreadable_file_fails(logs, tmp_path):
    cut, stray = (shutil.copytree(logs / "base", tmp_path / name) for name in ("cut", "stray"))
    (file,) = cut.iterdir()
    os.truncate(file, file.stat().st_size - 64)
    (stray / "other.memhook").write_bytes(b"MEMH")
    assert "was cut" in memhook("check", cut, "--max", "cuda:0=1T", status=1).stdout
    assert "may be missing" in memhook("check", stray, "--max", "cuda:0=1T", status=1).stdout


def test_a_closed_pipe_does_not_hide_a_failure(logs):
    reading, writing = os.pipe()
    os.close(reading)
    memhook("check", logs / "base", "--max", "cuda:0=1", stdout=writing, status=1)
    os.close(writing)


@pytest.mark.parametrize(("limit", "status"), [("/cpu:1=12000004", 0), ("/device:CPU:1=12MB", 1)])
def test_an_imported_device_stands_for_its_allocators(limit, status):
    memhook("check", TESTS / "data" / "run_metadata.pb", "--max", limit, status=status)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["base"], "give a budget"),
        (["base", "--max", "cuda:7=1G"], "no device cuda:7"),
        (["base", "--max", "cuda:0/torhc=1G"], "no layer torhc on cuda:0"),
        (["base", "--max", "cuda:0=lots"], "expected a size"),
        (["deviceonly", "--max", "cpu=1G"], "no device cpu"),
        (["base", "--baseline", "missing"], "missing"),
        (["base", "--baseline", "base", "--tolerance", "0.05"], "such as 5%"),
    ],
)
def test_a_budget_that_checks_nothing_is_refused(logs, arguments, cause):
    result = memhook("check", *arguments, status=2, cwd=logs)
    assert cause in result.stderr and result.stdout == ""
