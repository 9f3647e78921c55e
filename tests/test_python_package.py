"""The Python package with no framework: regions, logs, `Profiler` and finding the binary."""

import json
import shutil
import sys

import pytest
from harness import LIBRARY, MEMHOOK, MIB, PROGRAMS, ROOT, call, memhook_json

PACKAGE = {"PYTHONPATH": ROOT / "python", "MEMHOOK_BIN": MEMHOOK}
REGIONS, PROFILER = PROGRAMS / "python_regions.py", PROGRAMS / "python_profiler.py"


def python(*arguments, env=None, **options):
    return call([sys.executable, *arguments], env=PACKAGE | (env or {}), **options)


def printed(result):
    return json.loads(result.stdout.splitlines()[-1])


def rises(regions, key="peak_bytes", of=lambda region: region["devices"]["cpu"]):
    return [(of(region)[key] - of(region)["start_bytes"]) / MIB for region in regions]


def failure(code, **options):
    return python("-c", f"import memhook; {code}", status=1, **options).stderr.splitlines()[-1]


@pytest.fixture(params=["plain", "preloaded"])
def regions(request, record):
    """Runs a case, and gives its regions and how far their figures may be off, in MiB."""

    def run(case):
        if request.param == "plain":
            result, layer, slack = python(REGIONS, case), "resident", 3
        else:
            result, layer, slack = (
                record(sys.executable, REGIONS, case, env=PACKAGE).result,
                "heap",
                0.1,
            )
        assert result.stderr == ""
        found = [region for line in result.stdout.splitlines() for region in json.loads(line)]
        assert {region["devices"]["cpu"]["layer"] for region in found} == {layer}
        return found, slack

    return run


def test_nested_regions_each_have_their_own_peak(regions):
    found, slack = regions("nested")
    assert rises(found) == pytest.approx([200, 40, 100], abs=slack)
    assert rises(found, "end_bytes") == pytest.approx([40, 40, 0], abs=slack)
    assert rises(found, of=lambda it: it["resident"]) == pytest.approx([200, 40, 100], abs=3)
    assert found[0]["time_s"] > found[2]["time_s"] >= 0.2
    assert "high-water mark" in found[0]["resident"]["method"]


@pytest.mark.parametrize(
    "case, expected", [("decorated", [80, 50, 60]), ("tasks", [50, 150]), ("forked", [70, 90])]
)
def test_regions_follow_the_flow_of_the_program(regions, case, expected):
    found, slack = regions(case)
    assert rises(found) == pytest.approx(expected, abs=slack)


def test_a_decorated_async_generator_is_sent_to_thrown_into_and_closed():
    code = """
import asyncio, memhook
@memhook.region("echo")
async def echo():
    try:
        print((yield))
        yield
    except KeyError:
        yield "caught"
    finally:
        print("closed")
async def talk(it):
    await it.asend(None)
    await it.asend("sent")
    print(await it.athrow(KeyError()))
    await it.aclose()
    print("ended")
asyncio.run(talk(echo()))
"""
    assert python("-c", code).stdout.split() == ["sent", "caught", "closed", "ended"]


def test_regions_are_ranges_in_the_log(record):
    recorded = record(sys.executable, REGIONS, "nested", env=PACKAGE)
    rows = {row["name"]: row for row in recorded.top("range")}
    for region, path in zip(recorded.printed(), ["outer", "outer > first", "outer > second"]):
        assert region["devices"]["cpu"]["peak_bytes"] == rows[path]["range_peak_bytes"]


def test_each_pass_of_one_name_has_its_own_figures(record):
    found = record(sys.executable, REGIONS, "repeated", env=PACKAGE).printed()
    assert rises(found) == pytest.approx([1 + number % 7 for number in range(200)], abs=0.3)


@pytest.mark.parametrize("host, layer", [("1", "heap"), ("0", "resident")])
def test_a_buffered_log_is_waited_for(record, host, layer):
    settings = PACKAGE | {"MEMHOOK_BUFFERED": "1", "MEMHOOK_HOST": host}
    recorded = record(sys.executable, REGIONS, "tasks", env=settings)
    assert recorded.result.stderr == ""
    assert recorded.printed()[0]["devices"]["cpu"]["layer"] == layer
    assert rises(recorded.printed()) == pytest.approx([50, 150], abs=3)


def test_a_log_that_has_lost_events_gives_no_heap_figure(record):
    settings = PACKAGE | {"MEMHOOK_MAX_LOG": "1MiB"}
    found = record(sys.executable, REGIONS, "overflowing", env=settings).printed()
    assert "heap" not in [account["layer"] for account in found[0]["accounts"]]
    assert rises(found) == pytest.approx([100], abs=3)


def test_without_a_reset_a_peak_is_known_only_if_it_is_a_record():
    higher, lower = printed(python(REGIONS, "unresettable"))
    assert rises([higher]) == pytest.approx([200], abs=3)
    assert lower["resident"]["peak_bytes"] is None and "unknown" in lower["resident"]["method"]


def test_load_gives_what_the_commands_print(record, tmp_path):
    log = record(sys.executable, REGIONS, "nested", env=PACKAGE).log
    code = "import json, memhook, sys; print(json.dumps(memhook.load(sys.argv[1])))"
    loaded = printed(python("-c", code, log))
    assert loaded["summary"] == memhook_json("summary", log)
    assert loaded["top"] == memhook_json("top", log, "--limit", 0)
    timeline = memhook_json("timeline", log, "--min-bytes", loaded["timeline"].pop("min_bytes"))
    assert loaded["timeline"] == timeline and len(timeline["rows"]) >= 7
    assert "MemhookError: -missing: " in failure("memhook.load('-missing')", cwd=tmp_path)


def test_profile_model_saves_and_returns_the_figures(tmp_path):
    config = {"model_type": "llama", "num_hidden_layers": 2, "num_attention_heads": 8}
    config |= {"num_key_value_heads": 2, "hidden_size": 512, "intermediate_size": 1024}
    (tmp_path / "tiny").mkdir()
    (tmp_path / "tiny" / "config.json").write_text(
        json.dumps(config | {"vocab_size": 1000, "torch_dtype": "float16"})
    )
    code = "import json, memhook; print(json.dumps(memhook.profile_model('./tiny')))"
    offline, empty = {"HF_HUB_OFFLINE": "1"}, tmp_path / "empty"
    empty.mkdir()
    figures = printed(python("-c", code, cwd=tmp_path, env=offline))
    (saved,) = json.loads((tmp_path / "data" / "model.json").read_text()).values()
    assert saved.items() <= figures.items()
    assert (saved["num_hidden_layers"], saved["num_heads"]) == (2, 8)
    assert figures["kv_bytes_per_token"] == 2 * 2 * 2 * 64 * 2
    python("-c", "import memhook; memhook.profile_model('../tiny', save=False)", cwd=empty)
    assert list(empty.iterdir()) == []
    assert "./none" in failure("memhook.profile_model('./none')", cwd=tmp_path, env=offline)


def test_the_binary_is_looked_for_in_order_and_is_never_a_script(tmp_path):
    shutil.copytree(ROOT / "python" / "memhook", tmp_path / "site" / "memhook")
    script = tmp_path / "scripts" / "memhook"
    script.parent.mkdir()
    script.write_text("#!/bin/sh\n")
    script.chmod(0o755)
    path = f"{script.parent}:{tmp_path}/path"
    env = {"PYTHONPATH": tmp_path / "site", "MEMHOOK_BIN": "", "PATH": path}
    load = [sys.executable, "-c", "import memhook; memhook.load('.')"]
    assert "set MEMHOOK_BIN" in call(load, env=env, status=1).stderr
    assert "unset it" in call(load, env=env | {"MEMHOOK_BIN": script}, status=1).stderr

    (tmp_path / "lib").mkdir()
    env |= {"LD_PRELOAD": shutil.copy(LIBRARY, tmp_path / "lib"), "MEMHOOK_OUT": tmp_path / "log"}
    for folder in ("path", "bin", "lib", "site/bin", "chosen"):
        binary = tmp_path / folder / "memhook"
        binary.parent.mkdir(exist_ok=True)
        binary.symlink_to(MEMHOOK)
        env["MEMHOOK_BIN"] = binary if folder == "chosen" else ""
        code = "import memhook; print(memhook._binary.find_binary())"
        assert python("-c", code, env=env).stdout == f"{binary}\n"


def test_profiler_samples_the_gpu_that_grew(simgpu, tmp_path):
    machine = {
        "SIMGPU_DEVICES": 3,
        "CUDA_VISIBLE_DEVICES": "2,0",
        "SIMGPU_STATE": tmp_path / "state",
    }
    env = simgpu.env | PACKAGE | machine
    grown, net, chosen, short = printed(python(PROFILER, "server", env=env))
    assert [use[0] for use in (grown, net, chosen)] == [300, 200, 500]
    assert 100 < grown[1] < 300 and 0 < net[1] < 200 and chosen[1] == 500
    assert grown[3].endswith("00") and chosen[3].endswith("02") and "sampled" in grown[4]
    assert grown[2] > 2 and short[2] >= 2 and short[0] == short[1]
    assert "choose from 0 to 1" in failure("memhook.Profiler(device=2).start()", env=env)
    for change in ({"SIMGPU_NVML_UNSUPPORTED": 1}, {"CUDA_VISIBLE_DEVICES": ""}):
        assert "use_cuda=False" in failure("memhook.Profiler().start()", env=env | change)


@pytest.mark.parametrize(
    ("visible", "device", "used_mib"),
    [("1", 0, 300), ("0", 0, 10), ("0", 1, 20), ("MIG-dddd", 0, 20), ("0", "MIG-dddd", 20)],
)
def test_profiler_numbers_mig_instances_as_cuda_does(visible, device, used_mib, program, tmp_path):
    shutil.copy(program("nvml_with_mig.c", "-shared", "-fPIC"), tmp_path / "libnvidia-ml.so.1")
    code = f"import memhook; p = memhook.Profiler(device={device!r}); p.start(); print(p.end()[0])"
    env = {"LD_LIBRARY_PATH": tmp_path, "CUDA_VISIBLE_DEVICES": visible}
    assert printed(python("-c", code, env=env)) == used_mib


def test_profiler_without_cuda_catches_a_transient_between_samples():
    peak_mib, mean_mib, samples = printed(python(PROFILER, "host"))
    assert peak_mib == pytest.approx(200, abs=3) and mean_mib < 3 and samples == 2


def test_profiler_refuses_misuse():
    assert "call start()" in failure("memhook.Profiler().end()")
    assert "call end()" in failure("p = memhook.Profiler(); p.start(False); p.start(False)")
    assert "ValueError" in failure("memhook.Profiler('laptop')")


def test_profiler_reads_a_jetson_s_rails_after_the_warm_up(tmp_path):
    monitor = "bus/i2c/drivers/ina3221x/6-0040/iio:device0"
    (tmp_path / monitor).mkdir(parents=True)
    for number, (name, draw) in enumerate({"IN": 5000, "GPU": 3000, "CPU": 900}.items()):
        (tmp_path / monitor / f"rail_name_{number}").write_text(f"POM_5V_{name}\n")
        (tmp_path / monitor / f"in_power{number}_input").write_text(f"{draw}\n")
    env = {"MEMHOOK_SYSFS": tmp_path}
    result = python(PROFILER, "nano", f"{monitor}/in_power1_input", env=env, cwd=tmp_path)
    assert printed(result) == [[3000, 900, 5000]] * 2 + [[700, 900, 5000]] * 2
    assert result.stderr.count("ended within its warm-up of 600 s") == 1


def test_profiler_waits_for_tegrastats_and_says_when_there_is_none(tmp_path):
    env = {"MEMHOOK_SYSFS": tmp_path, "PATH": tmp_path}
    assert "no Jetson power rails" in failure("memhook.Profiler('nano').start()", env=env)
    line = "RAM 1/2MB VDD_IN 9000mW/1mW VDD_CPU_GPU_CV 4000mW/1mW"
    (tmp_path / "tegrastats").write_text(f"#!/bin/sh\nwhile /bin/sleep 0.2; do echo {line}; done\n")
    (tmp_path / "tegrastats").chmod(0o755)
    assert printed(python(PROFILER, "orin", env=env)) == [[None, None, 9000, 4000]] * 2
