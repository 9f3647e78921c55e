"""What a long run, or a great many short ones, must not cost; and what repeats must not confuse."""

import sys
from collections import Counter

import pytest
from harness import KIB, MEMHOOK, MIB, PROGRAMS, call, line_of

ENDLESS = PROGRAMS / "endless_names.py"


def reader_rss_bytes(*arguments):
    result = call(["/usr/bin/time", "-f", "%M", MEMHOOK, *arguments])
    return int(result.stderr.split()[-1]) * KIB


@pytest.mark.parametrize("between_bytes", [32, 4040], ids=["packed", "one to a page"])
def test_a_live_block_takes_at_most_64_bytes_in_the_reader(record, program, between_bytes):
    """The larger count is just past a doubling of the tables, where they take most."""
    counts = 20_000, 240_000
    runs = [record(program("spaced_blocks.c"), count, between_bytes) for count in counts]
    few, many = (reader_rss_bytes("summary", run.log) for run in runs)
    assert many - few <= 64 * 2 * (counts[1] - counts[0])


@pytest.mark.parametrize(
    ("kind", "count"),
    [("ranges", 100_000), ("code", 70_000), ("stacks", 40_000), ("threads", 10_000)],
)
def test_memory_stays_flat_while_names_keep_coming(record, kind, count):
    short, long = (record(sys.executable, ENDLESS, kind, str(n)) for n in (count, 5 * count))
    assert long.printed() < short.printed() + 2 * MIB
    for question in (["summary"], ["top", "--by", "line"], ["top", "--by", "stack"]):
        before, after = (reader_rss_bytes(*question, run.log) for run in (short, long))
        assert after < 1.1 * before + 6 * MIB, question
    lines = long.bytes_by("line")
    assert lines[line_of(ENDLESS, "# before")] == 30 * MIB + 1
    assert lines[line_of(ENDLESS, "# after")] == 20 * MIB + 1


def test_each_process_of_a_script_costs_at_most_8_kib(record):
    run = record("sh", "-c", "for _ in 1 2 3 4 5; do /bin/echo a | cat; ls /; done")
    files = [file.stat() for file in run.log.iterdir()]
    assert len(files) >= 15
    assert max(max(file.st_size, 512 * file.st_blocks) for file in files) <= 8 * KIB
    processes = run.summary()["processes"]
    assert all(process["complete"] for process in processes)
    assert sum(found["allocations"] for it in processes for found in it["accounts"]) > 100


def test_a_record_too_long_for_a_first_slot_is_kept(record):
    name = "é" * 2000
    script = f"""
import ctypes, threading
def work():
    ctypes.CDLL(None).memhook_range_push({name.encode()!r})
    kept.append(bytearray(5 << 20))
kept = []
threading.Thread(target=work).start()
"""
    run = record(sys.executable, "-c", script)
    assert run.summary()["warnings"] == []
    assert run.bytes_by("range")[name] >= 5 * MIB


def test_a_first_slot_that_cannot_grow_loses_nothing(record, program):
    run = record(program("no_address_space.c"))
    assert run.summary()["warnings"] == []
    assert run.account("cpu", "heap")["allocations"] == 100_000


@pytest.mark.parametrize("order", [(), ("random",)])
def test_deep_stacks_that_repeat_are_never_taken_for_each_other(record, program, order):
    rows = record(program("deep_repeats.c", "-O0"), *order).top("stack", "--at", "end")
    counts = Counter()
    for row in rows:
        functions = [frame.split()[0] for frame in row["name"].split(";")][::-1]
        for branch, name in enumerate(("red", "green", "blue")):
            if name in functions:
                fork_depth = functions.index(name) + 1
                assert row["bytes"] == row["count"] * (1 + 3 * fork_depth + branch), row
                counts[name, fork_depth] += row["count"]
    assert (len(counts), counts.total()) == (3 * 70, 3 * 70 * 100)


def test_a_stack_that_the_heap_used_first_is_whole_for_the_gpu(record, cuda_program, simgpu):
    run = record(cuda_program("shared_call_site.c", "-O0"), env=simgpu.env)
    (row,) = run.top("stack", "--device", "cuda:0")
    assert row["bytes"] == 4 * MIB
    assert [frame.split()[0] for frame in row["name"].split(";")][-2:] == ["main", "either"]
