"""Bytes are traced to their line, function, library, operator and range."""

import shutil
import sys
from collections import Counter

import pytest
from harness import CACHE, KIB, MIB, PROGRAMS, TESTS, call, line_of, memhook, memhook_json

OPTIMISED = PROGRAMS / "optimised.cpp"
WITHOUT_FRAME_POINTERS = ("-O2", "-fomit-frame-pointer")
PYTHONS = [sys.executable] + [CACHE / f"python3.{minor}/bin/python" for minor in range(9, 15)]


@pytest.mark.parametrize("device", ["cpu", "cuda:0"])
def test_planted_causes_are_traced_exactly(device, record, simgpu):
    script = PROGRAMS / "planted.py"
    run = record(sys.executable, script, device, "leak", env=simgpu.env)
    where = ("--device", device, "--layer", "torch")
    weights, transient, leak = 48 * MIB, 128 * MIB, 31 * 512 * KIB

    lines = {row["name"]: (row["bytes"], row["inherited"]) for row in run.top("line", *where)}
    assert lines[line_of(script, "# weights")] == (weights, True)
    assert lines[line_of(script, "# transient")] == (transient, False)
    assert lines[line_of(script, "# leak")] == (leak, False)
    operators = run.bytes_by("operator", *where)
    assert [operators[f"aten::{name}"] for name in ("zeros", "cat", "clone")] == [
        weights,
        transient,
        leak,
    ]
    ranges = {row["name"]: row for row in run.top("range", *where)}
    assert (ranges["load"]["bytes"], ranges["train > step > spike"]["bytes"]) == (
        weights,
        transient,
    )
    assert ranges["train > step"]["range_count"] == 40
    assert ranges["train > step"]["range_growth_bytes"] >= 40 * 512 * KIB
    assert list(run.bytes_by("library", *where)) == ["PyTorch"]

    rows = memhook_json("leaks", run.log)["rows"]
    assert {row["name"] for row in rows} == {line_of(script, "# leak")}
    (tensors,) = [row for row in rows if (row["device"], row["layer"]) == (device, "torch")]
    assert (tensors["bytes"], tensors["count"]) == (40 * 512 * KIB, 40)
    assert "torch.cat([batch] * 256)" in memhook("summary", run.log).stdout

    clean = record(sys.executable, script, device, "clean", env=simgpu.env)
    assert memhook_json("leaks", clean.log)["rows"] == []
    changes = memhook_json("diff", clean.log, run.log, *where)
    assert [(row["name"], row["delta_bytes"]) for row in changes["rows"]] == [
        (line_of(script, "# leak"), leak)
    ]
    assert changes["accounts"][0]["peak_delta_bytes"] == leak


def test_only_what_keeps_growing_is_a_leak(record, program):
    source = PROGRAMS / "growing.c"
    run = record(program(source), "leak")
    rows = memhook_json("leaks", run.log)["rows"]
    assert [(row["name"], row["bytes"]) for row in rows] == [
        (line_of(source, "// list"), 400 * 20000),
        (line_of(source, "// buffer"), 400 * 5000),
    ]
    assert 3.5 < rows[0]["bytes_per_second"] / rows[1]["bytes_per_second"] < 4.5
    assert memhook_json("leaks", record(program(source)).log)["rows"] == []

    changes = memhook_json("diff", f"{run.log}@peak", f"{run.log}@end")["rows"]
    assert changes[0]["delta_bytes"] == -100 * MIB


@pytest.mark.parametrize("python", PYTHONS, ids=lambda python: str(python).split("/")[-3])
def test_outer_frames_are_trusted_only_while_the_gil_stays_released(
    python, record, program, tmp_path
):
    library = tmp_path / "libtorch_python.so"
    shutil.copy(program("gil_releases.c", "-shared", "-fPIC"), library)
    run = record(python, PROGRAMS / "gil_releases.py", library)
    folded = memhook("export", run.log, "--format", "folded", "--layer", "heap", "--at", "end")
    kept_bytes = Counter()
    for line in folded.stdout.splitlines():
        stack, size = line.rsplit(" ", 1)
        functions = [frame.split()[0] for frame in stack.split(";")]
        if "keep" in functions:
            routes = [it for it in functions if it.startswith("by_")]
            ways = [it for it in functions if it.startswith(("released", "held", "calling_back"))]
            kept_bytes[" ".join([*routes, ways[-1]])] += int(size)
    assert run.printed() == {"kept_bytes": kept_bytes, "is_hooked": True}


@pytest.mark.parametrize("python", PYTHONS, ids=lambda python: str(python).split("/")[-3])
def test_python_frames(python, record):
    script = PROGRAMS / "frames.py"
    run = record(python, script)
    rows = {row["name"]: row for row in reversed(run.top("line"))}
    for marker, size in (
        ("# generator", 11),
        ("# constructor", 12),
        ("# callback", 13),
        ("# starts", 14),
    ):
        row = rows[line_of(script, marker)]
        assert (row["bytes"] // MIB, row["inherited"]) == (size, marker == "# starts")
    assert [rows[f"/made/{number:03}.py:1"]["bytes"] // 100_000 for number in range(300)] == [
        1
    ] * 300

    (stack,) = [row["name"] for row in run.top("stack") if row["bytes"] == (13 << 20) + 1]
    assert stack.endswith(
        f"<module> ({line_of(script, '# sorts')});key ({line_of(script, '# callback')})"
    )
    assert run.summary()["warnings"] == []
    # These take another way, which names only the stacks that are shown.
    assert memhook_json("top", run.log, "--by", "stack", "--limit", 400) == memhook_json(
        "top", run.log, "--by", "stack", "--limit", 0
    ) | {"rows": run.top("stack")[:400]}


@pytest.mark.parametrize("python", PYTHONS, ids=lambda python: str(python).split("/")[-3])
def test_python_lines_are_those_that_python_reports(python, record):
    script = PROGRAMS / "library_lines.py"
    run = record(python, script)
    innermost = f";note ({line_of(script, '# notes')})"
    rows = [row for row in run.top("stack") if row["name"].endswith(innermost)]
    callers = [row["name"].split(";")[-2] for row in rows if row["bytes"] >= 5000]
    assert len(run.printed()) > 300
    assert {caller.partition(" (")[2][:-1] for caller in callers} == set(run.printed())


def test_code_that_keeps_taking_one_address_keeps_its_own_name(record):
    code = """
for number in range(70_000):
    size = 1000 if number < 69_999 else 50 << 20
    kept = eval(compile("bytearray(size)", f"/{number}.py", "eval"))
"""
    assert record(sys.executable, "-c", code).top("line")[0]["name"] == "/69999.py:1"


def test_a_greenlet_has_its_frames_inside_the_switch(record):
    code = "import greenlet; kept = greenlet.greenlet(lambda: bytearray(50 << 20)).switch()"
    frames = record(sys.executable, "-c", code).top("stack")[0]["name"].split(";")
    assert frames[-1] == "<lambda> (<string>:1)" and "reenlet" in frames[-2]


def test_more_stacks_than_the_recorder_remembers_keep_their_frames(record, program):
    rows = record(program("many_stacks.c", "-O0")).top("stack")
    assert len(rows) == 1 << 15
    for row in rows:
        turns = [frame.split()[0] for frame in row["name"].split(";")]
        way = "".join(str(int(turn == "right")) for turn in turns if turn in ("left", "right"))
        assert (len(way), row["count"], row["bytes"]) == (15, 2, 2 * (1 + int(way, 2)))


def test_optimised_code_is_traced_to_its_own_function(record, program):
    run = record(program(OPTIMISED, *WITHOUT_FRAME_POINTERS))
    first, second, *_ = run.top("line")
    assert (first["name"], first["bytes"]) == (line_of(OPTIMISED, "// widened"), 48 * MIB)
    assert (second["name"], second["inherited"]) == (line_of(OPTIMISED, "// started"), True)
    assert run.top("function")[0]["name"].startswith("widen")
    assert run.bytes_by("range")["loading"] == 48 * MIB
    frames = [frame.split("(")[0].strip() for frame in run.top("stack")[0]["name"].split(";")]
    assert frames[0] == "_start" and frames[frames.index("main") :][:3] == [
        "main",
        "store::load",
        "widen",
    ]

    assert run.top("function", "--not-own", "widen")[0]["name"].startswith("store::load")
    assert "/c++/" in run.top("line", "--own", "/c++/")[0]["name"]


@pytest.mark.parametrize("folder, function", [("prefix/bin", "load_weights"), ("build", "main")])
def test_an_installed_program_includes_its_libraries(folder, function, record, tmp_path):
    source, library = PROGRAMS / "thin_main.c", tmp_path / "prefix/lib/libengine.so"
    binary = tmp_path / folder / "app"
    call(["mkdir", "-p", library.parent, binary.parent])
    call(["cc", "-shared", "-fPIC", "-DLIBRARY", source, "-o", library])
    call(["cc", source, library, "-o", binary])
    assert record(binary).top("line")[0]["name"].split()[0] == function


def test_a_stack_that_ends_early_is_marked(record, program):
    run = record(program(TESTS / "hosts/jit_no_unwind.c"))
    assert run.top("stack")[0]["name"].startswith("(outer frames missing);0x")


def test_a_repeated_stack_that_ends_early_keeps_its_python_frames(record, program):
    worker = program("cut_under_python.c", "-shared", "-fPIC", "-O0")
    no_tables = ("-fno-asynchronous-unwind-tables", "-fno-unwind-tables")
    hider = program("no_unwind_tables.c", "-shared", "-fPIC", "-O0", *no_tables)
    script = """
import ctypes, sys
worker, hider = map(ctypes.CDLL, sys.argv[1:])
hide, keep_inside = hider.hide, worker.keep_inside
def called_back():
    hide(keep_inside)
worker.run(ctypes.CFUNCTYPE(None)(called_back))
"""
    rows = record(sys.executable, "-c", script, worker, hider).top("stack", "--at", "end")
    kept = [row for row in rows if ";keep " in row["name"]]
    found = {(row["bytes"], "called_back" in row["name"], "missing" in row["name"]) for row in kept}
    assert found == {(3000 * 3000, False, False), (3000 * 1000, True, True)}


def test_a_library_at_an_unloaded_ones_address_has_its_own_names(record, program):
    plugins = [
        program("reloaded.c", "-shared", "-fPIC", f"-DNAME={name}") for name in ("first", "other")
    ]
    rows = record(program("reloaded.c"), *plugins).top("function", "--at", "end")
    assert [(row["name"].split()[0], row["bytes"]) for row in rows[:2]] == [
        ("other", 2 * MIB),
        ("first", MIB),
    ]


def test_a_library_that_another_thread_is_unloading_lends_no_name(record, program, tmp_path):
    sizes, rounds = {"libfirst.so": 1111, "libsecond.so": 2222}, 5000
    plugins = [
        shutil.copy(
            program("unload_race.c", "-shared", "-fPIC", f"-DBYTES={size}"), tmp_path / name
        )
        for name, size in sizes.items()
    ]
    libraries = record(program("unload_race.c"), *plugins, rounds).bytes_by(
        "library", "--at", "end"
    )
    assert {name: libraries[name] / rounds for name in sizes} == sizes


def test_an_ended_thread_keeps_its_name_when_its_handle_is_reused(record, program):
    rows = record(program("renamed_threads.c")).top("thread", "--at", "end")
    named = [(row["name"].split()[0], row["bytes"] // MIB) for row in rows[:3]]
    assert named == [("third", 3), ("second", 2), ("first", 1)]


@pytest.mark.parametrize("build_id", ["sha1", "none"])
def test_a_changed_binary_gives_offsets_but_a_pack_keeps_the_names(
    build_id, record, program, tmp_path
):
    flag = f"-Wl,--build-id={build_id}"
    binary = shutil.copy(program(OPTIMISED, "-O2", flag), tmp_path / "app")
    run, pack = record(binary), tmp_path / "pack.memhook"
    views = [
        ("summary",),
        ("leaks",),
        ("timeline",),
        ("top", "--by", "stack"),
        ("top", "--by", "range"),
    ]
    before = [memhook(*view, run.log).stdout for view in views]
    memhook("pack", run.log, "-o", pack)

    shutil.copy(program(OPTIMISED, "-O0", flag), binary)
    changed = memhook("top", run.log)
    assert (
        "has changed" in changed.stderr
        and "app+0x" in changed.stdout
        and ".cpp" not in changed.stdout
    )
    binary.unlink()
    assert "is missing" in memhook("top", run.log).stderr
    packed = [memhook(*view, pack) for view in views]
    assert [result.stdout for result in packed] == before
    assert {result.stderr for result in packed} == {""}


def test_a_separate_debug_file_is_found(record, program, tmp_path):
    binary = shutil.copy(program(OPTIMISED, *WITHOUT_FRAME_POINTERS), tmp_path / "app")
    call(["objcopy", "--only-keep-debug", binary, tmp_path / "app.debug"])
    call(["objcopy", "--strip-all", "--add-gnu-debuglink=app.debug", binary], cwd=tmp_path)
    assert record(binary).top("line")[0]["name"] == line_of(OPTIMISED, "// widened")


def test_fewer_stacks_keep_the_bytes_exact(record, program):
    binary = program(OPTIMISED, *WITHOUT_FRAME_POINTERS)
    by_mode = {
        mode: record(binary, env={"MEMHOOK_STACKS": mode}).bytes_by("line")
        for mode in ("all", "large", "none")
    }
    assert len({sum(lines.values()) for lines in by_mode.values()}) == 1
    unplaced = {mode: lines.get("(no stack recorded)", 0) for mode, lines in by_mode.items()}
    assert unplaced["all"] == 0 < unplaced["large"] < 64 * KIB < 64 * MIB < unplaced["none"]
