"""`memhook watch`, on programs whose pace the tests set, through a pipe and in a real terminal."""

import contextlib
import fcntl
import json
import os
import pty
import re
import select
import signal
import struct
import subprocess
import sys
import termios
import time
from pathlib import Path

import pyte
import pytest
from harness import GIB, MEMHOOK, MIB, PROGRAMS, account, line_of, memhook, memhook_json, preloaded

STEPS = PROGRAMS / "watch_steps.c"
PATIENCE_S = 120


def read_some(descriptor, deadline, waiting_for):
    is_ready = select.select([descriptor], [], [], max(0, deadline - time.monotonic()))[0]
    assert is_ready and time.monotonic() < deadline, waiting_for
    return os.read(descriptor, 1 << 16)


class Program:
    def __init__(self, process):
        self.process = process
        assert process.stdout.readline() == "ready\n"

    def do(self, command, number=0):
        print(command, number, file=self.process.stdin, flush=True)
        assert self.process.stdout.readline() == "ready\n"

    def end(self):
        self.process.stdin.close()
        assert self.process.wait() == 0


class Updates:
    """The lines of `watch --json`."""

    def __init__(self, process):
        self.process, self.unread, self.latest = process, b"", None

    def until(self, is_wanted):
        deadline = time.monotonic() + PATIENCE_S
        while self.latest is None or not is_wanted(self.latest):
            while b"\n" not in self.unread:
                more = read_some(self.process.stdout.fileno(), deadline, self.latest)
                assert more, f"it ended after {self.latest}"
                self.unread += more
            line, self.unread = self.unread.split(b"\n", 1)
            self.latest = json.loads(line)
        return self.latest

    def until_drivers(self, wanted):
        """`wanted` has each GPU's current and peak bytes."""
        return self.until(
            lambda update: (
                wanted
                == [
                    (it["device"], it["current_bytes"], it["peak_bytes"])
                    for it in update["accounts"]
                    if it["layer"] == "driver"
                ]
            )
        )

    def last(self):
        update = self.until(lambda update: not update["running"])
        assert self.process.wait(PATIENCE_S) == 0
        return update


class Terminal:
    """`watch` on a pseudo-terminal, as an emulator shows it."""

    def __init__(self, spawn, *arguments):
        self.master, self.slave = pty.openpty()
        self.screen, self.written = pyte.Screen(1, 1), b""
        self.stream = pyte.ByteStream(self.screen)
        self.resize(140, 30)
        self.modes = termios.tcgetattr(self.slave)
        self.process = spawn(
            [MEMHOOK, "watch", "--interval", "50ms", *arguments],
            env={"TERM": "xterm"},
            **dict.fromkeys(["stdin", "stdout", "stderr"], self.slave),
            start_new_session=True,
            preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
        )

    def resize(self, columns, rows):
        self.screen.resize(rows, columns)
        fcntl.ioctl(self.master, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))

    def read(self, deadline):
        more = read_some(self.master, deadline, "\n".join(self.screen.display))
        self.written += more
        self.stream.feed(more)

    def until(self, pattern):
        deadline = time.monotonic() + PATIENCE_S
        while not re.search(pattern, "\n".join(self.screen.display)):
            self.read(deadline)

    def press(self, keys):
        os.write(self.master, keys.encode())

    def after_exit(self, status):
        """Checks that the terminal is as it was, and gives what was printed on its own screen."""
        deadline = time.monotonic() + PATIENCE_S
        while self.process.poll() is None or select.select([self.master], [], [], 0)[0]:
            assert time.monotonic() < deadline
            if select.select([self.master], [], [], 0.05)[0]:
                self.read(deadline)
        assert self.process.returncode == status
        assert termios.tcgetattr(self.slave) == self.modes
        assert not self.screen.cursor.hidden
        _, printed = self.written.split(b"\x1b[?1049l")
        return printed.decode()


@pytest.fixture
def log(tmp_path):
    return tmp_path / "log"


@pytest.fixture
def spawn(tmp_path):
    with contextlib.ExitStack() as started:

        def popen(command, env=None, **options):
            variables = os.environ | {name: str(value) for name, value in (env or {}).items()}
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE} | options
            process = subprocess.Popen(command, env=variables, cwd=tmp_path, text=True, **pipes)
            started.enter_context(process)
            started.callback(process.kill)
            return process

        yield popen


@pytest.fixture
def start(spawn, cuda_program, simgpu, log):
    def start_program(**env):
        variables = preloaded(log) | simgpu.env | {"SIMGPU_DEVICES": 2} | env
        return Program(spawn([cuda_program(STEPS.name)], variables))

    return start_program


@pytest.fixture
def follow(spawn, log):
    def follow_log(*filters, interval="20ms"):
        return Updates(spawn([MEMHOOK, "watch", log, "--json", "--interval", interval, *filters]))

    return follow_log


def test_it_follows_each_step_and_ends_with_the_run(start, follow):
    program, updates = start(), follow()
    program.do("heap", 50 * MIB)
    update = updates.until(lambda it: it["top"] and it["top"]["rows"][0]["bytes"] == 50 * MIB)
    assert update["top"]["rows"][0]["name"] == line_of(STEPS, "/* heap block */")
    assert update["state"] == "running"

    program.do("gpu", 100 * MIB)
    program.do("gpu", 200 * MIB)
    update = updates.until_drivers([("cuda:0", 300 * MIB, 300 * MIB)])
    (row,) = update["top"]["rows"]
    assert (row["name"], row["count"]) == (line_of(STEPS, "/* gpu block */"), 2)
    program.do("gpu-free")
    update = updates.until_drivers([("cuda:0", 100 * MIB, 300 * MIB)])
    assert update["top"]["rows"][0]["bytes"] == 100 * MIB

    program.do("gpu", 100 * GIB)
    (alarm,) = updates.until(lambda update: update["alarms"])["alarms"]
    assert re.match(r"1 failed allocation, the latest in cuda:0 driver at .*watch_steps.c", alarm)
    program.end()
    last = updates.last()
    assert (last["state"], last["top"]["at"]) == ("exited normally", "peak")
    assert last["top"]["rows"][0]["bytes"] == 300 * MIB


@pytest.mark.parametrize("buffered", [0, 1])
def test_following_busy_threads_gives_the_figures_of_the_whole_log(start, follow, log, buffered):
    program = start(MEMHOOK_BUFFERED=buffered)
    updates = follow()
    for round in range(4):
        updates.until(lambda it, least=round * 500_000: least == 0 or allocations(it) > least)
        program.do("churn", 200_000)
    assert account(updates.latest, "cpu", "heap")["approximate"] == bool(buffered)
    program.end()
    ours = account(updates.last(), "cpu", "heap")
    whole = account(memhook_json("summary", log), "cpu", "heap")
    assert ours["current_bytes"] == whole["end_bytes"]
    for figure in ("peak_bytes", "peak_time_ns", "allocations"):
        assert ours[figure] == whole[figure]
    assert updates.latest["top"]["rows"] == memhook_json("top", log, "--limit", 5)["rows"]


def allocations(update):
    return sum(it["allocations"] for it in update["accounts"])


def test_it_reads_only_what_is_new(start, follow, log):
    program = start()
    program.do("churn", 2_000_000)
    updates = follow(interval="1s")
    updates.until(lambda update: allocations(update) > 6_000_000)

    def bytes_read():
        return int(Path(f"/proc/{updates.process.pid}/io").read_text().split()[1])

    # Spoiling what has been read makes no difference.
    (file,) = log.iterdir()
    size, before = file.stat().st_size, bytes_read()
    with open(file, "r+b") as spoiled:
        spoiled.seek(size // 2)
        spoiled.write(bytes(size // 4))
    program.do("gpu", MIB)
    assert allocations(updates.until_drivers([("cuda:0", MIB, MIB)])) > 6_000_000
    assert before > size > 2 * (bytes_read() - before)


def test_later_processes_and_gpus_join_and_are_told_apart_by_uuid(start, follow, log):
    first = start(CUDA_VISIBLE_DEVICES=1, RANK=1)
    first.do("gpu", 10 * MIB)
    updates, only_rank_2 = follow(), follow("--rank", "2")
    updates.until_drivers([("cuda:0", 10 * MIB, 10 * MIB)])
    only_rank_2.until(lambda update: update["state"].startswith("waiting"))

    second = start(CUDA_VISIBLE_DEVICES=0, RANK=0)
    updates.until(lambda update: update["state"] == "2 of 2 processes running")
    second.do("gpu", 3 * MIB)
    updates.until_drivers([("cuda:0", 3 * MIB, 3 * MIB), ("cuda:1", 10 * MIB, 10 * MIB)])
    third = start(RANK=2)
    third.do("device", 1)
    third.do("gpu", 5 * MIB)
    update = updates.until_drivers([("cuda:0", 3 * MIB, 3 * MIB), ("cuda:1", 15 * MIB, 15 * MIB)])
    assert [account(update, f"cuda:{n}", "driver")["approximate"] for n in (0, 1)] == [False, True]
    only_rank_2.until_drivers([("cuda:1", 5 * MIB, 5 * MIB)])

    # Where nobody notes the kill, a process counts until its last event.
    first.do("gpu", 100 * GIB)
    first.process.kill()
    update = updates.until_drivers([("cuda:0", 3 * MIB, 3 * MIB), ("cuda:1", 5 * MIB, 15 * MIB)])
    assert "of rank 1: cut off" in update["alarms"][-1]
    second.end()
    third.end()
    last, whole = updates.last(), memhook_json("summary", log)
    for device in ("cuda:0", "cuda:1"):
        ours, theirs = account(last, device, "driver"), account(whole, device, "driver")
        assert ours["peak_bytes"] == theirs["peak_bytes"]
        assert ours["peak_time_ns"] == theirs["peak_time_ns"]


def test_it_follows_an_exec_and_leaves_out_an_earlier_run(start, follow):
    earlier = start()
    earlier.do("gpu", GIB)
    earlier.end()
    program, updates = start(), follow()
    program.do("gpu", 8 * MIB)
    updates.until_drivers([("cuda:0", 8 * MIB, 8 * MIB)])
    program.do("exec")
    program.do("gpu", 2 * MIB)
    assert updates.until_drivers([("cuda:0", 2 * MIB, 8 * MIB)])["running"]


def test_it_can_wait_for_a_job_to_start(start, spawn, log):
    waiting = spawn([MEMHOOK, "watch", log, "--wait", "--json"], stderr=subprocess.PIPE)
    assert "waiting" in waiting.stderr.readline()
    start().do("gpu", MIB)
    Updates(waiting).until_drivers([("cuda:0", MIB, MIB)])


def test_waiting_passes_over_a_run_that_has_ended(start, spawn, log):
    earlier = start()
    earlier.do("gpu", GIB)
    earlier.end()
    waiting = spawn([MEMHOOK, "watch", log, "--wait", "--json"], stderr=subprocess.PIPE)
    assert "has ended" in waiting.stderr.readline()
    start().do("gpu", MIB)
    Updates(waiting).until_drivers([("cuda:0", MIB, MIB)])


def test_alarms_are_of_the_chosen_device_and_of_failures_that_stand(start, log):
    def alarms(device):
        return json.loads(memhook("watch", log, "--once", "--json", "--device", device).stdout)[
            "alarms"
        ]

    program = start()
    program.do("gpu", MIB)
    program.do("device", 1)
    program.do("gpu", 20 * GIB)
    assert [len(alarms(f"cuda:{ordinal}")) for ordinal in (0, 1)] == [0, 1]
    program.do("gpu", 10 * GIB)
    assert alarms("cuda:1") == []


def test_ranks_that_start_later_in_other_subfolders_join(start, follow, log):
    first = start(MEMHOOK_OUT=log / "rank0", RANK=0)
    first.do("gpu", MIB)
    updates = follow()
    updates.until_drivers([("cuda:0", MIB, MIB)])
    start(MEMHOOK_OUT=log / "rank1", RANK=1).do("gpu", 2 * MIB)
    updates.until_drivers([("cuda:0", 3 * MIB, 3 * MIB)])


def test_a_pipe_gets_plain_text(start, spawn, log):
    program = start()
    program.do("gpu", 64 * MIB)
    once = memhook("watch", log, "--once").stdout
    assert re.search(r"running\n.* now .*\n +cuda:0 driver +64.00 MiB +64.00 MiB", once)
    piped = spawn([MEMHOOK, "watch", log, "--interval", "20ms"])
    assert piped.stdout.readline().endswith("running\n")
    program.end()
    rest = piped.stdout.read()
    assert piped.wait() == 0 and "\x1b" not in rest
    assert rest.count("exited normally") == 1
    assert rest.split("\n\n")[-1] == memhook("watch", log, cwd=log.parent).stdout


def test_a_terminal_gets_a_live_screen_that_answers_keys(start, spawn, log):
    program = start()
    program.do("heap", 20 * MIB)
    terminal = Terminal(spawn, log)
    terminal.until(r"> cpu heap +20\.\d\d MiB")
    program.do("gpu", 300 * MIB)
    program.do("gpu", 100 * MIB)
    program.do("gpu-free")
    terminal.until(r"> cuda:0 driver +300.0 MiB +400.0 MiB")
    terminal.until(r"2% of 16.00 GiB.*\n +400.0 MiB .*\n(.*\n)+ +0 .*█")
    terminal.until(r"Top lines of cuda:0 driver now.*\n +300.0 MiB 100% .*watch_steps.c:\d+")
    terminal.press("p")
    terminal.until(r"Top lines at the peak of cuda:0 driver.*\n +400.0 MiB 100%")
    terminal.press("\x1b[B")
    terminal.until(r"> cpu heap")
    terminal.until(r"Top lines at the peak of cpu heap.*\n +20.00 MiB")
    for columns, rows, pattern in [
        (12, 2, "watch_steps"),
        (80, 24, r"20.00 MiB.*\n(.*\n)+.*q quit"),
    ]:
        terminal.resize(columns, rows)
        terminal.screen.reset()
        terminal.until(pattern)
    program.end()
    assert re.search(r"exited normally[\s\S]*cuda:0 driver .* 400.0 MiB", terminal.after_exit(0))


@pytest.mark.parametrize("way", ["q", "\x03", signal.SIGTERM])
def test_leaving_restores_the_terminal_and_spares_the_program(start, spawn, log, way):
    program = start()
    terminal = Terminal(spawn, log)
    terminal.until("running")
    if isinstance(way, str):
        terminal.press(way)
    else:
        terminal.process.send_signal(way)
    terminal.after_exit(0 if isinstance(way, str) else -way)
    program.do("heap", 1)
    program.end()


def test_hostile_names_stay_text(spawn, log):
    name = "a\x1b]0;title\x07\x1b[2J\rb"
    Program(spawn([sys.executable, PROGRAMS / "report_names.py", name], preloaded(log)))
    shown = re.escape(r"/app/a\x1b]0;title\x07\x1b[2J\rb.py:1")
    assert re.search(shown, memhook("watch", log, "--once").stdout)
    terminal = Terminal(spawn, log)
    terminal.until(shown)
    assert b"\x07" not in terminal.written and terminal.screen.title == ""


def test_bad_input_gets_one_line(start, log, tmp_path):
    start().end()
    (tmp_path / "notes").write_bytes(b"\x7fELF" * 1000)
    for arguments, cause in [
        ([tmp_path / "notes"], "notes"),
        ([tmp_path / "missing"], "missing"),
        ([log, "--device", "cuda:7"], "no device cuda:7"),
        ([log, "--rank", "3"], "no rank 3"),
        ([log, "--from", "1h"], "after the end"),
        ([log, "--interval", "0"], "too short"),
    ]:
        result = memhook("watch", *arguments, status=2)
        (message,) = result.stderr.splitlines()
        assert cause in message and result.stdout == ""
