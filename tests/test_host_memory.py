"""A job's real host memory, held against the kernel's figures."""

import sys

import pytest
from harness import MIB, PROGRAMS, memhook, memhook_json

SCRIPT = PROGRAMS / "sharing_workers.py"


def test_shared_pages_count_once(sampled):
    run = sampled(sys.executable, SCRIPT)
    host, true_bytes = run.summary()["hosts"][0]["sampled"], run.printed()["bytes"]
    assert host["pss_peak_bytes"] == pytest.approx(true_bytes, rel=0.03)
    assert host["rss_peak_bytes"] > 3 * true_bytes
    parts = host["pss_parts"]
    assert sum(parts.values()) == host["pss_peak_bytes"]
    assert parts["heap_bytes"] == pytest.approx(160 * MIB, rel=0.05)
    assert parts["shared_bytes"] == pytest.approx(32 * MIB, rel=0.01)
    assert run.findings() == []
    assert "at its peak (PSS, sampled at" in memhook("summary", run.log).stdout

    (check,) = memhook_json("check", run.log, "--max", "ram=300MiB")["checks"]
    assert (check["device"], check["peak_bytes"]) == ("ram", host["pss_peak_bytes"])
    assert "OVER by" in memhook("check", run.log, "--max", "ram=150MiB", status=1).stdout


@pytest.mark.parametrize(
    ("name", "part"),
    [
        ("allocator_slack_thread_arenas.c", "free_in_malloc_bytes"),
        ("copy_on_write_hit_counts.c", "copied_after_fork_bytes"),
    ],
)
def test_memory_that_no_block_has_is_explained(name, part, sampled, program):
    run = sampled(program(PROGRAMS / "causes" / name), "buggy")
    parts = run.summary()["hosts"][0]["sampled"]["pss_parts"]
    assert parts[part] == pytest.approx(run.printed()["bytes"], rel=0.2)


def test_the_copies_of_brief_workers_are_seen(sampled):
    (finding,) = sampled(sys.executable, PROGRAMS / "brief_workers.py").findings()
    assert finding["kind"] == "copy_on_write"
    # On a busy machine, the one reading may fall in a pause of their copying.
    assert 256 * MIB < finding["bytes"] < 3 * 512 * MIB * 1.07


def test_a_limit_on_ram_needs_samples(record):
    run = record(sys.executable, "-c", "pass")
    refusal = memhook("check", run.log, "--max", "ram=1GiB", status=2).stderr
    assert "no samples of PSS" in refusal and "memhook run" in refusal
