"""Runs whose folder is held to a bound give the answers of those that keep every event."""

import contextlib
import csv
import json
import os
import random
import re
import shutil
import signal
import struct
import subprocess
import sys
import time
from types import SimpleNamespace

import pytest
from harness import (
    KIB,
    MEMHOOK,
    MIB,
    PROGRAMS,
    Recorded,
    account,
    call,
    line_of,
    memhook,
    memhook_json,
    preloaded,
)

JOB = PROGRAMS / "long_job.c"
PAIRS_PER_ROUND, LEAKED_BYTES, SPIKE_ROUND = 500, 4000, 3
FIGURES = "device layer peak_bytes end_bytes allocations frees allocated_bytes anomalies".split()


def disk_bytes(folder):
    total = 0
    for entry in os.scandir(folder) if folder.exists() else []:
        with contextlib.suppress(FileNotFoundError):
            total += entry.stat().st_blocks * 512
    return total


def wait_until(condition):
    deadline = time.monotonic() + 300
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.002)


def run_and_measure(folder, flags, *command, env=None):
    """Under `memhook run`, with the most that its logs were seen to take."""
    log, most_bytes = folder / "log", 0
    folder.mkdir(exist_ok=True)
    words = [str(word) for word in (MEMHOOK, "run", "-o", log, *flags, "--", *command)]
    with open(folder / "said", "w") as said:
        job = subprocess.Popen(words, env=os.environ | (env or {}), cwd=folder, stderr=said)
    while job.poll() is None:
        most_bytes = max(most_bytes, disk_bytes(log))
        time.sleep(0.002)
    run = Recorded(log, job)
    run.said, run.most_bytes = (folder / "said").read_text(), most_bytes
    return run


def cut_down(run, copy, keep_bytes):
    """A bounded copy of a run that has ended, with the very same times."""
    shutil.copytree(run.log, copy)
    memhook("sample", copy, "--keep", keep_bytes)
    assert disk_bytes(copy) <= 1.5 * keep_bytes
    return Recorded(copy, None)


def figures(run):
    return [{name: it[name] for name in FIGURES} for it in run.summary()["accounts"]]


def rows(run, key, *filters):
    return sorted((it["name"], it["bytes"], it["count"]) for it in run.top(key, *filters))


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
    leaked = [it for it in blocks if it["origin"] == line_of(JOB, "// leaks on the GPU")]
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
    cut = cut_down(whole, tmp_path / "cut", disk_bytes(whole.log) // 5)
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


class Endless:
    """The job under a bare preload, and the followers that are started beside it."""

    def __init__(self, binary, folder, variables=None):
        self.folder, self.log, self.followers = folder, folder / "log", []
        folder.mkdir(exist_ok=True)
        variables = os.environ | preloaded(self.log) | (variables or {})
        self.job = subprocess.Popen([binary, "1000000000", "200"], cwd=folder, env=variables)
        wait_until(lambda: self.rounds() > SPIKE_ROUND)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in [self.job, *self.followers]:
            process.kill()
            process.communicate()

    def follow(self, keep="512KiB"):
        words = [MEMHOOK, "sample", self.log, "--keep", keep]
        self.followers.append(subprocess.Popen(words, stderr=subprocess.PIPE, text=True))
        return self.followers[-1]

    def rounds(self):
        with contextlib.suppress(FileNotFoundError, struct.error):
            return struct.unpack("l", (self.folder / "progress").read_bytes())[0]
        return 0

    def go_on(self, rounds):
        goal = self.rounds() + rounds
        wait_until(lambda: self.rounds() >= goal)

    def assert_is_right(self, ask=None):
        """Against the rounds that the job has counted itself. One more may be under way."""
        fewest = self.rounds()
        summary = ask() if ask else memhook_json("summary", self.log)
        most = self.rounds() + 1
        heap = account(summary, "cpu", "heap")
        assert summary["warnings"] == [] and summary["processes"][0]["complete"]
        assert heap["anomalies"] == 0
        assert heap["peak_bytes"] == 100 * MIB + SPIKE_ROUND * LEAKED_BYTES
        assert fewest * PAIRS_PER_ROUND + 1 <= heap["frees"] <= most * PAIRS_PER_ROUND + 1
        leaked_count = (heap["frees"] - 1) // PAIRS_PER_ROUND
        assert abs(heap["allocations"] - heap["frees"] - leaked_count) <= 1
        assert abs(heap["end_bytes"] - leaked_count * LEAKED_BYTES) <= 4096
        return summary


@pytest.mark.parametrize("seed", range(4))
def test_fifty_kills_of_either_process_at_random_moments(seed, program, tmp_path):
    dice, bounded_count = random.Random(seed), 0
    for number in range(10):
        with Endless(program(JOB), tmp_path / str(number)) as run:
            for victims in ["follower"] * 4 + [dice.choice(["job", "both"])]:
                follower = run.follow("256KiB")
                run.go_on(dice.randrange(10, 150))
                time.sleep(dice.random() / 200)
                for process in {"follower": [follower], "job": [run.job]}.get(
                    victims, [run.job, follower]
                ):
                    process.kill()
                    process.wait()
                summary = run.assert_is_right()
            bounded_count += summary["whole_from_ns"] > 0
            (spike, _) = memhook_json("top", run.log)["rows"]
            assert (spike["name"], spike["bytes"]) == (line_of(JOB, "// spike"), 100 * MIB)
    assert bounded_count > 0


@pytest.mark.parametrize("call_name", ["fdatasync", "rename", "pwrite64", "fallocate", "unlink"])
def test_a_kill_at_each_step_of_a_checkpoint(call_name, program, tmp_path):
    whole = run_and_measure(tmp_path, ["--sample-ms", 0], program(JOB), 400, 0, 1)
    log = shutil.copytree(whole.log, tmp_path / "cut")
    calls = {"rename": "/^rename", "unlink": "/^unlink"}.get(call_name, call_name)
    for occurrence in (1, 2):
        killer = [
            "strace",
            "-f",
            "-o",
            os.devnull,
            "-e",
            f"inject={calls}:signal=9:when={occurrence}",
        ]
        call([*killer, MEMHOOK, "sample", log, "--keep", "512KiB"], status=-signal.SIGKILL)
        assert figures(Recorded(log, None)) == figures(whole)
    memhook("sample", log, "--keep", "512KiB")
    cut = Recorded(log, None)
    assert disk_bytes(log) <= 1.5 * 512 * KIB and cut.summary()["warnings"] == []
    assert rows(cut, "line", "--at", "end") == rows(whole, "line", "--at", "end")


def test_it_is_read_and_packed_while_it_is_written(program, tmp_path):
    with Endless(program(JOB), tmp_path) as run:
        words = [MEMHOOK, "watch", run.log, "--json", "--interval", "300ms"]
        with open(tmp_path / "watched", "w") as out:
            watch = subprocess.Popen(words, stdout=out)
        run.followers.append(watch)
        run.follow(), run.follow()
        wait_until(lambda: list(run.log.glob("*.checkpoint")))

        def of_pack():
            memhook("pack", run.log, "-o", tmp_path / "pack")
            return memhook_json("summary", tmp_path / "pack")

        for _ in range(15):
            run.assert_is_right()
            run.assert_is_right(of_pack)
            memhook("report", run.log, "-o", "-")
        run.job.kill()
        assert [process.wait() for process in run.followers] == [0, 0, 0]
        heap = account(run.assert_is_right(), "cpu", "heap")
    last = json.loads((tmp_path / "watched").read_text().splitlines()[-1])
    assert account(last, "cpu", "heap")["allocations"] == heap["allocations"]


def test_the_cap_counts_the_bytes_that_are_kept(program, tmp_path):
    with Endless(program(JOB), tmp_path, {"MEMHOOK_MAX_LOG": "8MiB"}) as run:
        run.follow()
        (path,) = run.log.glob("*.memhook")
        # The job waits here, so that no slowness of the follower's can fill the cap.
        while path.stat().st_size < 12 * MIB:
            run.go_on(100)
            run.job.send_signal(signal.SIGSTOP)
            wait_until(lambda: disk_bytes(run.log) < 2 * MIB)
            run.job.send_signal(signal.SIGCONT)
        run.assert_is_right()


def test_a_buffered_log_is_bounded_too(program, tmp_path):
    command = [program(JOB), 4000, 1000]
    run = run_and_measure(tmp_path, ["--buffered", "--keep", "1MiB"], *command)
    summary = run.summary()
    assert summary["whole_from_ns"] > 0 and disk_bytes(run.log) <= 1.5 * MIB
    heap = account(summary, "cpu", "heap")
    assert (heap["end_bytes"], heap["frees"]) == (4000 * LEAKED_BYTES, 4000 * PAIRS_PER_ROUND + 1)
    assert summary["warnings"] == [] and heap["anomalies"] == 0


def test_a_live_set_beyond_the_bound_is_told_and_nothing_is_lost(program, tmp_path):
    run = run_and_measure(tmp_path, ["--keep", "128KiB"], program(JOB), 40000, 0)
    assert "the live blocks alone need more" in run.said
    assert run.account("cpu", "heap")["end_bytes"] == 40000 * LEAKED_BYTES


def test_a_full_disk_costs_no_event_and_the_follower_goes_on_later(program, tmp_path):
    whole = run_and_measure(tmp_path, [], program(JOB), 1500, 0)
    script = f"""mkdir disk; mount -t tmpfs -o size=32m tmpfs disk; cp -r log disk
        ! cat /dev/zero >disk/filler 2>/dev/null
        {MEMHOOK} sample disk/log --keep 512KiB; cp -r disk/log full
        rm disk/filler; {MEMHOOK} sample disk/log --keep 512KiB; cp -r disk/log later"""
    said = call(["unshare", "--map-root-user", "--mount", "sh", "-ec", script], cwd=tmp_path).stderr
    assert "cannot write a checkpoint: No space left" in said
    for name in ("full", "later"):
        assert figures(Recorded(tmp_path / name, None)) == figures(whole)
    assert disk_bytes(tmp_path / "later") <= 1.5 * 512 * KIB


def test_another_run_in_the_folder_is_left_alone(program, tmp_path):
    run_and_measure(tmp_path, [], program(JOB), 300, 0)
    before = {path: path.read_bytes() for path in (tmp_path / "log").iterdir()}
    for rounds in (1000, 1200):
        run = run_and_measure(tmp_path, ["--keep", "512KiB"], program(JOB), rounds, 0)
        assert run.account("cpu", "heap")["end_bytes"] == rounds * LEAKED_BYTES
        assert run.summary()["whole_from_ns"] > 0
    assert {path: path.read_bytes() for path in before} == before


def test_a_bad_bound_is_explained():
    assert "128" in memhook("run", "--keep", "1KiB", "--", "true", status=2).stderr
