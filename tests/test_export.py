"""Each export, read by the tool that it is for."""

import csv
import json
import os
import re
import shutil
import sys
from collections import defaultdict
from xml.etree import ElementTree

import duckdb
import pyarrow.csv
import pyarrow.parquet
import pytest
from harness import MIB, PROGRAMS, ROOT, TESTS, Recorded, call, line_of, memhook
from perfetto.protos.perfetto.trace.perfetto_trace_pb2 import CounterDescriptor, Trace, TrackEvent

SOURCE = PROGRAMS / "export_mixed.c"
ODD_RANGE = '=1+1, "load"\n\033[2J'
FLAMEGRAPH = "flamegraph.pl"
FORMATS = ["perfetto", "pprof", "folded", "parquet", "csv"]


@pytest.fixture(scope="module")
def record_mixed(cuda_program, simgpu, tmp_path_factory):
    def run(*arguments):
        folder = tmp_path_factory.mktemp("mixed")
        command = ["run", "-o", folder / "log", "--", cuda_program(SOURCE.name), *arguments]
        env = simgpu.env | {"SIMGPU_DEVICES": 2, "SIMGPU_LEDGER": folder / "ledger", "RANK": 3}
        return Recorded(folder / "log", memhook(*command, env=env))

    return run


@pytest.fixture(scope="module")
def mixed(record_mixed):
    return record_mixed()


@pytest.fixture(scope="module")
def busy(record_mixed):
    """Has more rows than a Parquet row group, and more changes than a Perfetto counter."""
    return record_mixed(600_000)


@pytest.fixture
def export(tmp_path):
    def run(log, name, *options):
        memhook("export", log, "-o", tmp_path / name, *options)
        return tmp_path / name

    return run


def peaks(recorded, *filters):
    accounts = recorded.summary(*filters)["accounts"]
    return {f"{a['device']} {a['layer']}": a["peak_bytes"] for a in accounts if a["peak_bytes"]}


def peaks_by_documented_query(path):
    (query,) = re.findall(r"```sql\n(.*?)```", (ROOT / "docs" / "formats.md").read_text(), re.S)
    rows = duckdb.sql(query.replace("run.parquet", str(path))).fetchall()
    return {f"{device} {layer}": peak for _, _, device, layer, peak in rows}


def after_loading(recorded):
    """A time between the weights and the first step."""
    rows = memhook("timeline", recorded.log, "--json").stdout
    weights, step = json.loads(rows)["rows"][:2]
    return f"{(weights['time_ns'] + step['time_ns']) // 2}ns"


def test_the_documented_query_gives_every_peak(busy, export):
    path = export(busy.log, "run.parquet")
    found = peaks_by_documented_query(path)
    assert found == peaks(busy)
    ledger = json.loads((busy.log.parent / "ledger").read_text())["devices"]
    assert [found["cuda:0 driver"], found["cuda:1 driver"]] == [book["peak"] for book in ledger]
    heap = duckdb.sql(f"SELECT count(*), sum(bytes) FROM '{path}' WHERE layer = 'heap'").fetchall()
    counted = busy.account("cpu", "heap")
    assert heap == [(counted["allocations"], counted["allocated_bytes"])]
    assert pyarrow.parquet.ParquetFile(path).num_row_groups > 1


@pytest.mark.parametrize("edge", ["--from", "--to"])
def test_a_window_has_the_peaks_of_that_window(mixed, export, edge):
    window = [edge, after_loading(mixed)]
    expected = peaks(mixed, *window)
    assert peaks_by_documented_query(export(mixed.log, "run.parquet", *window)) == expected
    trace = Perfetto(export(mixed.log, "run.pftrace", *window))
    assert {name: max(trace.counters[name]) for name in expected} == expected
    assert any(name.startswith("64.00 MiB") for name, *_ in trace.slices)


def test_parquet_has_each_allocation_with_its_lifetime_and_origin(mixed, export):
    path = export(mixed.log, "run.parquet", "--device", "cuda:0")
    *steps, weights = pyarrow.parquet.read_table(path).to_pylist()
    assert [(row["bytes"], row["freed"], row["range"]) for row in steps] == [
        (size * MIB, True, "train > step") for size in (8, 16, 24)
    ]
    assert {row["origin"] for row in steps} == {line_of(SOURCE, "* scratch *")}
    assert weights["origin"] == line_of(SOURCE, "* weights *")
    assert (weights["bytes"], weights["freed"], weights["range"]) == (64 * MIB, False, ODD_RANGE)
    assert weights["lifetime_ns"] == weights["end_ns"] - weights["start_ns"] >= 100_000_000
    process, gpu = mixed.summary()["processes"][0], mixed.account("cuda:0", "driver")
    assert [weights[key] for key in ("host", "pid", "rank", "uuid")] == [
        process["host"],
        process["pid"],
        3,
        gpu["uuid"],
    ]


def test_csv_has_the_same_rows_and_no_formula(mixed, export):
    table = pyarrow.parquet.read_table(export(mixed.log, "run.parquet"))
    path = export(mixed.log, "run.csv")
    types = pyarrow.csv.ConvertOptions(column_types=table.schema, strings_can_be_null=True)
    text = pyarrow.csv.read_csv(path, convert_options=types)
    assert text.drop(["range"]).to_pylist() == table.drop(["range"]).to_pylist()
    assert peaks_by_documented_query(path) == peaks(mixed)
    with open(path, newline="") as file:
        ranges = {row["range"] for row in csv.DictReader(file)}
    assert '\'=1+1, "load"\\n\\x1b[2J' in ranges
    assert memhook("export", mixed.log, "--format", "csv").stdout == path.read_text()


def pprof(path, *options):
    """The total, and each function's or line's cumulative figure."""
    flags = ["-top", "-nodefraction=0", "-nodecount=100000", "-unit=B"]
    result = call(["go", "tool", "pprof", *flags, *options, path])
    assert result.stderr == ""
    rows = re.findall(r"^ *\d+B? +\S+% +\S+% +(\d+)B? +\S+% +(.*)$", result.stdout, re.M)
    total = re.search(r"of (\d+)B? total", result.stdout)[1]
    return int(total), {name: int(size) for size, name in rows}


def test_pprof_shows_the_peak_the_end_and_all_that_was_allocated(mixed, export):
    path = export(mixed.log, "peak.pprof")
    total, functions = pprof(path)
    assert total == functions["main"] == 88 * MIB
    assert (functions["load_weights"], functions["run_step"]) == (64 * MIB, 24 * MIB)
    assert pprof(path, "-lines")[1][f"run_step {line_of(SOURCE, '* scratch *')}"] == 24 * MIB
    assert pprof(path, "-sample_index=alloc_space", "-tagfocus=rank=^3$")[1]["run_step"] == 48 * MIB
    assert pprof(export(mixed.log, "end.pprof", "--at", "end"))[0] == 64 * MIB


def flame_graph(path):
    listed = call(["dpkg", "-L", "libdevel-nytprof-perl"]).stdout.split()
    script = shutil.which(FLAMEGRAPH) or next(file for file in listed if file.endswith(FLAMEGRAPH))
    result = call(["perl", script, "--countname", "bytes", path])
    assert result.stderr == ""
    titles = ElementTree.fromstring(result.stdout).iter("{http://www.w3.org/2000/svg}title")
    frames = (re.fullmatch(r"(.*) \(([\d,]+) bytes, .*\)", title.text) for title in titles)
    return {frame[1]: int(frame[2].replace(",", "")) for frame in frames}


def test_flamegraph_draws_the_folded_stacks(mixed, export):
    frames = flame_graph(export(mixed.log, "peak.folded"))
    assert frames["all"] == 88 * MIB
    assert frames[f"load_weights ({line_of(SOURCE, '* weights *')})"] == 64 * MIB


def test_python_frames_reach_both_stack_formats(record, export):
    log = record(sys.executable, "-c", "def load(): return bytearray(50 << 20)\nload()").log
    assert pprof(export(log, "peak.pprof"))[1]["<module>"] >= 50 * MIB
    # The script shows angle brackets as round ones.
    assert flame_graph(export(log, "peak.folded"))["load ((string):1)"] >= 50 * MIB


class Perfetto:
    """A trace, decoded by Perfetto's published schema and held to its rules for tracks."""

    def __init__(self, path):
        trace = Trace.FromString(path.read_bytes())
        size = trace.ByteSize()
        trace.DiscardUnknownFields()
        assert trace.ByteSize() == size
        self.counters, self.slices, self.instants = defaultdict(list), [], []
        tracks, begun, latest = {}, {}, {}
        for packet in trace.packet:
            assert packet.trusted_packet_sequence_id
            if packet.HasField("track_descriptor"):
                track = packet.track_descriptor
                assert track.uuid not in tracks and track.parent_uuid in (0, *tracks)
                tracks[track.uuid] = track
                continue
            event, track = packet.track_event, tracks[packet.track_event.track_uuid]
            assert packet.HasField("timestamp") and packet.timestamp >= latest.get(track.uuid, 0)
            latest[track.uuid] = packet.timestamp
            assert track.HasField("counter") == (event.type == TrackEvent.TYPE_COUNTER)
            if event.type == TrackEvent.TYPE_COUNTER:
                assert (
                    track.counter.unit == CounterDescriptor.UNIT_SIZE_BYTES or "power" in track.name
                )
                self.counters[track.name].append(event.counter_value)
            elif event.type == TrackEvent.TYPE_SLICE_BEGIN:
                assert track.uuid not in begun
                begun[track.uuid] = (event.name, track.name, packet.timestamp)
            elif event.type == TrackEvent.TYPE_SLICE_END:
                self.slices.append((*begun.pop(track.uuid), packet.timestamp))
            else:
                assert event.type == TrackEvent.TYPE_INSTANT
                self.instants.append((event.name, event.debug_annotations[0].uint_value))
        assert not begun


def test_perfetto_has_totals_ranges_blocks_failures_and_samples(mixed, export):
    trace = Perfetto(export(mixed.log, "run.pftrace"))
    assert [size // MIB for size in trace.counters["cuda:0 driver"]] == [
        0,
        64,
        72,
        64,
        80,
        64,
        88,
        64,
    ]
    ranges = [(name, start, end) for name, track, start, end in trace.slices if track == "ranges"]
    assert [name for name, *_ in ranges] == [ODD_RANGE, "step", "step", "step", "train"]
    assert ranges[4][1] <= ranges[1][1] <= ranges[3][2] <= ranges[4][2]
    assert f"24.00 MiB {line_of(SOURCE, '* scratch *')}" in [name for name, *_ in trace.slices]
    failure = f"1.00 TiB failed in cuda:0 driver at {line_of(SOURCE, '* fails *')}"
    assert trace.instants == [(failure, 1 << 40)]
    child = mixed.summary()["processes"][1]
    assert max(trace.counters[f"cpu heap of {child['pid']}"]) == 3 * MIB
    assert trace.counters["cpu resident (sampled)"]


def test_a_thinned_counter_keeps_its_spike(busy, export):
    counters = Perfetto(export(busy.log, "run.pftrace")).counters
    expected = peaks(busy)
    assert {name: max(counters[name]) for name in expected} == expected
    assert expected["cpu heap"] > 40 * MIB and len(counters["cpu heap"]) < 600_000


@pytest.mark.parametrize("name", FORMATS)
def test_an_imported_trace_exports_too(export, name):
    path = export(TESTS / "data" / "run_metadata.pb", f"step.{name}")
    read_peak = {
        "perfetto": lambda: max(Perfetto(path).counters["cpu:1 mklcpu"]),
        "pprof": lambda: pprof(path)[0],
        "folded": lambda: flame_graph(path)["all"],
    }.get(name, lambda: peaks_by_documented_query(path)["cpu:1 mklcpu"])
    assert read_peak() == 12_000_004


@pytest.mark.parametrize("name", FORMATS)
def test_a_closed_pipe_ends_quietly(mixed, name):
    reading, writing = os.pipe()
    os.close(reading)
    assert memhook("export", mixed.log, "--format", name, stdout=writing).stderr == ""
    os.close(writing)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["-o", "kept.txt"], "--format"),
        (["-o", "kept.txt", "--format", "csv", "--at", "end"], "--at is for"),
        (["-o", "kept.txt", "--format", "csv", "--device", "cuda:5"], "no device cuda:5"),
        (["-o", "missing/run.csv"], "cannot write missing/run.csv"),
        (["-o", "./job.memhook", "--format", "csv"], "is the log being read"),
    ],
)
def test_bad_usage_is_refused_and_loses_nothing(mixed, tmp_path, arguments, cause):
    memhook("pack", mixed.log, "-o", tmp_path / "job.memhook")
    (tmp_path / "kept.txt").write_text("earlier")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    assert cause in memhook("export", "job.memhook", *arguments, status=2, cwd=tmp_path).stderr
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before
