"""Runs whose folder is held to a bound give the answers of those that keep every event."""

import csv
import re
import sys
from types import SimpleNamespace

import pytest
from bounding import JOB, cut_down, disk_bytes, figures, rows, run_and_measure
from harness import (
    KIB,
    MIB,
    PROGRAMS,
    Recorded,
    account,
    line_of,
    memhook,
    memhook_json,
)


@pytest.fixture(scope="module")
def runs(cuda_program, simgpu, tmp_path_factory):
    """The same job with all its events, with a twentieth of them, and cut down afterwards."""
    folder = tmp_path_factory.mktemp("bounded")
    command = [cuda_program(JOB, "-DON_GPU"), 6000, 500]
    whole = run_and_measure(folder / "whole", [], *command, env=simgpu.env)
    keep_bytes = disk_bytes(whole.log) // 20
    bounded = run_and_measure(folder / "bounded", ["--keep", keep_bytes], *command, env=simgpu.env)
    cut = cut_down(whole, folder / "cut", keep_bytes)
    return SimpleNamespace(whole=whole, bounded=bounded, cut=cut, keep_bytes=keep_bytes)


of_one_job = pytest.mark.xdist_group("bounded job")


@of_one_job
def test_the_folder_stays_within_its_bound_or_says_why_not(runs):
    most_bytes = 1.5 * runs.keep_bytes
    assert runs.keep_bytes / 8 < disk_bytes(runs.bounded.log) <= most_bytes
    assert runs.bounded.most_bytes <= most_bytes or "has fallen behind" in runs.bounded.said
    assert runs.bounded.result.returncode == 1
    assert "Bounded: every event is kept from" in runs.bounded.said


@of_one_job
def test_the_whole_run_answers_are_equal(runs):
    whole, bounded = runs.whole, runs.bounded
    summary = bounded.summary()
    assert summary["whole_from_ns"] > summary["duration_ns"] / 2
    assert summary["warnings"] == [] and summary["processes"][0]["complete"]
    assert figures(bounded) == figures(whole)
    for at in ("peak", "end", "oom", "first-failure", "last-failure"):
        for device in ("cpu", "cuda:0"):
            for key in ("line", "stack"):
                filters = ("--at", at, "--device", device)
                assert rows(bounded, key, *filters) == rows(whole, key, *filters), (key, filters)
    assert bounded.top("line", "--device", "cpu")[0]["name"] == line_of(JOB, "// spike")

    def named(found):
        return sorted((it["name"], it["bytes"], it.get("kind")) for it in found)

    assert named(bounded.leaks()) == named(whole.leaks())
    assert named(bounded.findings()) == named(whole.findings())
    assert line_of(JOB, "// leaks on the GPU") in {it["name"] for it in bounded.findings()}
    for name in ("bytes", "held_bytes", "cause"):
        assert summary["out_of_memory"][name] == whole.summary()["out_of_memory"][name]


@of_one_job
def test_the_recent_past_keeps_every_event_and_the_older_its_highs_and_lows(runs):
    whole, cut = (memhook_json("timeline", it.log)["rows"] for it in (runs.whole, runs.cut))
    from_ns = runs.cut.summary()["whole_from_ns"]
    recent, old = ([it for it in cut if (it["time_ns"] >= from_ns) == new] for new in (True, False))
    assert len(recent) > 100 and recent == [it for it in whole if it["time_ns"] >= from_ns]

    def levels(rows):
        return {(it["time_ns"], it["total_bytes"]) for it in rows if it["time_ns"] < from_ns}

    assert 32 <= len(old) < len(whole) / 20 and levels(old) <= levels(whole)
    for extreme in (max, min):
        assert len({extreme(level for _, level in levels(it)) for it in (old, whole)}) == 1
    moment = ("--at", f"{recent[50]['time_ns']}ns")
    for filters in (moment, ("--from", f"{from_ns}ns", "--device", "cpu")):
        assert rows(runs.cut, "stack", *filters) == rows(runs.whole, "stack", *filters)


@of_one_job
def test_a_moment_that_is_gone_names_the_nearest_that_are_kept(runs):
    summary = runs.cut.summary()
    first, second = (it["time_ns"] for it in summary["processes"][0]["failures"][:2])
    said = memhook("top", runs.cut.log, "--at", f"{second}ns", status=2).stderr
    assert "given up" in said
    assert f"--at {first / 1e9:.9f}".rstrip("0") in said
    at_failure = rows(runs.whole, "line", "--at", "first-failure")
    assert rows(runs.cut, "line", "--at", re.search(r"--at ([\d.]+s)", said)[1]) == at_failure
    memhook("top", runs.cut.log, "--at", re.search(r"all from (\S+) on", said)[1])
    peak_ns = account(summary, "cuda:0", "driver")["peak_time_ns"]
    assert rows(runs.cut, "line", "--at", f"{peak_ns}ns") == rows(runs.whole, "line")


@of_one_job
@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        ("summary --from 1ms", "nearest moments"),
        ("summary --to 1ms", "nearest moments"),
        ("top --by thread", "does not keep the thread"),
        ("leaks --by library", "add --from"),
        ("leaks --own long", "add --from"),
    ],
)
def test_what_is_not_kept_gets_a_message(words, complaint, runs):
    assert complaint in memhook(*words.split(), runs.cut.log, status=2).stderr


@of_one_job
def test_own_code_is_chosen_when_the_question_is_asked(runs):
    filters = ("--not-own", "use_gpu")
    assert rows(runs.cut, "line", *filters) == rows(runs.whole, "line", *filters)
    assert rows(runs.cut, "line", *filters) != rows(runs.cut, "line")


@of_one_job
def test_every_command_opens_it_and_says_from_when_its_events_are_whole(runs, tmp_path):
    log, from_ns = runs.cut.log, runs.cut.summary()["whole_from_ns"]
    mark = f"every event is kept from {from_ns / 1e9:g}s on"
    views = [[it] for it in ("summary", "top", "leaks", "timeline")]
    for view in [*views, ["check", "--max", "cuda:0=15GiB"]]:
        result = memhook(*view, log)
        assert mark in result.stdout and result.stderr == "", view
        assert memhook_json(*view, log)["whole_from_ns"] == from_ns
    memhook("check", log, "--max", "cuda:0=14GiB", status=1)
    assert memhook_json("diff", runs.whole.log, log)["rows"] == []
    watched, watched_whole = (memhook_json("watch", it) for it in (log, runs.whole.log))
    assert watched == watched_whole | {"whole_from_ns": from_ns}
    for form in ("csv", "folded", "perfetto", "pprof", "parquet"):
        assert mark in memhook("export", log, "--format", form, "-o", tmp_path / form).stderr
    assert (tmp_path / "folded").read_text() == memhook(
        "export", runs.whole.log, "--format", "folded"
    ).stdout
    blocks = list(csv.DictReader((tmp_path / "csv").read_text().splitlines()))
    leaked = [it for it in blocks if (it["device"], it["bytes"]) == ("cuda:0", str(256 * KIB))]
    assert len(leaked) == 6000
    assert mark in memhook("report", log, "-o", "-").stdout
    assert mark in memhook("pack", log, "-o", tmp_path / "pack").stderr
    assert (tmp_path / "pack").stat().st_size < 2 * runs.keep_bytes
    packed = Recorded(tmp_path / "pack", None)
    assert packed.summary() == runs.cut.summary()
    assert rows(packed, "stack", "--at", "oom") == rows(runs.whole, "stack", "--at", "oom")


def test_roles_modules_and_steps_of_a_training_job(simgpu, tmp_path):
    command = [sys.executable, PROGRAMS / "long_training.py", 3000]
    whole = run_and_measure(tmp_path, ["--no-host"], *command, env=simgpu.env)
    cut = cut_down(whole, tmp_path / "cut", disk_bytes(whole.log) // 3)
    steps, all_steps = (memhook_json("steps", it.log)["rows"] for it in (cut, whole))
    assert steps[0]["start_ns"] is None and steps[-1] == all_steps[-1]
    times = dict.fromkeys(["start_ns", "end_ns"])
    assert [it | times for it in steps] == [it | times for it in all_steps]
    assert cut.summary()["tensors"] == whole.summary()["tensors"]
    assert cut.findings() == whole.findings() != []
    for at in ("peak", "end", "step:5", "step:2999"):
        for key in ("role", "module", "phase", "shape"):
            assert rows(cut, key, "--at", at) == rows(whole, key, "--at", at), (key, at)
    assert "step 6 is among" in memhook("top", cut.log, "--at", "step:6", status=2).stderr


def test_workers_by_the_thousand_fold_into_the_answers(program, tmp_path):
    command = [program(JOB), 300, 0, 10]
    whole = run_and_measure(tmp_path / "whole", [], *command)
    bounded = run_and_measure(tmp_path / "bounded", ["--keep", "1MiB"], *command)
    assert disk_bytes(bounded.log) <= 1.5 * MIB
    summary = bounded.summary()
    assert len(summary["processes"]) + summary["folded_process_count"] == 3001
    assert summary["folded_process_count"] > 1500 and summary["warnings"] == []
    assert figures(bounded) == figures(whole)
    for at in ("peak", "end"):
        assert rows(bounded, "stack", "--at", at) == rows(whole, "stack", "--at", at)
    pid = summary["processes"][0]["pid"]
    assert "add --from" in memhook("summary", bounded.log, "--pid", pid, status=2).stderr
