"""Programs built with a sanitizer run, and report their mistakes, as they do without memhook."""

import re

import pytest
from harness import MEMHOOK, MIB, PROGRAMS, Recorded, call, line_of

SOURCE = PROGRAMS / "sanitized.cpp"
# Each way to build, and a mistake that it finds.
KINDS = {
    "address": "overflow",
    "thread": "race",
    "leak": "leak",
    "address -static-libasan": "overflow",
    "thread -static-libtsan": "race",
}
# ThreadSanitizer cannot start where the kernel spreads mappings widely.
FIXED_ADDRESSES = ["setarch", "--addr-no-randomize"]


def build(program, kind, *flags):
    sanitizer, *linking = kind.split()
    return program(SOURCE, f"-fsanitize={sanitizer}", *linking, *flags)


def under_memhook(log, *command, **options):
    launcher = [*FIXED_ADDRESSES, MEMHOOK, "run", "--quiet", "-o", log, "--"]
    return Recorded(log, call([*launcher, *command], **options))


def report_in(result):
    """The sanitizer's headings and frames, without the addresses and ids of this run."""
    lines = [line for line in result.stderr.splitlines() if re.search(r"#\d|Sanitizer|leak", line)]
    return [re.sub(r"0x[0-9a-f]+|==\d+==|pid=\d+", "", line) for line in lines]


@pytest.mark.parametrize("kind", KINDS)
def test_a_healthy_program_is_recorded_or_the_reason_is_given(kind, program, tmp_path):
    run = under_memhook(tmp_path, build(program, kind))
    assert (run.result.stdout, run.result.stderr) == ("held 64 MiB\n", "")
    summary = run.summary()
    (warning,) = summary["warnings"]
    if kind in ("address", "thread"):
        heap = run.account("cpu", "heap")
        assert 64 * MIB <= heap["peak_bytes"] <= 65 * MIB and heap["anomalies"] == 0
        assert run.top("line")[0]["name"] == line_of(SOURCE, "// largest")
        assert "as the program's sanitizer reports it" in warning
    else:
        assert "heap" not in [found["layer"] for found in summary["accounts"]]
        assert "may be hidden" in warning


@pytest.mark.parametrize(("kind", "mistake"), [*KINDS.items(), ("address", "leak")])
def test_a_mistake_gets_the_same_report_and_status(kind, mistake, program, tmp_path):
    command = [build(program, kind), mistake]
    bare = call([*FIXED_ADDRESSES, *command], status=None)
    run = under_memhook(tmp_path, *command, status=bare.returncode)
    assert bare.returncode > 0 and report_in(run.result) == report_in(bare) != []
    assert run.summary()["processes"][0]["exit_status"] == bare.returncode


@pytest.mark.parametrize("kind", KINDS)
def test_a_bare_preload_runs_too(kind, program, record):
    assert record(*FIXED_ADDRESSES, build(program, kind)).result.stdout == "held 64 MiB\n"


def test_a_programs_own_sanitizer_defaults_still_hold(program, tmp_path):
    binary = build(program, "address", "-DOWN_DEFAULTS")
    run = under_memhook(tmp_path, binary, "overflow", status=42)
    assert "heap-buffer-overflow" in run.result.stderr
