"""A bounded run opens and is right, whatever happens to its program, its follower or its disk."""

import contextlib
import json
import os
import random
import shutil
import signal
import struct
import subprocess
import time

import pytest
from bounding import (
    JOB,
    LEAKED_BYTES,
    PAIRS_PER_ROUND,
    SPIKE_ROUND,
    disk_bytes,
    figures,
    rows,
    run_and_measure,
    wait_until,
)
from harness import (
    KIB,
    MEMHOOK,
    MIB,
    Recorded,
    account,
    call,
    line_of,
    memhook,
    memhook_json,
    preloaded,
)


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


def sample_until_killed(call_name, occurrence, *arguments):
    calls = {"rename": "/^rename", "unlink": "/^unlink"}.get(call_name, call_name)
    killer = ["strace", "-f", "-o", os.devnull, "-e", f"inject={calls}:signal=9:when={occurrence}"]
    call([*killer, MEMHOOK, "sample", *arguments], status=-signal.SIGKILL)


def test_a_kill_at_each_step_of_starting_a_samples_file(program, tmp_path):
    with Endless(program(JOB), tmp_path) as run:
        run.job.send_signal(signal.SIGSTOP)
        for occurrence in range(1, 16):
            sample_until_killed("write", occurrence, run.log, "--sample-ms", 10)
            run.assert_is_right()
        assert list(run.log.glob("*.samples"))


@pytest.mark.parametrize("call_name", ["fdatasync", "rename", "pwrite64", "fallocate", "unlink"])
def test_a_kill_at_each_step_of_a_checkpoint(call_name, program, tmp_path):
    whole = run_and_measure(tmp_path, ["--sample-ms", 0], program(JOB), 400, 0, 1)
    log = shutil.copytree(whole.log, tmp_path / "cut")
    for occurrence in (1, 2):
        sample_until_killed(call_name, occurrence, log, "--keep", "512KiB")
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
